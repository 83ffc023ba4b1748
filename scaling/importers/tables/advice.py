"""The flags that settle a question about a table, written so that they can be pasted into a shell."""

import shlex
from collections.abc import Iterable, Mapping

MAX_LINE_RANGES = 20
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
    """Return "A if X, or B if Y", given the condition for each set of flags."""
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
    """Return the flag that leaves these lines out, or the first of them if they are many and scattered."""
    ranges: list[list[int]] = []
    for line in sorted(set(lines)):
        if ranges and ranges[-1][-1] == line - 1:
            ranges[-1][1:] = [line]
        else:
            ranges.append([line])
    return "--skip-lines " + ",".join("-".join(map(str, ends)) for ends in ranges[:MAX_LINE_RANGES])


def counts_flag(rows: int) -> str:
    """Return the flag that gives each row its count, with an N for the user to fill in."""
    if rows > 12:
        return "--counts N,N,..."
    return "--counts " + ",".join(["N"] * rows)
