# The fastest rung of good quality or, with a latency_budget, the best one that meets it.
version: 1
extends: adaptive
strategy: performance
prefer: quality
