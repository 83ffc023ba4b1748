# @package _global_
# An LSTM of 256 over 256 steps.
model:
  name: lstm
  factory: scaling.workloads.classic.dl4j:lstm
  uses_data: false
batch_size: 64
