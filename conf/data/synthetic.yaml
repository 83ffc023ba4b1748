# Generated audio, in which a chord stands for each character.
name: synthetic
utterances: 256
min_duration: 6.0 # seconds, included
max_duration: 7.0 # seconds, included
max_buckets: 8 # a wider range is cut into a bucket for each second, up to this many
cache: false # true decodes the audio once, before the launches, and so leaves decoding out of the measurement
skip_bad: false # true leaves out clips whose text is too long for the model
