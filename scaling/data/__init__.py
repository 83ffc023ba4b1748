"""Speech corpora, duration buckets and the sampler. No torch."""
