"""The all-reduces in the output of NVIDIA's nccl-tests."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from scaling.errors import UsageError
from scaling.sheets.text import read_text

MAX_BYTES = 50_000_000  # with NCCL_DEBUG=INFO, a log of many ranks is long
LONGEST_LINE = 400
WAY_OUT = "Give the whole output of all_reduce_perf, or a study of python -m scaling.run model=link."

_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d{1,2})?"
_FIGURES = rf"({_NUMBER})\s+({_NUMBER})\s+({_NUMBER})\s+(\S+)"  # microseconds, algbw, busbw, and wrong values
# srun and mpirun may put a rank before each line. Older versions have no root, and fewer name their collective.
_ROW = re.compile(rf"(?<![\w.])(\d{{1,15}})\s+\d+\s+[a-z]\w*\s+(?:([a-z]+)\s+)?(?:(-1|\d+)\s+)?{_FIGURES}\s+{_FIGURES}")
_RANK = re.compile(r"#\s+Rank\s+(\d+)\s+(?:Group\s+(\d+)\s+)?Pid\s+\d+\s+on\s+(\S+)\s+device")
_NAME = re.compile(r"Collective test starting:\s*(\S+)")
_START = re.compile(r"#\s*nThread\s+\d+\s+nGpus")


@dataclass(frozen=True)
class Sweep:
    ranks: int
    nodes: int
    seconds: dict[int, float]  # by bytes, out of place


@dataclass
class _Test:
    name: str | None
    hosts: dict[str, str]  # by rank
    rows: list[re.Match[str]]


def read_sweeps(path: Path) -> list[Sweep]:
    tests = [test for test in _tests(read_text(path, MAX_BYTES, "an nccl-tests log")) if test.rows]
    if not tests:
        raise UsageError(f"{path} has no results of nccl-tests. {WAY_OUT}")
    if not (placed := [test for test in tests if test.hosts]):
        raise UsageError(f"{path} lacks the lines under 'Using devices', which tell its nodes apart. {WAY_OUT}")
    if not (shared := [test for test in placed if len(test.hosts) > 1]):
        raise UsageError(f"{path} is of one GPU, which uses no link. Run all_reduce_perf on several.")
    if not (found := list(filter(_is_all_reduce, shared))):
        others = ", ".join(dict.fromkeys(test.name or "another collective" for test in shared))
        raise UsageError(f"{path} has no all-reduce, only {others:.200}. {WAY_OUT}")
    return [
        Sweep(len(test.hosts), len(set(test.hosts.values())), {int(row[1]): float(row[4]) / 1e6 for row in test.rows})
        for test in found
    ]


def _tests(text: str) -> Iterator[_Test]:
    test, name = _Test(None, {}, []), None
    for line in (line[:LONGEST_LINE] for line in text.splitlines()):
        if named := _NAME.search(line):
            name = named[1]
        elif _START.search(line) or (test.rows and _RANK.search(line)):
            yield test
            test, name = _Test(name, {}, []), None
        if (rank := _RANK.search(line)) and not int(rank[2] or 0):  # split into groups, it reports the first
            test.hosts[rank[1]] = rank[3]
        elif (row := _ROW.search(line)) and int(row[1]) and float(row[4]) >= 0.01:
            test.rows.append(row)
    yield test


def _is_all_reduce(test: _Test) -> bool:
    """Without a name, by its bus bandwidth, which is 2(N-1)/N times the algorithm's for an all-reduce alone."""
    if test.name:
        return "all_reduce" in test.name
    row, ranks = max(test.rows, key=lambda row: float(row[5])), len(test.hosts)
    reduces = row[2] not in (None, "none") and row[3] in (None, "-1")
    is_send = row[7] != "N/A" and row[11] == "N/A"  # which is never checked in place, and on two ranks has our ratio
    expected = float(row[5]) * 2 * (ranks - 1) / ranks
    return reduces and not is_send and abs(float(row[6]) - expected) <= 0.02 + 0.01 * expected
