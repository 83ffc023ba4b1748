name: librispeech
root: ${oc.env:LIBRISPEECH_ROOT,null}
splits: null # dev-clean or [dev-clean,test-clean]. null: every split found
min_duration: 6.0 # seconds, included
max_duration: 7.0 # seconds, included
max_buckets: 8 # a wider range is cut into a bucket for each second, up to this many
cache: false # true decodes the audio once, before the launches, and so leaves decoding out of the measurement
skip_bad: false # true leaves out, and records, clips that are missing, damaged or without a usable transcript
