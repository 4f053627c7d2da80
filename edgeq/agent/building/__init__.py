"""Building and measuring ladders, one job at a time."""
