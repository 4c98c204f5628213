"""The public functions that give a Report. They lie above `reproducing`, since a Report can hand a failure back."""
