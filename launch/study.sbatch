#!/usr/bin/env bash
# A study in one SLURM job, by hand. Options before the script's name overrule the lines below:
#     sbatch --nodes=2 --account=ACCOUNT launch/study.sbatch -m gpus=1,2,4,8,16
# For another number of GPUs, give --gpus-per-node: --gres would clash with the line below.
#SBATCH --job-name=scaling
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=01:00:00
#SBATCH --open-mode=append
set -euo pipefail

# SCALING_PYTHON, or else the active environment's Python, or else that of ./.venv.
python=${SCALING_PYTHON:-python}
if [ -z "${SCALING_PYTHON:-}${VIRTUAL_ENV:-}" ] && [ -x .venv/bin/python ]; then
    python=.venv/bin/python
fi

# After a requeue, run only what is missing.
if [ "${SLURM_RESTART_COUNT:-0}" -gt 0 ]; then
    set -- "$@" resume=true
fi

# With exec, scancel and the time limit reach the sweep, which ends its ranks and keeps what is finished.
exec "$python" -m scaling.run "$@"
