# @package _global_
# The six models of deeplearning4j/dl4j-benchmark, on the CPU, one GPU and all GPUs.
defaults:
  - override /model: mlp

study: dl4j
precision: fp32
suite:
  name: dl4j
  models: [mlp, lenet, lstm, alexnet, vgg16, inception_resnet_v1]
  threads: null # of the CPU column. null: all cores
  quick: false # true takes one short launch, and small batches of the large models
