# The GPUs of this machine, whatever else is there.
name: local
wrapper: null # words before each node's Python, such as apptainer exec --nv image.sif
python: null # of the ranks: the one that runs this command
launcher: null # torchrun, or srun to start each rank by itself
