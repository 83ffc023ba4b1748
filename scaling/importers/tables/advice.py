"""The flags that settle a question about a table, written so that they can be pasted into a shell."""

import shlex
from collections.abc import Iterable, Mapping

MAX_LINE_RANGES = 20
MAX_SPELLED_COUNTS = 12
WHEN_ROLE_HOLDS = {
    "samples_per_s": "it is the rate of all GPUs together",
    "samples_per_s_per_gpu": "it is each GPU's rate",
    "seconds": "it is the time for the same total work",
    "speedup": "it is the speedup over fewer GPUs",
    "step_seconds": "it is the time of a step",
    "steps_per_s": "it is the rate of steps",
    "efficiency": "it is the scaling efficiency",
}


def choices(answers: Mapping[str, str]) -> str:
    """Join a mapping from command-line flags to conditions into a phrase: "FLAGS if CONDITION, or FLAGS if ..."."""
    *others, last = (f"{flags} if {condition}" for flags, condition in answers.items())
    if not others:
        return last
    return f"{', '.join(others)}, or {last}"


def column_flags(names: Iterable[str], role: str) -> str:
    """Return the flags that give these columns a role."""
    flags = []
    for name in names:
        argument = shlex.quote(f"{name}={role}")
        if name.startswith("-"):  # After a space, argparse would take the name for another flag.
            flags.append(f"--column={argument}")
        else:
            flags.append(f"--column {argument}")
    return " ".join(flags)


def skip_flag(lines: Iterable[int]) -> str:
    """Return a flag such as `--skip-lines 3,7-9` for these line numbers, cut off after MAX_LINE_RANGES ranges."""
    runs: list[list[int]] = []  # Each holds consecutive line numbers.
    for line in sorted(set(lines)):
        continues_run = bool(runs) and runs[-1][-1] == line - 1
        if continues_run:
            runs[-1].append(line)
        else:
            runs.append([line])
    ranges = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return "--skip-lines " + ",".join(ranges[:MAX_LINE_RANGES])


def counts_flag(rows: int) -> str:
    """Return a template such as `--counts N,N,N`, in which the user replaces each N with one row's number of GPUs."""
    if rows > MAX_SPELLED_COUNTS:
        return "--counts N,N,..."
    return "--counts " + ",".join(["N"] * rows)
