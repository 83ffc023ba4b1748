# @package _global_
# A bidirectional LSTM over 100 tokens.
model:
  name: imdb_bilstm
  factory: scaling.workloads.classic.cloud:imdb_bilstm
  uses_data: false
batch_size: 32
