"""`watched/JOB/RANK.json`: all that one rank has recorded of a job. Its size does not grow with the job's length.

Its tables are text, with a line for each row and commas between the numbers. A rank formats each row once, so that
rewriting the file does not hold up training.
"""

import enum
import math
import typing
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from scaling.record.audio import ClipTotals
from scaling.record.layout_evidence import Evidence
from scaling.record.result import Environment, Traffic, WorkloadFacts

WATCHED = "watched"  # the study's subfolder
TRACES = "traces"  # the subfolder of that in which processes say how far they got
SETTINGS_FILE = "watch.json"  # in the hook's folder
ID_VARIABLE = "SCALING_WATCH_ID"  # tells the jobs of one command from those of another
NO_ID = "unknown"
LARGE_COLLECTIVE = 1024  # elements. Gradients are sent in larger ones, and a loss for the log in smaller
MAX_NUMBER = 1e30  # in a table


class Event(enum.IntFlag):
    """What a step was seen to hold beside training."""

    CHECKPOINT = 1
    EVALUATION = 2
    NEW_EPOCH = 4
    INPUT_STALL = 8


class Totals(NamedTuple):
    """The sums over all steps from the second to `step`. The first step is part of start-up."""

    step: int
    time_s: float
    samples: int
    tokens: int
    unsized_batches: int  # whose samples could not be counted, and are not in `samples`
    calls: int  # of the model, with gradients
    evaluations: int
    loader_wait_s: float  # on the host's clock
    loader_restart_s: float
    loader_restarts: int
    input_s: float  # This and the rest are by the names in rank/marks.py.
    forward_s: float
    backward_s: float
    optimizer_s: float
    exchange_s: float
    buffers_s: float
    collectives_s: float
    transfers_s: float


class StepRow(NamedTuple):
    """One step."""

    step: int  # counts from 1
    step_s: float
    input_s: float
    own_s: float
    wait_s: float
    input_size: int  # the elements in what the model was given
    excess_s: float  # over a usual step, if the step is notable
    group: int  # 0 for an ordinary step. Notable steps are grouped by their events or, without any, by their length
    transfer_s: float = 0  # the part of `wait_s` that is for sends and receives


class GroupTotals(NamedTuple):
    """The sums over all notable steps of one group."""

    group: int  # its `Event` flags, or a number below 0 that stands for a length
    steps: int
    time_s: float


class MemoryRow(NamedTuple):
    """What a rank held at the end of one step."""

    step: int
    host_bytes: int
    device_bytes: int  # in tensors. 0 on a CPU


Row = TypeVar("Row", Totals, StepRow, GroupTotals, MemoryRow)
COLUMN_TYPES: dict[type, list[type]] = {
    kind: list(typing.get_type_hints(kind).values()) for kind in (Totals, StepRow, GroupTotals, MemoryRow)
}


@dataclass(frozen=True, kw_only=True)
class WatchSettings:
    """The flags of `scaling.watch` that go with each of its jobs."""

    label: str | None = None
    batch_size: int | None = None  # of one rank in one forward pass, for batches whose size cannot be seen
    batch_dim: int | None = None
    ranks_per_replica: int | None = None
    per_sample: dict[str, float] = field(default_factory=dict)  # tokens, flops and audio_s, as the user stated them
    sample_rate: int | None = None  # of the waveforms that the model is given
    ignored: list[str] = field(default_factory=list)  # the arguments and files in which jobs of one curve may differ


@dataclass(frozen=True, kw_only=True)
class Program:
    """What a job runs, without any secrets."""

    target: str  # the script's path, or the module's name
    is_module: bool
    arguments: list[str]
    outputs: list[str] = field(default_factory=list)  # the values among those that name what the job writes
    code_hash: str = ""
    read_files: dict[str, str] = field(default_factory=dict)  # by path, the hash of each small text that it read


@dataclass(frozen=True, kw_only=True)
class Position:
    """Where a rank's training thread is."""

    steps_done: int  # that the host has queued. A GPU may be behind
    marks_made: int  # in the present step. More means further on
    is_waiting: bool  # for other ranks
    quiet_s: float  # since the last step ended
    location: str | None  # the line of code, if no step has ended since the file was last written


@dataclass(frozen=True, kw_only=True)
class Training:
    """What a rank has seen of the model and its batches."""

    device: str
    environment: Environment
    workload: WorkloadFacts
    batches_vary: bool = False  # in their number of samples
    batch_digests: list[str] = field(default_factory=list)
    loader_workers: int | None = None  # None if it has no DataLoader
    prefetch_batches: int = 0
    exchanges: int = 1  # of the gradients, in a step
    compression: str | None = None
    traffic: Traffic | None = None
    largest_weight: int = 0  # in elements. Only files without `layout` have it
    layout: Evidence | None = None


@dataclass(frozen=True, kw_only=True)
class RankLog:
    """The file."""

    rank: int
    world_size: int
    watch_id: str
    settings: WatchSettings
    slurm_job_id: str | None = None
    began_unix_s: float  # at the end of the first step
    written_unix_s: float
    interval_s: float  # until the file is written again
    startup_s: float | None
    position: Position
    training: Training
    program: Program | None = None  # on rank 0
    ending: str | None = None  # "ended", "failed" or "unrecorded"
    ending_reason: str | None = None
    problem: str | None = None  # why the job's figures would mislead
    largest_collective: int = 0  # in elements. Only files without a `layout` have it
    exchange_period: int | None = None  # in steps, of the script's own large collectives between replicas
    peak_memory_bytes: int | None = None
    clips: ClipTotals | None = None  # from the third step on, if a sampling rate was stated and each could be measured
    core_wait_share: float | None = None  # of the time, in which the training thread was ready and had no core
    totals: str = ""  # of Totals: for each early step, for evenly spaced later ones, and for the last
    steps: str = ""  # of StepRow: all steps or, in a long job, a random sample that is the same on each rank
    notable_steps: str = ""  # of StepRow: the latest of each group
    groups: str = ""  # of GroupTotals
    memory: str = ""  # of MemoryRow


def line_of(row: Iterable[float]) -> str:
    """Return a table's row as text, with times to the microsecond."""
    return ",".join([f"{value:.6f}" if type(value) is float else str(value) for value in row])


def lines_by_step(table: str) -> dict[int, str]:
    """Return a table's lines by their first number. Raise ValueError if it is damaged."""
    return {int(line.partition(",")[0]): line for line in table.splitlines()}


def row_of(line: str, kind: type[Row]) -> Row:
    """Return the row that a table's line holds. Raise ValueError if it is damaged."""
    values = [read(text) for read, text in zip(COLUMN_TYPES[kind], line.split(","), strict=True)]
    if not math.hypot(*values) < MAX_NUMBER:  # This is also so for NaN.
        raise ValueError("a number in a table is out of range")
    return kind._make(values)


def rows_of(table: str, kind: type[Row]) -> list[Row]:
    """Return all rows of a table, in the order of their first numbers. Raise ValueError if it is damaged."""
    return sorted(row_of(line, kind) for line in table.splitlines())


def trace_path(study_dir: Path, watch_id: str, event: str) -> Path:
    """Return the file that says that some process of a watched command got as far as that event."""
    return study_dir / WATCHED / TRACES / f"{watch_id}.{event}"


def job_folders(study_dir: Path) -> list[Path]:
    """Return the folders of a study's watched jobs, in the order of their names, which begin with the time."""
    return sorted(folder for folder in study_dir.glob(f"{WATCHED}/[!.]*/") if folder.name != TRACES)
