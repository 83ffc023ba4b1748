# @package _global_
# VGG's configuration D with 200 classes.
model:
  name: vgg16
  factory: scaling.workloads.classic.dl4j:vgg16
  uses_data: false
batch_size: 32
