# @package _global_
# The mean embedding of 400 tokens.
model:
  name: imdb_fasttext
  factory: scaling.workloads.classic.cloud:imdb_fasttext
  uses_data: false
  vocabulary: 200000 # words and bigrams
batch_size: 32
