# A site that advises one task for each rank, and no torchrun. It follows NERSC's guide, and has NOT been tried on
# Perlmutter. Copy it, put in your own account and paths, and check it with scaling.doctor. See docs/cluster.md.
account: m0000
qos: regular
constraint: gpu
time: 1:00:00
gpus_per_node: 4
cpus_per_gpu: 32
exclusive: true
setup:
  - module load pytorch
python: python # the module's, which is first on PATH in the job
launcher: srun
srun_flags: [--cpu-bind=cores]
