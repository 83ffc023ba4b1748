"""What was found wrong with a corpus, or changed, on the way to a subset, and which files that rests on."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from scaling.errors import UsageError

MAX_RECORDED_PROBLEMS = 1000
MAX_SHOWN_PROBLEMS = 3


class SourceFiles:
    """The files and folders that a scan looked at, and a stamp: one hash of their sizes, times and modes."""

    def __init__(self) -> None:
        self.paths: list[str] = []
        self.stamp = 0

    def add(self, path: str) -> os.stat_result | None:
        """Record a path and its present state, and return its status, or None if it is missing.

        Call this before the file is read, so that a change during the reading shows the next time.
        """
        status = _status(path)
        self.paths.append(path)
        self.stamp = _updated_stamp(self.stamp, status)
        return status

    @staticmethod
    def stamp_of(paths: Iterable[str], start: int) -> int:
        """Return the hash of these files' present sizes, times and modes, continuing from the hash `start`."""
        stamp = start
        for path in paths:
            stamp = _updated_stamp(stamp, _status(path))
        return stamp


def _status(path: str) -> os.stat_result | None:
    """Return the status of a file, or None if it is missing or the path is invalid."""
    try:
        return os.stat(path)  # noqa: PTH116, as a Path would take longer than the call
    except (OSError, ValueError):
        return None


def _updated_stamp(stamp: int, status: os.stat_result | None) -> int:
    """Return a running hash with one more file's size, time and mode mixed in. A missing file has no status."""
    if status is None:
        return hash((stamp,))
    return hash((stamp, status.st_size, status.st_mtime_ns, status.st_mode))


@dataclass
class Review:
    """Collects the bad clips, the odd clips and the changed transcripts of a corpus while it is scanned."""

    sources: SourceFiles = field(default_factory=SourceFiles)
    bad: int = 0  # clips that cannot be trained on
    problems: list[str] = field(default_factory=list)  # of the first bad clips
    normalised: int = 0  # transcripts that were changed to fit the alphabet
    changes: Counter[str] = field(default_factory=Counter)  # transcripts, by what changed in them
    oddities: Counter[str] = field(default_factory=Counter)  # clips, by a phrase that follows their number
    examples: dict[str, str] = field(default_factory=dict)  # the first clip of each oddity

    def reject(self, problem: str) -> None:
        """Count a clip that cannot be trained on, and keep its problem if it is among the first."""
        self.bad += 1
        if len(self.problems) < MAX_RECORDED_PROBLEMS:
            self.problems.append(problem)

    def note(self, oddity: str, example: str) -> None:
        """Count a clip that is odd in some way, and keep the first example of each oddity."""
        self.oddities[oddity] += 1
        self.examples.setdefault(oddity, example)

    def refuse_bad(self, way_out: str = "") -> None:
        """Raise a UsageError that lists the first problems, if any clip was rejected."""
        if not self.bad:
            return
        problems = "; ".join(self.problems[:MAX_SHOWN_PROBLEMS])
        if self.bad > MAX_SHOWN_PROBLEMS:
            problems += f"; and {self.bad - MAX_SHOWN_PROBLEMS:,} more"
        way_out = way_out or "Mend that, or leave them out with data.skip_bad=true."
        raise UsageError(f"{self.bad:,} clip(s) cannot be trained on: {problems}. {way_out}")

    def remarks(self) -> list[str]:
        """Return a sentence for each kind of unusual clip, for normalised transcripts, and for skipped clips."""
        remarks = [f"{count:,} clip(s) {what}, such as {self.examples[what]}" for what, count in self.oddities.items()]
        if self.normalised:
            kinds = ", ".join(f"{count:,} in {kind}" for kind, count in sorted(self.changes.items()))
            remarks.append(f"{self.normalised:,} transcript(s) were normalised: {kinds}")
        if self.bad:
            remarks.append(f"{self.bad:,} bad clip(s) were skipped; the first is that {self.problems[0]}")
        return remarks
