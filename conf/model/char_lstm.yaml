# @package _global_
# An LSTM that predicts the next of 40 one-hot characters.
model:
  name: char_lstm
  factory: scaling.workloads.classic.cloud:char_lstm
  uses_data: false
  alphabet: 57
batch_size: 128
