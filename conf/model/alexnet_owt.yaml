# @package _global_
# AlexNet as in "One weird trick".
model:
  name: alexnet_owt
  factory: scaling.workloads.classic.convnet:alexnet_owt
  uses_data: false
batch_size: 128
