"""The #SBATCH lines of a batch script."""

import re
from pathlib import Path

from scaling.errors import UsageError
from scaling.execution.schedulers.protocol import JobSize
from scaling.execution.schedulers.site import Site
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


def sbatch_lines(site: Site, size: JobSize, name: str, files: JobFiles) -> list[str]:
    """Return the #SBATCH lines of a job: the options that we choose, and then the site's extra flags."""
    options = _options(site, size, name, files)
    flags = [f"--{option}={value}" if value else f"--{option}" for option, value in options.items()]
    return [f"#SBATCH {_quoted(flag)}" for flag in (*flags, *site.extra_flags)]


def overruling_variables(script: str) -> list[str]:
    """Return the environment variables that would overrule an #SBATCH line of this script."""
    given = re.findall(r"^#SBATCH --([a-z-]+)", script, re.MULTILINE)
    return [variable for option in given for variable in VARIABLES.get(option, ())]


def _options(site: Site, size: JobSize, name: str, files: JobFiles) -> dict[str, str]:
    """Return sbatch's options for a job, by their long names. A switch has an empty value."""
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
    """Return a log's path, escaped so that SLURM takes it literally.

    SLURM expands %j and the like in the path, unless it holds a backslash, which is then an escape.
    """
    text = str(path)
    if not text.isprintable():
        raise UsageError(f"SLURM cannot take the path {text!r}. Choose an output_dir with a plainer name.")
    if "\\" in text:
        return text.replace("\\", "\\\\")
    return text.replace("%", "%%")


def _quoted(flag: str) -> str:
    """Return a flag, quoted so that sbatch reads it as one argument. No shell sees an #SBATCH line."""
    name, equals, value = flag.partition("=")
    needs_quotes = any(character.isspace() or character in "\"'\\#" for character in value)
    if not needs_quotes:
        return flag
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return f'{name}{equals}"{escaped}"'
