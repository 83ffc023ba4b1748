# @package _global_
# GoogLeNet.
model:
  name: googlenet
  factory: scaling.workloads.classic.convnet:googlenet
  uses_data: false
batch_size: 16
