# @package _global_
# The same from embeddings, with two heads.
model:
  name: text_generator
  factory: scaling.workloads.classic.cloud:text_generator
  uses_data: false
  alphabet: 100
batch_size: 128
