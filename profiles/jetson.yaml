# The GPU shares the system's memory, and a heat sink warms slowly.
version: 1
extends: adaptive
thermal:
  margin: 15 °C
  lookahead: 2min
memory:
  low: 512MB
  critical: 160MB
