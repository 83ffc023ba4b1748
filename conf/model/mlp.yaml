# @package _global_
# A perceptron of 784-1000-1000-10.
model:
  name: mlp
  factory: scaling.workloads.classic.dl4j:mlp
  uses_data: false
batch_size: 64
