# Several machines without SLURM. This one is node 0, and prints the command that starts each of the others.
name: manual
gpus_per_node: null # as many as this machine has
