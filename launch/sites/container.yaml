# A site that runs PyTorch in a container. It follows LUMI's guide, and has NOT been tried on LUMI.
# Copy it, put in your own account and paths, and check it with scaling.doctor. See docs/cluster.md.
partition: standard-g
account: project_000000000
time: 1:00:00
gpus_per_node: 8
cpus_per_gpu: 7 # 8 of a node's 64 cores are reserved.
exclusive: true
# The container must see the working folder, output_dir and your data, at the paths that they have outside it.
wrapper: singularity exec --bind /scratch/project_000000000 /scratch/project_000000000/pytorch.sif
python: python3 # inside the container

# Where srun itself starts the container, as on CSCS's Alps, leave wrapper out and name the environment instead.
# This has NOT been tried on Alps.
# srun_flags: [--environment=pytorch]
