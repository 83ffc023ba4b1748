# @package _global_
# The DeepSpeech2 behind PaddlePaddle's table of 1 to 16 GPUs: 45,024,509 parameters.
model:
  name: ds2_paddle
  factory: scaling.workloads.ds2_paddle:build
  uses_data: true
  conv_channels: 32
  time_stride: 3
  hidden_size: 2048
  rnn_layers: 3
  lr: 5.0e-4
batch_size: 64
