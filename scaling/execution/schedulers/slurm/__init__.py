"""Launches by way of SLURM."""
