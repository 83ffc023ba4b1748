# python -m scaling.prepare data.root=DIR data.splits=[dev-clean,train-clean-100]
defaults:
  - _self_
  - data: librispeech
  - hydra/quiet@hydra
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

mirror: https://www.openslr.org/resources/12 # or any http, https or file URL with SPLIT.tar.gz under it
keep_archives: false # true leaves them in LibriSpeech/.downloads/

sha256: # of each split's archive
  dev-clean: 76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3
  dev-other: 12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365
  test-clean: 39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23
  test-other: d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29
  train-clean-100: d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2
  train-clean-360: 146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf
  train-other-500: ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2

hydra:
  help:
    template: |
      Downloads, verifies and indexes LibriSpeech, and describes the subset that a study would train on.

      usage: python -m scaling.prepare KEY=VALUE...

        python -m scaling.prepare data.root=/data data.splits=train-clean-100
        python -m scaling.prepare data.root=/data data.min_duration=1 data.max_duration=17
        python -m scaling.prepare data=manifest data.manifest=train.json

      Only splits that are named and missing are downloaded. Keys, with their present values:

      $CONFIG
