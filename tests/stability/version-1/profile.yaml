version: 1
extends: performance
strategy: thermal
poll: 2s
min_quality: 0.85
target_quality: 0.98
latency_budget: 40ms
dwell: 3min
switches_per_hour: 6
hysteresis: 20%
thermal: {limit: 70, margin: 8, lookahead: 30s, skin_limit: 42}
battery:
  low: 40%
  critical: 15%
memory:
  low: 200MB
  critical: 64MiB
build: {precisions: [int8, fp16], effort: fast, min_battery: 35%}
