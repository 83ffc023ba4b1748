"""What a study or a table comes to. These classes are `summary.json`, field for field. Unknown is None, never 0."""

from dataclasses import dataclass, field
from typing import Any

from scaling.record.result import GradientBucket

Interval = tuple[float, float]

LOST_PHASES = ("input", "compute", "straggler", "communication", "other")


@dataclass(frozen=True)
class AllReduce:
    latency_s: float
    bytes: int  # the largest that was timed
    seconds: float
    bus_bytes_per_s: float


@dataclass(frozen=True, kw_only=True)
class RankFigures:
    rank: int
    host: str
    gpu: str | None
    step_p50_s: float
    step_p99_s: float
    input_s: float | None
    compute_s: float | None  # under no_sync


@dataclass(frozen=True, kw_only=True)
class Point:
    gpus: int
    nodes: int | None = None
    launches: int
    samples_per_s: float | None = None  # over all ranks
    samples_per_s_ci: Interval | None = None
    step_s: float | None = None
    speedup: float
    speedup_ci: Interval | None
    efficiency: float
    efficiency_ci: Interval | None
    lost: dict[str, float | None] = field(default_factory=lambda: dict.fromkeys(LOST_PHASES))
    epoch_s: float | None = None  # derived from the rate, unless epoch_timed; for a table, its seconds
    epoch_timed: bool = False  # its launches each timed whole passes
    samples_per_step: float | None = None
    audio_s_per_s: float | None = None
    work_per_s: dict[str, float] = field(default_factory=dict)
    padding_share: float | None = None
    step_percentiles_s: dict[str, float] | None = None
    loss: float | None = None
    peak_memory_bytes: int | None = None  # of the rank that took most
    passes_over_data: float | None = None
    joules_per_sample: float | None = None
    gpu_utilization: float | None = None  # 0 to 1
    gpu_power_w: float | None = None  # of one GPU
    throttle_reasons: list[str] | None = None
    mfu: float | None = None  # 0 to 1: the model's FLOP/s over the devices' peak
    warmup_steps: list[int] = field(default_factory=list)  # by launch
    timed_steps: list[int] = field(default_factory=list)
    parts_s: dict[str, float] | None = None  # the step, by the names of `lost`
    phases_s: dict[str, float] | None = None  # input, forward, backward and optimizer
    all_reduce: AllReduce | None = None
    ranks: list[RankFigures] = field(default_factory=list)  # of one launch
    runs: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Finding:
    code: str
    message: str


@dataclass(frozen=True)
class DataFacts:
    utterances: int | None = None
    audio_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class Curve:
    label: str
    kind: str  # "measured", "imported" or "published"
    source: str  # the study's name, the table's file name, or a citation
    device: str | None
    device_name: str | None = None
    parameters: int | None = None
    baseline_gpus: int
    data: DataFacts = DataFacts()
    synthetic: bool | None = None
    work: dict[str, Any] = field(default_factory=dict)  # what all its launches have in common
    points: list[Point]  # by count, the baseline first
    findings: list[Finding]
    notes: list[str]
    gpus_per_node: int | None = None
    gradient_buckets: list[GradientBucket] = field(default_factory=list)  # of the baseline
    versions: dict[str, str | None] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Excluded:
    run: str
    status: str
    reason: str | None


@dataclass(frozen=True)
class Summary:
    curves: list[Curve]
    excluded: list[Excluded] = field(default_factory=list)
    published: list[Curve] = field(default_factory=list)  # drawn for comparison, and kept apart from ours
