"""The all-reduces in the output of NVIDIA's nccl-tests."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scaling.errors import UsageError
from scaling.sheets.text import read_text

MAX_BYTES = 50_000_000  # with NCCL_DEBUG=INFO, a log of many ranks is long
MAX_LINE_LENGTH = 400
MIN_PRECISE_GB_PER_S = 0.1  # with its two decimals, a lower bandwidth may be more than 5% off
MIN_TIME_US = 0.01  # A row with less has no usable time.
TIME_TOLERANCE = 0.05  # between a row's bandwidth and the one that its time gives
WAY_OUT = "Give the whole output of all_reduce_perf, or a study of python -m scaling.run model=link."

_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d{1,2})?"
# srun and mpirun may put a rank before each line. Older versions have no root, and fewer name their collective.
# "1048576  262144  float  sum  -1  41.2  25.45  44.54  0  40.9  25.64  44.87  0": out of place, then in place.
_ROW = re.compile(
    r"(?<![\w.])(?P<size>\d{1,15})\s+\d+\s+[a-z]\w*\s+(?:(?P<operation>[a-z]+)\s+)?(?:(?P<root>-1|\d+)\s+)?"
    rf"(?P<time_us>{_NUMBER})\s+(?P<algbw>{_NUMBER})\s+(?P<busbw>{_NUMBER})\s+(?P<wrong>\S+)\s+"
    rf"{_NUMBER}\s+{_NUMBER}\s+{_NUMBER}\s+(?P<wrong_in_place>\S+)"
)
# "#  Rank  0 Group  0 Pid  4242 on  node1 device  0"
_RANK = re.compile(r"#\s+Rank\s+(?P<rank>\d+)\s+(?:Group\s+(?P<group>\d+)\s+)?Pid\s+\d+\s+on\s+(?P<host>\S+)\s+device")
_NAME = re.compile(r"Collective test starting:\s*(\S+)")  # "# Collective test starting: all_reduce_perf"
_START = re.compile(r"#\s*nThread\s+\d+\s+nGpus")  # "# nThread 1 nGpus 8 minBytes 8"
# "# Out of bounds values : 3 FAILED", "Test NCCL failure common.cu:1005"
_FAILURE = re.compile(r"(Out of bounds values|Avg bus bandwidth)\s*:.*FAILED|Test (\w+ )?failure.*")
# A count of wrong values. Older versions print the largest rounding error there, such as 2e-07.
_WRONG_VALUES = re.compile(r"[1-9]\d*|[1-9](\.\d+)?e\+\d+")

_ResultLine = re.Match[str]  # of _ROW


@dataclass(frozen=True)
class Sweep:
    """The times of all-reduces of many sizes, on one set of ranks."""

    ranks: int
    nodes: int
    seconds: dict[int, float]  # by bytes, out of place


@dataclass
class _Test:
    """What a log says about one run of one of nccl-tests' programs."""

    name: str | None = None
    listed_ranks: set[int] = field(default_factory=set)  # of all groups
    hosts: dict[int, str] = field(default_factory=dict)  # by rank, of the first group, whose results are printed
    rows: list[_ResultLine] = field(default_factory=list)
    has_cpu_times: bool = False
    has_ended: bool = False
    failure: str | None = None  # the first sign of it, with its line


def read_sweeps(path: Path) -> list[Sweep]:
    """Read a log of nccl-tests, and return the times by message size of each all-reduce test on several GPUs.

    Raise a UsageError if the log has no such test, or if one of them failed or does not list all its ranks.
    """
    tests = [test for test in _parse_tests(read_text(path, MAX_BYTES, "an nccl-tests log")) if test.rows]
    if not tests:
        raise UsageError(f"{path} has no results of nccl-tests. {WAY_OUT}")
    with_hosts = [test for test in tests if test.hosts]
    if not with_hosts:
        raise UsageError(f"{path} lacks the lines under 'Using devices', which tell its nodes apart. {WAY_OUT}")
    multi_gpu = [test for test in with_hosts if _uses_link(test)]
    if not multi_gpu:
        raise UsageError(f"{path} is of one GPU, which uses no link. Run all_reduce_perf on several.")
    all_reduces = [test for test in multi_gpu if _is_all_reduce(test)]
    if not all_reduces:
        others = ", ".join(dict.fromkeys(test.name or "another collective" for test in multi_gpu))
        raise UsageError(f"{path} has no all-reduce, only {others:.200}. {WAY_OUT}")
    return [_checked_sweep(path, test) for test in all_reduces]


