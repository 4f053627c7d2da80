version: 1
moments:
  - {at: 0s, ambient: 25, free_memory: 1GB, battery: 80%}
  - {at: 2h, ambient: 45, plugged_in: off}
