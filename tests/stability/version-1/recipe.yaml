version: 1
precision: int8
effort: fast
equalise: weights
correct_bias: true
pointwise_as_dense: false
ranges: calibrated
io: float32
percentile: 99.9
sensitive_kl: 0.25
layers:
  - {name: "*", weights: int8, activations: int8, granularity: channel, method: nearest}
  - {name: "*", calibrator: percentile, scheme: asymmetric}
  - {operator: FULLY_CONNECTED, weights: float32, why: the last layer}
