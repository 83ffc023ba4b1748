# @package _global_
# PaddlePaddle's study of DeepSpeech2 on 1 to 16 GPUs, drawn beside its published curve.
defaults:
  - override /model: ds2_paddle
  - override /data: librispeech

study: paddle
gpus: [1, 2, 4, 8, 16]
batch_size: 64
data:
  min_duration: 6.0
  max_duration: 7.0

published:
  label: PaddlePaddle DeepSpeech2 on Tesla K40m, 2017
  source: PaddlePaddle/DeepSpeech, README of September 2017
  gpus: [1, 2, 4, 8, 16]
  seconds: [3499, 1770, 934, 563, 327] # one epoch, timed once
