#!/usr/bin/env bash
# A study on the GPUs of one SLURM node. Activate the environment that has scaling, and then:
#     sbatch --gpus-per-node=8 launch/study.sbatch -m gpus=1,2,4,8
#SBATCH --job-name=scaling
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=01:00:00
#SBATCH --open-mode=append
set -euo pipefail

# With exec, scancel and the time limit reach the sweep, which then ends its ranks and keeps what is finished.
exec python -m scaling.run "$@"
