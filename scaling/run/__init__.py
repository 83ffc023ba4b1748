"""`python -m scaling.run`: measure throughput on 1 to N GPUs."""
