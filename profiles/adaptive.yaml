# Answers heat, battery and memory together. Every key is here at its default.
version: 1
strategy: adaptive
poll: 5s
min_quality: 0.9       # the floor: no rung below it is built or used
target_quality: 0.99   # what the mixed-precision searches aim to keep
# latency_budget: 50ms # a rung's p95 must meet it
dwell: 5min            # the least time between two switches; three times this on the way back up
switches_per_hour: 4   # emergencies come on top
hysteresis: 25%        # how far a pressure must ease before its level drops
thermal:
  # limit: 75 °C       # lowers the kernel's throttle point; with neither, 80 °C
  margin: 12 °C        # pressure starts this far below the limit
  lookahead: 60s       # the trend is followed this far
  skin_limit: 45 °C    # for the case and the battery
battery:
  low: 50%
  critical: 10%
memory:
  low: 256MB
  critical: 80MB
build:
  precisions: [int8, dynamic, fp16]
  effort: normal
  min_battery: 30%