def _uses_link(test: _Test) -> bool:
    """Return whether the test ran on several GPUs: it lists several ranks, or it has a bus bandwidth."""
    fastest = _fastest_rows(test)[0]
    return len(test.hosts) > 1 or float(fastest["busbw"]) > 0


def _parse_tests(text: str) -> Iterator[_Test]:
    """Split a log of nccl-tests into its runs, and yield what was parsed of each. Some may have no results.

    A run starts at its line of settings, or at a list of ranks that follows results. Its name is printed before that
    start, so it is held in `next_name` until then.
    """
    test = _Test()
    next_name = None
    for number, whole_line in enumerate(text.splitlines(), start=1):
        line = whole_line[:MAX_LINE_LENGTH]
        named = _NAME.search(line)
        if named:
            next_name = named[1]
        elif _START.search(line) or (test.rows and _RANK.search(line)):
            yield test
            test = _Test(next_name)
            next_name = None
        if not test.has_ended:
            _add_line(test, number, line)
    yield test


def _add_line(test: _Test, number: int, line: str) -> None:
    """Add to the test what one line of its log says: a rank, a result, a failure, the kind of times, or its end."""
    if rank := _RANK.search(line):
        test.listed_ranks.add(int(rank["rank"]))
        # nccl-tests prints the results of the first group of ranks only.
        if int(rank["group"] or 0) == 0:
            test.hosts[int(rank["rank"])] = rank["host"]
    elif row := _ROW.search(line):
        if int(row["size"]) and float(row["time_us"]) >= MIN_TIME_US:
            test.rows.append(row)
        if _WRONG_VALUES.fullmatch(row["wrong"]) or _WRONG_VALUES.fullmatch(row["wrong_in_place"]):
            test.failure = test.failure or f"line {number} counts wrong values"
    elif failure := _FAILURE.search(line):
        test.failure = test.failure or f"line {number} says {failure[0]!r:.80}"
    elif "cputime" in line and "algbw" in line:
        test.has_cpu_times = True
    test.has_ended = "Avg bus bandwidth" in line


def _checked_sweep(path: Path, test: _Test) -> Sweep:
    """Return the ranks, nodes and times by message size of one nccl-tests run. Refuse a failed or incomplete run."""
    if test.failure:
        raise UsageError(f"{path} is of an all-reduce that failed: {test.failure}. Mend the cause and run it again.")
    _check_ranks(path, test)
    seconds = _seconds_by_size(test)
    if not seconds:
        raise UsageError(
            f"{path} gives the CPU's times, and bandwidths too small to work out the all-reduce's. "
            "Run all_reduce_perf without -C."
        )
    return Sweep(len(test.hosts), len(set(test.hosts.values())), seconds)


def _check_ranks(path: Path, test: _Test) -> None:
    """Raise a UsageError if an nccl-tests run seems not to list all its ranks.

    A gap in their numbers shows that. So does a bus bandwidth that does not fit their count N, since an all-reduce's is
    2(N-1)/N times its algorithm bandwidth.
    """
    for expected, rank in enumerate(sorted(test.listed_ranks)):
        if rank != expected:
            raise UsageError(f"{path} lacks rank {expected} under 'Using devices', so its nodes are unknown. {WAY_OUT}")
    rows = _fastest_rows(test)
    fitting = [row for row in rows if _fits_ranks(row, len(test.hosts))]
    most_rows_fit = 2 * len(fitting) > len(rows)
    if not most_rows_fit:
        raise UsageError(
            f"{path} ends its list under 'Using devices' at rank {max(test.listed_ranks)}, but its bus bandwidth is "
            f"that of another number of ranks. {WAY_OUT}"
        )


