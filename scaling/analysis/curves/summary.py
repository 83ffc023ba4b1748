"""What a study or a table comes to. These classes are `summary.json`, field for field. Unknown is None, never 0."""

from dataclasses import dataclass, field, fields
from typing import Any

from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.remarks import Finding, Remark
from scaling.record.result import GradientBucket, Traffic

Interval = tuple[float, float]

LOST_PHASES = ("input", "compute", "straggler", "communication", "other")
ROUNDING = 5e-4  # of a share, which is printed to a tenth of a point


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
    compute_s: float | None
    steps: int
    busy_s: list[float]  # its input and own work, by step, or in a long window by run of steps


@dataclass(frozen=True)
class Metric:
    title: str | None
    form: str  # a format, or else "figure", "short" or "size"
    tables: tuple[str, ...]  # of "main" and "resources"


def metric(title: str | None = None, form: str = "figure", tables: tuple[str, ...] = ("main",)) -> Any:
    """Declares a point's figure. The CSV, the data frame and MLflow then have it, and with a title so do the tables."""
    return field(default=None, metadata={"metric": Metric(title, form, tables if title else ())})


@dataclass(frozen=True, kw_only=True)
class Point:
    gpus: int
    nodes: int | None = None
    launches: int
    samples_per_s: float | None = metric("Samples/s")  # over all ranks
    samples_per_s_ci: Interval | None = None
    tokens_per_s: float | None = metric("Tokens/s")
    tokens_per_s_per_gpu: float | None = metric("Tokens/s each")
    audio_s_per_s: float | None = metric("Audio s/s")
    step_s: float | None = metric("Step (s)", "short")
    mfu: float | None = metric("MFU", ".1%")  # the model's FLOP/s over the devices' peak
    state_bytes: int | None = metric("State", "size", ("resources",))  # weights, gradients and the optimizer's
    peak_memory_bytes: int | None = metric("Peak memory", "size", ("resources",))  # of the rank that took most
    device_memory_bytes: int | None = metric("Device memory", "size", ("resources",))  # for CPU ranks, the host's
    gpu_utilization: float | None = metric("Utilisation", ".0%", ("resources",))
    gpu_power_w: float | None = metric("W a GPU", "short", ("resources",))
    joules_per_sample: float | None = metric("J/sample", "short", ("main", "resources"))
    epoch_s: float | None = metric()  # derived from the rate, unless epoch_timed; for a table, its seconds
    padding_share: float | None = metric()
    passes_over_data: float | None = metric()
    startup_s: float | None = metric("Start-up (s)", "short", ("resources",))  # to the end of the first step
    speedup: float
    speedup_ci: Interval | None
    efficiency: float
    efficiency_ci: Interval | None
    lost: dict[str, float | None] = field(default_factory=lambda: dict.fromkeys(LOST_PHASES))
    lost_ci: dict[str, Interval | None] = field(default_factory=lambda: dict.fromkeys(LOST_PHASES))
    pause_s: float | None = None  # of each pause that its windows hold, where these come at a regular period
    epoch_timed: bool = False  # its launches each timed whole passes
    samples_per_step: float | None = None
    work_per_s: dict[str, float] = field(default_factory=dict)
    step_percentiles_s: dict[str, float] | None = None
    loss: float | None = None
    throttle_reasons: list[str] | None = None
    warmup_steps: list[int] = field(default_factory=list)  # by launch
    timed_steps: list[int] = field(default_factory=list)
    parts_s: dict[str, float] | None = None  # the step, by the names of `lost`
    phases_s: dict[str, float] | None = None  # input, forward, backward and optimizer
    waits_s: dict[str, float] | None = None  # exchange, buffers and collectives
    all_reduce: AllReduce | None = None
    ranks: list[RankFigures] = field(default_factory=list)  # of one launch
    runs: list[str] = field(default_factory=list)
    launch_rates: list[float] = field(default_factory=list)  # in samples a second, or in a table's own measure

    def is_clear(self, part: str) -> bool:
        """Return False for a share whose interval includes zero, as the table rounds it."""
        interval = self.lost_ci[part]
        return interval is None or interval[0] >= ROUNDING or interval[1] <= -ROUNDING

    def metrics(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in METRICS}

    def figures(self) -> dict[str, float | None]:
        """The shares, what is relative to the baseline, and the metrics."""
        figures = {f"lost_{part}": share for part, share in self.lost.items()}
        intervals = {name: getattr(self, f"{name}_ci") for name in ("speedup", "efficiency", "samples_per_s")}
        for name, interval in (intervals | {f"lost_{part}": ci for part, ci in self.lost_ci.items()}).items():
            figures[f"{name}_ci_low"], figures[f"{name}_ci_high"] = interval or (None, None)
        return figures | {"speedup": self.speedup, "efficiency": self.efficiency} | self.metrics()


METRICS: dict[str, Metric] = {one.name: one.metadata["metric"] for one in fields(Point) if one.metadata}


@dataclass(frozen=True)
class DataFacts:
    utterances: int | None = None
    audio_s: float | None = None
    corpus_clips: int | None = None  # of every length, in the corpus that those were taken from
    corpus_audio_s: float | None = None
    min_duration_s: float | None = None  # of the clips that were timed
    max_duration_s: float | None = None

    @property
    def is_whole_corpus(self) -> bool:
        return self.corpus_clips == self.utterances


@dataclass(frozen=True, kw_only=True)
class Curve:
    label: str
    full_label: str | None = None  # a study's: with its model, and every setting that tells it from its namesakes
    named: str | None = None  # by the user, with the key `label`
    unit: str = "samples"  # of the rate that is shown
    strategy: str | None = None
    sample_shape: list[int] | None = None  # of a script's input
    task: str | None = None  # a table's workload and hardware
    kind: str  # "measured", "imported" or "published"
    source: str  # the study's name, the table's file name, or a citation
    device: str | None
    device_name: str | None = None
    parameters: int | None = None  # that are trained
    total_parameters: int | None = None
    baseline_gpus: int
    data: DataFacts = DataFacts()
    synthetic: bool | None = None
    work: dict[str, Any] = field(default_factory=dict)  # what all its launches have in common
    points: list[Point]  # by count, the baseline first
    findings: list[Finding]
    notes: list[Remark]
    gpus_per_node: int | None = None
    scaling: str | None = None  # "weak" or "strong". A table may not say
    batch_size: int | None = None  # on each rank, under weak scaling
    global_batch_size: int | None = None  # a table's, under strong scaling
    series: str | None = None  # a table's label for it, without the batch size
    gradient_buckets: list[GradientBucket] = field(default_factory=list)  # of the baseline
    traffic: Traffic | None = None  # of a strategy that shards
    exchanges: int | None = None  # of the gradients, in a step
    compression: str | None = None  # of the gradients, as set or as a script was seen to do
    versions: dict[str, str | None] = field(default_factory=dict)
    commands: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Excluded:
    run: str
    status: str
    reason: str | None


@dataclass(frozen=True)
class Fastest:
    """Of the variants of one work, at one count."""

    gpus: int
    device: str | None
    label: str
    runner_up: str
    ratio: float  # of their rates
    ratio_ci: Interval | None
    is_clear: bool | None  # of the noise. None without an interval


@dataclass(frozen=True)
class Summary:
    curves: list[Curve]
    excluded: list[Excluded] = field(default_factory=list)
    published: list[Curve] = field(default_factory=list)  # drawn for comparison, and kept apart from ours
    fastest: list[Fastest] = field(default_factory=list)
    convergence: Convergence | None = None  # of the study's training runs
