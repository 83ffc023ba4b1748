"""What was found wrong with a corpus, or changed, on the way to a subset, and which files that rests on."""

import functools
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from scaling.errors import UsageError

MOST_RECORDED, MOST_SHOWN = 1000, 3


class Sources:
    """The files and folders that were looked at, and one hash of the state that they were in."""

    def __init__(self) -> None:
        self.paths: list[str] = []
        self.stamp = 0

    def add(self, path: str) -> os.stat_result | None:
        """Call it before the file is read. None if it is missing."""
        status = _status(path)
        self.paths.append(path)
        self.stamp = _stamped(self.stamp, status)
        return status

    @staticmethod
    def stamp_of(paths: Iterable[str], start: int) -> int:
        return functools.reduce(_stamped, map(_status, paths), start)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116, as a Path would take longer than the call
    except (OSError, ValueError):
        return None


def _stamped(stamp: int, status: os.stat_result | None) -> int:
    return hash((stamp, status.st_size, status.st_mtime_ns, status.st_mode) if status else (stamp,))


@dataclass
class Review:
    sources: Sources = field(default_factory=Sources)
    bad: int = 0
    problems: list[str] = field(default_factory=list)  # of the first bad clips
    normalised: int = 0
    changes: Counter[str] = field(default_factory=Counter)  # transcripts, by what changed in them
    oddities: Counter[str] = field(default_factory=Counter)  # clips, by a phrase that follows their number
    examples: dict[str, str] = field(default_factory=dict)

    def reject(self, problem: str) -> None:
        self.bad += 1
        if len(self.problems) < MOST_RECORDED:
            self.problems.append(problem)

    def note(self, oddity: str, example: str) -> None:
        self.oddities[oddity] += 1
        self.examples.setdefault(oddity, example)

    def refuse_bad(self, way_out: str = "") -> None:
        if self.bad:
            more = f"; and {self.bad - MOST_SHOWN:,} more" if self.bad > MOST_SHOWN else ""
            raise UsageError(
                f"{self.bad:,} clip(s) cannot be trained on: {'; '.join(self.problems[:MOST_SHOWN])}{more}. "
                + (way_out or "Mend that, or leave them out with data.skip_bad=true.")
            )

    def remarks(self) -> list[str]:
        remarks = [f"{count:,} clip(s) {what}, such as {self.examples[what]}" for what, count in self.oddities.items()]
        if self.normalised:
            kinds = ", ".join(f"{count:,} in {kind}" for kind, count in sorted(self.changes.items()))
            remarks.append(f"{self.normalised:,} transcript(s) were normalised: {kinds}")
        if self.bad:
            remarks.append(f"{self.bad:,} bad clip(s) were skipped; the first is that {self.problems[0]}")
        return remarks
