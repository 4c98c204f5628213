"""Warm child processes: time limits, cancellation and array transport."""
