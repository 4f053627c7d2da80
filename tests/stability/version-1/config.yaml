version: 1
state_dir: /srv/edgeq
sysroot: /host
profile: solar
memory_budget: 256MB
store_quota: 1GB
after_switch: [/usr/local/bin/reload-camera, --quick]
share_with_group: on
gpu: off
jobs: {memory_limit: 400MB, time_limit: 2h, trial_time_limit: 1min, low_priority: off}
delegates:
  npu: {library: /usr/lib/libvx_delegate.so, options: {cache: vx.bin}, int8_only: on}
models:
  meter: {latency_budget: 50ms, keep_inputs: 64, keep_every: 30s}
fleet:
  broker: mqtt://127.0.0.1:1884
  name: north
  device: pi-1
  tags: [roof]
  protocol: 5
  keepalive: 60s
  metrics_interval: 30s
  max_transfer: 64MB
