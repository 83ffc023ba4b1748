# @package _global_
# A whole study in about two minutes, with no GPU and no download.
defaults:
  - override /model: ds2_tiny
  - override /data: synthetic

study: quickstart
device: cpu
gpus: [1, 2]
batch_size: 4
warmup: 3
steps: 15
