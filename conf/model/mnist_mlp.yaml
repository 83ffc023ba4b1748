# @package _global_
# A perceptron in MNIST's shape.
model:
  name: mnist_mlp
  factory: scaling.workloads.classic.cloud:mnist_mlp
  uses_data: false
batch_size: 128
