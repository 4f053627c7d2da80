# Trades quality for resident memory as the device runs short.
version: 1
extends: adaptive
strategy: memory
memory:
  low: 512MB
  critical: 128MB
