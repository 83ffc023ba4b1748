"""The ways into a sweep: here and now, or by way of SLURM's queue."""
