"""What the first rank of a script is started with, also where the user's own launcher would start it."""

import importlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

from scaling.errors import UsageError
from scaling.rank.patching import replaced, wrapped
from scaling.record.script import NodePlaceholders, arguments_of, launcher_in, launcher_line
from scaling.record.spec import Spec

FIRST_NODE = NodePlaceholders(node_rank=0, master_addr="127.0.0.1", master_port=29500)  # Nothing listens there.


class _WouldStart(BaseException):
    """Ends a launcher at the point where it would start its ranks."""

    def __init__(self, command: list[str], environment: dict[str, str], ranks: int) -> None:
        self.command = command
        self.environment = environment
        self.ranks = ranks


def become_first_rank(spec: Spec, folder: Path) -> list[str]:
    """Give this process the environment of the script's first rank, and return the script's arguments.

    Accelerate passes its flags and its config file on in variables. So the user's launcher really runs, until it would
    start the ranks. Raise UsageError if it fails, or would start another number than the spec has.
    """
    launcher = launcher_in(spec.model)
    if launcher is None:
        os.environ.update(_rank_variables(spec))
        return arguments_of(spec, folder)
    _, module, *arguments = launcher_line(spec, folder, FIRST_NODE)
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        os.environ.pop(name, None)
    try:
        _run_launcher(module, arguments, spec)
    except _WouldStart as start:
        if start.ranks != spec.gpus:
            raise UsageError(
                f"{launcher.name} would start {start.ranks} rank(s), and gpus={spec.gpus}. {launcher.count_advice}"
            ) from None
        os.environ.update(start.environment)
        return start.command[start.command.index(spec.model.location) + 1 :]
    raise UsageError(f"{launcher.name} ended without starting the script. Check its flags in model.command.")


def _run_launcher(module: str, arguments: list[str], spec: Spec) -> None:
    """Run a launcher's module, and raise _WouldStart where it would start one process or call on torchrun."""

    def elastic_launch(config: Any, entrypoint: str) -> Any:
        def start(*words: str) -> NoReturn:
            command = [word.replace("${local_rank}", "0") for word in words]
            raise _WouldStart(command, os.environ | _rank_variables(spec), config.nproc_per_node * config.max_nodes)

        return start

    def start_process(start: Any, process: Any, args: Any, *others: Any, **options: Any) -> None:
        if isinstance(args, list) and spec.model.location in args:
            raise _WouldStart(args, dict(options.get("env") or os.environ), ranks=1)
        start(process, args, *others, **options)

    torchrun = importlib.import_module("torch.distributed.run")
    sys.argv = [module, *arguments]
    with replaced(torchrun, "elastic_launch", elastic_launch), wrapped(subprocess.Popen, "__init__", start_process):
        importlib.import_module(module).main()


def _rank_variables(spec: Spec) -> dict[str, str]:
    """Return the variables that torchrun gives the first rank."""
    variables = {
        "RANK": 0,
        "LOCAL_RANK": 0,
        "GROUP_RANK": 0,
        "WORLD_SIZE": spec.gpus,
        "LOCAL_WORLD_SIZE": spec.layout[0],
        "MASTER_ADDR": FIRST_NODE.master_addr,
        "MASTER_PORT": FIRST_NODE.master_port,
    }
    return {name: str(value) for name, value in variables.items()}
