"""Sensors, read into a snapshot."""
