# A phone throttles on the heat of its case and battery, and Android ends apps when memory is short.
version: 1
extends: adaptive
poll: 15s
thermal:
  skin_limit: 43 °C
battery:
  critical: 15%
memory:
  low: 600MB
  critical: 250MB
build:
  min_battery: 50%