def _seconds_by_size(test: _Test) -> dict[int, float]:
    """Return the seconds that an all-reduce took in an nccl-tests run, by message size in bytes.

    Normally they are read from the time column, without the rows whose time contradicts their bandwidth. With
    nccl-tests' option -C, that column holds only the CPU's time to start the call, so size / bandwidth is used instead.
    """
    consistent_rows = [row for row in test.rows if _time_fits_bandwidth(row)]
    # A low bandwidth is printed with too few digits to give a time.
    precise_rows = [row for row in test.rows if float(row["algbw"]) >= MIN_PRECISE_GB_PER_S]
    # A log may not say that -C was used. Many contradictions show it, while a single one is just a damaged line.
    contradictions = len(test.rows) - len(consistent_rows)
    seems_to_have_cpu_times = contradictions > 1 and contradictions > len(precise_rows) / 2
    if test.has_cpu_times or seems_to_have_cpu_times:
        return {int(row["size"]): int(row["size"]) / float(row["algbw"]) / 1e9 for row in precise_rows}
    return {int(row["size"]): float(row["time_us"]) / 1e6 for row in consistent_rows}


def _is_all_reduce(test: _Test) -> bool:
    """Return whether an nccl-tests run measured an all-reduce, and not another collective.

    The test's name decides, if the log gives one. Otherwise the other collectives are ruled out from one result row.
    """
    if test.name:
        return "all_reduce" in test.name
    rows = _fastest_rows(test)
    row = rows[len(rows) // 2]  # the median, in case one row is damaged
    has_reduction = row["operation"] not in (None, "none")
    has_root_rank = row["root"] not in (None, "-1")
    if not has_reduction or has_root_rank:  # such as an all-gather, a broadcast or a reduce
        return False
    # A row has two counts of wrong values: out of place and in place. A send-receive prints "N/A" for the second alone.
    is_send_receive = row["wrong"] != "N/A" and row["wrong_in_place"] == "N/A"
    if is_send_receive:
        return False
    # On N ranks, an all-reduce's bus bandwidth is 2(N-1)/N times its algorithm bandwidth. Only for an all-reduce can
    # that factor exceed 1.
    if float(row["busbw"]) > float(row["algbw"]):
        return True
    return _fits_ranks(row, ranks=max(2, len(test.hosts)))


def _fastest_rows(test: _Test) -> list[_ResultLine]:
    """Return the three rows with the highest bandwidths, the fastest first.

    Their figures have the most digits, and two of them can outvote a damaged one.
    """
    return sorted(test.rows, key=lambda row: float(row["algbw"]), reverse=True)[:3]


def _fits_ranks(row: _ResultLine, ranks: int) -> bool:
    """Return whether the bus bandwidth is 2(N-1)/N times the algorithm's, within their rounding."""
    factor = 2 * (ranks - 1) / ranks
    error = abs(float(row["busbw"]) - factor * float(row["algbw"]))
    return error <= _max_rounding_error(row["busbw"]) + factor * _max_rounding_error(row["algbw"])


def _time_fits_bandwidth(row: _ResultLine) -> bool:
    """Return whether the row's size over its time is about the bandwidth that it prints."""
    gb_per_s = int(row["size"]) / float(row["time_us"]) / 1e3
    return abs(gb_per_s - float(row["algbw"])) <= _max_rounding_error(row["algbw"]) + TIME_TOLERANCE * gb_per_s


def _max_rounding_error(number: str) -> float:
    """Return how far a printed number may be from its unrounded value, with a small margin: 0.0051 for "25.45"."""
    decimals = len(number.partition(".")[2])
    return 0.51 * 0.1**decimals
