version: 1
precision: int4
effort: normal
correct_bias: true
layers:
- name: Conv#0
  weights: int8
  activations: dynamic
  granularity: group
  method: mse
  calibrator: auto
  scheme: asymmetric
  group_size: 32
  why: only dense layers have a 4-bit kernel
- name: Conv#2
  weights: int8
  activations: dynamic
  granularity: group
  method: mse
  calibrator: auto
  scheme: asymmetric
  group_size: 32
  why: only dense layers have a 4-bit kernel
- name: Conv#4
  weights: int8
  activations: dynamic
  granularity: group
  method: mse
  calibrator: auto
  scheme: asymmetric
  group_size: 32
  why: only dense layers have a 4-bit kernel
- name: Conv#5
  weights: int8
  activations: dynamic
  granularity: group
  method: mse
  calibrator: auto
  scheme: asymmetric
  group_size: 32
  why: only dense layers have a 4-bit kernel
- name: Gemm#10
  weights: int4
  activations: dynamic
  granularity: group
  method: mse
  calibrator: auto
  scheme: asymmetric
  group_size: 32
- name: MatMul#12
  weights: int4
  activations: dynamic
  granularity: group
  method: mse
  calibrator: auto
  scheme: asymmetric
  group_size: 32
