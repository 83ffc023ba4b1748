"""A site's settings, and the batch script that they make."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.errors import UsageError
from scaling.record import secrets
from scaling.record.jobs import JobFiles

# SBATCH_* variables beat a script's lines, so they are unset for each option that the script gives.
VARIABLES = {
    "job-name": ("SBATCH_JOB_NAME", "SBATCH_ARRAY_INX", "SBATCH_WAIT"),
    "nodes": ("SBATCH_GRES", "SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_TASK", "SBATCH_CPUS_PER_GPU"),
    "output": ("SBATCH_OUTPUT", "SBATCH_ERROR", "SBATCH_OPEN_MODE"),
    "time": ("SBATCH_TIMELIMIT",),
    "partition": ("SBATCH_PARTITION",),
    "account": ("SBATCH_ACCOUNT",),
    "qos": ("SBATCH_QOS",),
    "constraint": ("SBATCH_CONSTRAINT",),
    "mem": ("SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"),
}
# A set-up line may print a secret, as it does under `set -x`. The pause lets the last lines through after a failure.
WITHOUT_SECRETS = f"""\
without_secrets() {{
    while IFS= read -r line || [ -n "$line" ]; do
        for name in "${{!{secrets.PREFIX}@}}"; do line=${{line//"${{!name}}"/***}}; done
        printf '%s\\n' "$line"
    done
}}
trap 'sleep 1' EXIT
exec 3>&1 > >(without_secrets) 2>&1"""


@dataclass(frozen=True, kw_only=True)
class Site:
    gpus_per_node: int | None = None
    cpus_per_gpu: int | None = None
    gpu_flag: str = "gpus-per-node"  # or "gres", or "none"
    gpu_type: str | None = None
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    constraint: str | None = None
    time: str = "01:00:00"
    memory: str | None = None
    exclusive: bool = False
    setup: tuple[str, ...] = ()
    extra_flags: tuple[str, ...] = ()

    @property
    def clusters(self) -> str | None:
        flags = (flag.partition("=")[2] for flag in self.extra_flags if re.match("--clusters?=", flag))
        return os.environ.get("SBATCH_CLUSTERS") or next(flags, None)


@dataclass(frozen=True)
class JobSize:
    nodes: int
    gpus_per_node: int
    cpus_per_node: int


def hours(time: str) -> float | None:
    """Of a time limit in one of SLURM's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not (found := re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,2}){0,2})", time)):
        return None
    parts = [int(part) for part in found[2].split(":")]
    if found[1] is None and len(parts) < 3:
        parts.insert(0, 0)
    return 24 * int(found[1] or 0) + sum(part / 60**place for place, part in enumerate(parts))


def render(site: Site, size: JobSize, name: str, files: JobFiles, cwd: Path) -> str:
    options = _options(site, size, name, files)
    flags = [f"--{option}={value}" if value else f"--{option}" for option, value in options.items()]
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {_quoted(flag)}" for flag in (*flags, *site.extra_flags)),
        "",
        f"cd {shlex.quote(str(cwd))} || exit",
        *_setup(site.setup),
        # With exec, scancel and the time limit reach the sweep, which ends its ranks and keeps what is finished.
        f"exec {shlex.join([sys.executable, '-m', 'scaling.job', str(files.folder)])}",
    ]
    return "\n".join(lines) + "\n"


def _setup(lines: Sequence[str]) -> list[str]:
    """Under -e, a line that fails ends the job before it measures in the wrong environment."""
    if not lines:
        return []
    if not secrets.known():
        return ["set -e", *lines]
    return [WITHOUT_SECRETS, "set -e", *lines, "exec >&3 2>&3 3>&-"]


def overruling_variables(script: str) -> list[str]:
    given = re.findall(r"^#SBATCH --([a-z-]+)", script, re.MULTILINE)
    return [variable for option in given for variable in VARIABLES.get(option, ())]


def _options(site: Site, size: JobSize, name: str, files: JobFiles) -> dict[str, str]:
    gpus = f"{site.gpu_type}:{size.gpus_per_node}" if site.gpu_type else str(size.gpus_per_node)
    options = {
        "job-name": name,
        "nodes": str(size.nodes),
        "ntasks-per-node": "1",  # torchrun starts the ranks
        "cpus-per-task": str(size.cpus_per_node),
        "gpus-per-node": gpus if site.gpu_flag == "gpus-per-node" else None,
        "gres": f"gpu:{gpus}" if site.gpu_flag == "gres" else None,
        "time": site.time,
        "partition": site.partition,
        "account": site.account,
        "qos": site.qos,
        "constraint": site.constraint,
        "mem": site.memory,
        "exclusive": "" if site.exclusive else None,
        "output": _file_pattern(files.log),
        "open-mode": "append",  # or a requeue would empty the log
    }
    return {option: value for option, value in options.items() if value is not None}


def _file_pattern(path: Path) -> str:
    """SLURM expands %j and the like in a log's path, unless it holds a backslash, which is then an escape."""
    if not str(path).isprintable():
        raise UsageError(f"SLURM cannot take the path {str(path)!r}. Choose an output_dir with a plainer name.")
    return str(path).replace("\\", "\\\\") if "\\" in str(path) else str(path).replace("%", "%%")


def _quoted(flag: str) -> str:
    """One argument, as sbatch reads its lines. No shell sees them."""
    name, equals, value = flag.partition("=")
    if not re.search(r"""[\s"'\\#]""", value):
        return flag
    escaped = re.sub(r'["\\]', r"\\\g<0>", value)
    return f'{name}{equals}"{escaped}"'
