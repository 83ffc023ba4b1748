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
        joint = "=" if name.startswith("-") else " "  # or argparse would take the name for a flag
        flags.append(f"--column{joint}{shlex.quote(f'{name}={role}')}")
    return " ".join(flags)


def skip_flag(lines: Iterable[int]) -> str:
    """Return a flag such as `--skip-lines 3,7-9` for these line numbers, cut off after MAX_LINE_RANGES ranges."""
    last_by_first: dict[int, int] = {}  # the two ends of each run of consecutive lines
    first = 0
    for line in sorted(set(lines)):
        continues_range = last_by_first.get(first) == line - 1
        if not continues_range:
            first = line
        last_by_first[first] = line
    ranges = [str(first) if first == last else f"{first}-{last}" for first, last in last_by_first.items()]
    return "--skip-lines " + ",".join(ranges[:MAX_LINE_RANGES])


def counts_flag(rows: int) -> str:
    """Return a template such as `--counts N,N,N`, in which the user replaces each N with one row's number of GPUs."""
    if rows > MAX_SPELLED_COUNTS:
        return "--counts N,N,..."
    return "--counts " + ",".join(["N"] * rows)
