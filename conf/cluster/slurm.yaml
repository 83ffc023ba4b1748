# Submits a job for each number of nodes. A key that is null comes from the site file, or else has the default shown.
name: slurm
site: ${oc.env:SCALING_SITE,null} # a YAML file of your own, with any of the keys from partition on
wait: false # true follows the jobs, and then summarizes

partition: null
account: null
qos: null
constraint: null
time: null # the limit of each job: 01:00:00
memory: null # per node, such as 256G
gpus_per_node: null # what sinfo shows
cpus_per_gpu: null # a node's share, up to 8
gpu_flag: null # gpus-per-node, or gres, or none
gpu_type: null # such as a100
exclusive: null # false
setup: null # lines for the shell, such as module load cuda
extra_flags: null # for sbatch, such as --mail-type=END

wrapper: null # words before each node's Python, such as apptainer exec --nv image.sif
python: null # of the ranks: the one that runs this command
launcher: null # torchrun, or srun for one task a rank
srun_flags: null # for each srun, such as --environment=NAME
