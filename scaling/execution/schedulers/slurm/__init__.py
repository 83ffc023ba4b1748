"""The scheduler SLURM. `scheduler` puts its parts together."""
