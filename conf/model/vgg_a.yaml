# @package _global_
# VGG's configuration A.
model:
  name: vgg_a
  factory: scaling.workloads.classic.convnet:vgg_a
  uses_data: false
batch_size: 32
