"""The daemon's main loop, and the work that it schedules."""
