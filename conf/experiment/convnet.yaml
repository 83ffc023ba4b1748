# @package _global_
# The four ImageNet winners of soumith/convnet-benchmarks, on one GPU or else the CPU, with a row for each mode.
defaults:
  - override /model: alexnet_owt

study: convnet
precision: fp32
suite:
  name: convnet
  models: [alexnet_owt, overfeat, vgg_a, googlenet]
  modes: [eager, compiled, channels_last, tf32, fp16, bf16]
  threads: null # on the CPU. null: all cores
  quick: false # true takes one short launch, and small batches
