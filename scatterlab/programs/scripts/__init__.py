"""Run a script in a worker, and watch what it does."""
