# @package _global_
# AlexNet with 200 classes.
model:
  name: alexnet
  factory: scaling.workloads.classic.dl4j:alexnet
  uses_data: false
batch_size: 32
