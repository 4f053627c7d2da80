"""From a plan to integers: rounded weights, legal scales, and what this runtime can compute."""
