# Trades quality for heat, ahead of the throttle point.
version: 1
extends: adaptive
strategy: thermal
thermal:
  margin: 15 °C
  lookahead: 90s
