# @package _global_
# OverFeat's fast model.
model:
  name: overfeat
  factory: scaling.workloads.classic.convnet:overfeat
  uses_data: false
batch_size: 128
