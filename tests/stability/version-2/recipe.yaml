version: 2
precision: int4
effort: normal
equalise: int8
correct_bias: true
pointwise_as_dense: true
fold: convolutions
ranges: calibrated
widen: 0.0
percentile: 99.99
sensitive_kl: 0.1
layers:
- name: '*'
  weights: int8
  activations: int8
  granularity: channel
  method: gptq
  calibrator: peaks
  scheme: asymmetric
  group_size: 32
- name: conv_2d_0
  activations: float
  why: first layers on so few channels run faster in float here
- name: conv_2d_3
  weights: int4
- name: fully_connected_5
  activations: dynamic
  granularity: tensor
  calibrator: minmax
  why: the classifier scales its input at run time and gives float scores
- name: scores
  weights: float32
  activations: float
  method: nearest
  calibrator: minmax
  why: after the last weights, float costs little and keeps small values
