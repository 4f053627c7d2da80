"""Choosing each model's rung, and switching to it."""
