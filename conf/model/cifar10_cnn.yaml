# @package _global_
# Four convolutions in CIFAR-10's shape.
model:
  name: cifar10_cnn
  factory: scaling.workloads.classic.cloud:cifar10_cnn
  uses_data: false
batch_size: 32
