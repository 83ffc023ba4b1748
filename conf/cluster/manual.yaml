# Several machines without SLURM. This one is node 0, and prints the command that starts each of the others.
name: manual
gpus_per_node: null # as many as this machine has
wrapper: null # words before each node's Python, such as apptainer exec --nv image.sif
python: null # of the ranks: the one that runs this command
launcher: null # torchrun, or srun to start each rank by itself
