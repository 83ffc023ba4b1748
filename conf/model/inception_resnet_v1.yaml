# @package _global_
# Inception-ResNet v1 on 160 x 160 images.
model:
  name: inception_resnet_v1
  factory: scaling.workloads.classic.dl4j:inception_resnet_v1
  uses_data: false
batch_size: 32
