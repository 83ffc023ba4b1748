# @package _global_
# The seven workloads of minimaxir/deep-learning-cpu-gpu-benchmark: time and cost on CPUs, relative to a GPU.
defaults:
  - override /model: mnist_mlp

study: cloud_cost
precision: fp32
diagnose: false
suite:
  name: cloud_cost
  models: [mnist_mlp, mnist_cnn, cifar10_cnn, imdb_fasttext, imdb_bilstm, char_lstm, text_generator]
  threads: null # a CPU column for each. null: up to four doublings that end with all cores
  prices: null # yours, per hour: a YAML file, or {gpu:PRICE,cpu8:PRICE}
  quick: false # true takes one short launch
