# @package _global_
# LeNet on 28 x 28 images.
model:
  name: lenet
  factory: scaling.workloads.classic.dl4j:lenet
  uses_data: false
batch_size: 64
