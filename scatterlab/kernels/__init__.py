"""Apply writes to an array."""
