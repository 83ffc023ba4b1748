# @package _global_
# Two convolutions in MNIST's shape.
model:
  name: mnist_cnn
  factory: scaling.workloads.classic.cloud:mnist_cnn
  uses_data: false
batch_size: 128
