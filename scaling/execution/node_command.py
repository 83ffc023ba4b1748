"""The command that runs one of our modules on the nodes, in the site's own environment. See record/runtime.py."""

import sys
from collections.abc import Sequence
from pathlib import Path

from scaling.errors import UsageError
from scaling.execution.schedulers.local import local_starter
from scaling.execution.schedulers.protocol import Allocation, Starter, Step
from scaling.hook.folder import OUR_STARTER, install_launch_hook, starter_in
from scaling.record.runtime import Runtime
from scaling.record.spec import ModelSpec

# These tell a task its place and its GPUs, so they must reach it even through a wrapper that cleans the environment.
TASK_VARIABLES = (
    *("SLURMD_NODENAME", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GPUS_ON_NODE", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"),
    *("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"),
)


def hook_for(models: Sequence[ModelSpec], runtime: Runtime, folder: Path) -> Path | None:
    """Return the hook's folder for running these models, inside `folder`. Make it if there is none.

    Return None for built-in models in our own environment, which need neither the guard nor a copy of our code.
    """
    runs_users_code = not all(model.is_built_in for model in models)
    if not runs_users_code and not runtime.is_foreign:
        return None
    return install_launch_hook(folder, with_package=runtime.is_foreign)


def node_command(module: str, arguments: Sequence[str], runtime: Runtime, hook: Path | None) -> list[str]:
    """Return the command that runs one of our modules on a node, in the ranks' Python. `hook` is from `hook_for`."""
    if not runtime.is_foreign:
        return [sys.executable, str(OUR_STARTER), module, *arguments]
    assert hook
    python = runtime.python or sys.executable
    return [*runtime.wrapper, python, str(starter_in(hook)), f"--cwd={Path.cwd()}", module, *arguments]


def keeping_task_variables(command: Sequence[str], runtime: Runtime) -> list[str]:
    """Return a command from `node_command` in a form that takes `TASK_VARIABLES` through its wrapper.

    Their values are known only on the node, so a shell there adds each that is set to the command's arguments.
    """
    if not runtime.wrapper:
        return list(command)
    options = " ".join(f'${{{name}+"--env={name}=${name}"}}' for name in TASK_VARIABLES)
    return ["sh", "-c", f'exec "$@" {options}', "sh", *command]


def starter_for(allocation: Allocation | None, step: Step) -> Starter:
    """Return how to start a step's tasks in an allocation, or one command on this machine if there is none."""
    if allocation:
        return allocation.starter(step)
    if step.runtime.srun_flags:
        raise UsageError(
            "cluster.srun_flags is set, but no srun runs here, outside a SLURM job. Run this inside salloc, submit a "
            "study with cluster=slurm, or leave the flags out."
        )
    return local_starter()
