"""Profiles, and pure functions from snapshots and a ladder to a decision."""
