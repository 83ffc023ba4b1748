# @package _global_
# Max Jaderberg's test: a small CNN takes 1000 images one at a time, on two CPU threads and on a GPU.
defaults:
  - override /model: small_cnn

study: cpu_vs_gpu
precision: fp32
threads: 2
epochs: 1
diagnose: false
suite:
  name: cpu_vs_gpu
  models: [small_cnn]
  threads: null # a list gives a row for each
  quick: false # true takes one launch
