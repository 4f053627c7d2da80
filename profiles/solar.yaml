# A board on a battery that must last until the sun is back.
version: 1
extends: adaptive
poll: 15s
dwell: 10min
battery:
  low: 80%
  critical: 25%
build:
  min_battery: 70%
