# Answers heat, battery and memory together. Every key is here at its default.
version: 1
strategy: adaptive
prefer: efficiency     # with no pressure, the cheapest rung that holds target_quality; or quality
poll: 5s
min_quality: 0.9       # the floor: no rung below it is built or used
target_quality: 0.99   # what a rung must keep to run with no pressure, and what searches aim for
# latency_budget: 50ms # a rung's p95 must meet it
dwell: 5min            # the least time between two switches; three times this on the way back up
switches_per_hour: 4   # emergencies come on top
hysteresis: 25%        # how far a pressure must ease before its level drops
thermal:
  # limit: 75 °C       # lowers the kernel's throttle point; with neither, 80 °C
  # hold: 70 °C        # a goal: the rung and the rate are set to stay under it
  margin: 12 °C        # pressure starts this far below the limit
  lookahead: 60s       # the trend is followed this far
  skin_limit: 45 °C    # for the case and the battery
battery:
  low: 50%
  critical: 10%        # also what a goal leaves in reserve
  # last_for: 8h       # a goal, counted from when it is unplugged
  # last_until: "06:30" # or one by the local time of day
memory:
  low: 256MB
  critical: 80MB
build:
  precisions: [int8, dynamic, fp16]
  effort: normal
  min_battery: 30%
