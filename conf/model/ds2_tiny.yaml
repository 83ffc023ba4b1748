# @package _global_
# ds2, small enough for a laptop.
model:
  name: ds2_tiny
  factory: scaling.workloads.ds2:build
  uses_data: true
  conv_channels: 4
  time_stride: 2
  hidden_size: 64
  rnn_layers: 2
  cell: lstm
  lr: 3.0e-3
batch_size: 8
