# @package _global_
# One convolution and two dense layers, one image at a time.
model:
  name: small_cnn
  factory: scaling.workloads.classic.small_cnn:build
  uses_data: false
  image_size: 24
  images: 1000 # in an epoch
batch_size: 1
