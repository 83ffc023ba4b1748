# The clips that a manifest lists: NeMo's, PaddleSpeech's, deepspeech.pytorch's, or a CSV with path and text columns.
name: manifest
manifest: null # the file. Its relative paths start there
root: null # where its audio is, if that has moved
min_duration: 6.0 # seconds, included
max_duration: 7.0 # seconds, included
max_buckets: 8 # a wider range is cut into a bucket for each second, up to this many
cache: false # true decodes the audio once, before the launches, and so leaves decoding out of the measurement
skip_bad: false # true leaves out, and records, clips that are missing, damaged or without a usable transcript
