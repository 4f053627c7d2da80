version: 1
extends: adaptive
prefer: quality
thermal:
  hold: 70
battery:
  last_until: "06:30"
