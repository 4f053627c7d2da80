# Trades quality for energy per inference as the battery drains.
version: 1
extends: adaptive
strategy: battery
battery:
  low: 70%
  critical: 15%
