# The allocation that this runs in, or else this machine's GPUs. With no GPU and with sbatch, asking for GPUs submits.
defaults:
  - slurm
  - _self_
name: auto
