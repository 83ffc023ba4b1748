"""The results of analysing a study or a table. These classes are `summary.json`, field for field.

A value that is unknown is None, never 0. A "count" is a number of ranks, and the "baseline" is a curve's smallest
count. A field whose name ends in `_ci` is the 95% confidence interval of the field without that ending.
"""

from collections.abc import Container
from dataclasses import dataclass, field, fields
from typing import Any

from scaling.analysis.answer import Answer
from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.remarks import Finding, Remark
from scaling.record.result import GradientBucket, Traffic
from scaling.record.watched.facts import MemoryCreep, PauseKind, Stall

Interval = tuple[float, float]  # The low end and the high end.

# The parts into which a step, and the efficiency that is lost, are split. docs/diagnosis.md defines each.
LOST_PHASES = ("input", "compute", "straggler", "communication", "pipeline", "other")
ROUNDING = 5e-4  # A share below this is printed as zero, since shares are printed to a tenth of a percentage point.


def parts_to_show(*figures: Container[str]) -> list[str]:
    """Return the names of the parts of a step, in order. "pipeline" is among them only if one of `figures` has it."""
    has_pipeline = any("pipeline" in by_part for by_part in figures)
    return [part for part in LOST_PHASES if has_pipeline or part != "pipeline"]


@dataclass(frozen=True)
class AllReduce:
    """The speed of the link between the ranks, from all-reduces of growing sizes that were timed on their own."""

    latency_s: float  # The time of the quickest all-reduce.
    bytes: int  # The size of the largest one.
    seconds: float  # The time of the largest one.
    bus_bytes_per_s: float  # Its bus bandwidth, as nccl-tests defines that.


@dataclass(frozen=True, kw_only=True)
class RankFigures:
    """The step times of one rank in one launch."""

    rank: int
    host: str
    gpu: str | None  # The GPU's UUID.
    step_p50_s: float  # The median of its step times.
    step_p99_s: float  # Their 99th percentile.
    input_s: float | None  # Its mean wait for input in a step.
    compute_s: float | None  # Its mean time in a step on its own work, without any waiting.
    steps: int  # The number of timed steps.
    busy_s: list[float]  # The time of its input and own work, by step. In a long window, the means of groups of steps.


@dataclass(frozen=True)
class Metric:
    """How the tables show one field of `Point`."""

    title: str | None  # The column's heading. None for a metric that is in no table.
    form: str  # A format specification such as ".1%", or one of the named formats "figure", "short" and "size".
    tables: tuple[str, ...]  # The tables that have the column: "main", "resources" or both.


def metric(title: str | None = None, form: str = "figure", tables: tuple[str, ...] = ("main",)) -> Any:
    """Return a dataclass field that defaults to None and is marked as a metric of a point.

    The CSV, the data frame and MLflow have every metric. The tables show those that have a title.
    """
    return field(default=None, metadata={"metric": Metric(title, form, tables if title else ())})


@dataclass(frozen=True, kw_only=True)
class Point:
    """The figures of one curve at one count, pooled over the launches at that count.

    The "window" of a launch is its timed steps. In a table, each row counts as a launch.
    """

    gpus: int  # The count: the number of ranks, whether they ran on GPUs or on CPUs.
    nodes: int | None = None  # The most nodes that a launch was spread over.
    launches: int  # The number of launches.
    replicas: int | None = None  # The data-parallel size: `gpus` over the ranks that work on the same samples.
    layout: str | None = None  # How the ranks divide the model, as in "tp 2, pp 2". None if they do not.

    # The rate of all ranks together, as the geometric mean of the launches. For a table of tokens, it counts tokens.
    samples_per_s: float | None = metric("Samples/s")
    samples_per_s_ci: Interval | None = None
    tokens_per_s: float | None = metric("Tokens/s")  # Of all ranks together.
    tokens_per_s_per_gpu: float | None = metric("Tokens/s each")
    audio_s_per_s: float | None = metric("Audio s/s")  # Seconds of audio, without padding, for all ranks together.
    step_s: float | None = metric("Step (s)", "short")  # The mean time of a step, including pauses.
    mfu: float | None = metric("MFU", ".1%")  # The model's FLOP/s over the devices' peak, from 0 to 1.

    # The weights, gradients and optimizer state of the rank that holds most.
    state_bytes: int | None = metric("State", "size", ("resources",))
    # The most memory that any rank used: its tensors on CUDA, and its resident size on CPU.
    peak_memory_bytes: int | None = metric("Peak memory", "size", ("resources",))
    # The memory of the smallest GPU or, for CPU ranks, of the smallest host.
    device_memory_bytes: int | None = metric("Device memory", "size", ("resources",))
    gpu_utilization: float | None = metric("Utilisation", ".0%", ("resources",))  # NVML's mean, from 0 to 1.
    gpu_power_w: float | None = metric("W a GPU", "short", ("resources",))  # The mean of one GPU.
    joules_per_sample: float | None = metric("J/sample", "short", ("main", "resources"))  # Without the hosts' energy.

    # The time of one pass over the data. It is derived from the rate unless `epoch_timed`. For a table, its seconds.
    epoch_s: float | None = metric()
    padding_share: float | None = metric()  # The fraction of the audio in the batches that is padding.
    passes_over_data: float | None = metric()  # The samples in one window, over the size of the data set.
    # From the start of a rank's process to the end of its first step, for the slowest rank.
    startup_s: float | None = metric("Start-up (s)", "short", ("resources",))

    speedup: float  # The rate over the baseline's rate.
    speedup_ci: Interval | None  # None unless both this count and the baseline have two launches or more.
    efficiency: float  # The speedup over the ideal one, which is this count over the baseline's.
    efficiency_ci: Interval | None
    # The share of the efficiency that each part of the step loses. The shares add up to 1 - efficiency.
    # Only a curve with a pipeline has the share "pipeline".
    lost: dict[str, float | None] = field(default_factory=lambda: dict.fromkeys(parts_to_show()))
    lost_ci: dict[str, Interval | None] = field(default_factory=lambda: dict.fromkeys(parts_to_show()))

    pause_s: float | None = None  # The length of a pause, such as a checkpoint, if pauses come at a regular period.
    checkpoint_bytes: int | None = None  # The largest checkpoint that a launch was seen to write. A lower bound.
    epoch_timed: bool = False  # Whether each window was a whole number of passes over the data.
    samples_per_step: float | None = None  # The global batch size that was observed.
    work_per_s: dict[str, float] = field(default_factory=dict)  # The rate by unit, such as "tokens" or "flops".
    step_percentiles_s: dict[str, float] | None = None  # "p50", "p90" and "p99" of the slowest rank's step times.
    loss: float | None = None  # The training loss at the last timed step, averaged over ranks and launches.
    throttle_reasons: list[str] | None = None  # Why any GPU lowered its clock. Empty if none did.
    warmup_steps: list[int] = field(default_factory=list)  # The number of untimed steps, by launch.
    timed_steps: list[int] = field(default_factory=list)  # The number of steps in the window, by launch.

    parts_s: dict[str, float] | None = None  # `step_s` split into the parts of `lost`, as far as they could be seen.
    phases_s: dict[str, float] | None = None  # A rank's mean time in "input", "forward", "backward" and "optimizer".
    waits_s: dict[str, float] | None = None  # A step's wait for the gradient "exchange", "buffers" and "collectives".
    all_reduce: AllReduce | None = None
    ranks: list[RankFigures] = field(default_factory=list)  # From the one launch whose ranks differed most.
    runs: list[str] = field(default_factory=list)  # The name of each launch's folder.
    launch_rates: list[float] = field(default_factory=list)  # Samples a second, or a table's own measure, by launch.

    def is_clear(self, part: str) -> bool:
        """Return whether the efficiency lost to that part of the step can be told from zero.

        It cannot if its confidence interval, rounded as the tables print it, includes zero. A share that has no
        interval counts as clear.
        """
        interval = self.lost_ci.get(part)
        if interval is None:
            return True
        low, high = interval
        return low >= ROUNDING or high <= -ROUNDING

    def metrics(self) -> dict[str, float | None]:
        """Return the value of each field that is declared with `metric`, by its name."""
        return {name: getattr(self, name) for name in METRICS}

    def figures(self) -> dict[str, float | None]:
        """Return the point's numbers as one flat row: its shares, intervals, speedup, efficiency and metrics."""
        figures = {f"lost_{part}": share for part, share in self.lost.items()}
        intervals = {
            "speedup": self.speedup_ci,
            "efficiency": self.efficiency_ci,
            "samples_per_s": self.samples_per_s_ci,
        }
        intervals |= {f"lost_{part}": interval for part, interval in self.lost_ci.items()}
        for name, interval in intervals.items():
            low, high = interval or (None, None)
            figures[f"{name}_ci_low"] = low
            figures[f"{name}_ci_high"] = high
        figures["speedup"] = self.speedup
        figures["efficiency"] = self.efficiency
        return figures | self.metrics()


METRICS: dict[str, Metric] = {
    declared.name: declared.metadata["metric"] for declared in fields(Point) if declared.metadata
}


@dataclass(frozen=True)
class DataFacts:
    """The size of a curve's speech data. All fields are None for a model that brings its own data."""

    utterances: int | None = None  # The number of clips in the subset that was trained on.
    audio_s: float | None = None  # Their total length.
    corpus_clips: int | None = None  # The number of clips, of any length, in the corpus that the subset is from.
    corpus_audio_s: float | None = None  # Their total length.
    min_duration_s: float | None = None  # The limits on the length of a clip in the subset.
    max_duration_s: float | None = None

    @property
    def is_whole_corpus(self) -> bool:
        """Return whether the subset has all clips of its corpus."""
        return self.corpus_clips == self.utterances


@dataclass(frozen=True, kw_only=True)
class Curve:
    """How one piece of work scales: a point for each count, and what was found out about them."""

    label: str  # The short name that tables and plots show.
    full_label: str | None = None  # The model, scaling and precision, and each setting that sets the curve apart.
    named: str | None = None  # The name that the user gave with the key `label`.
    unit: str = "samples"  # What the rate that is shown counts: "samples" or "tokens".
    strategy: str | None = None  # The name of the data-parallel strategy, as set or as a script was seen to use.
    splits_model: bool = False  # Whether ranks divide the model at some count, or a pipeline's schedule runs it.
    sample_shape: list[int] | None = None  # The shape of one sample in a script's input.
    task: str | None = None  # For a table, the workload and the hardware. Curves with the same task are variants.
    kind: str  # "measured", "imported" or "published".
    source: str  # The study's name, the table's file name, or a citation.
    device: str | None  # "cuda" or "cpu". A table may not say.
    device_name: str | None = None  # The model of the GPU or the processor.
    parameters: int | None = None  # The number of trainable parameters.
    total_parameters: int | None = None  # The same with the frozen ones.
    baseline_gpus: int  # The smallest count, to which the speedups are relative.
    data: DataFacts = DataFacts()
    synthetic: bool | None = None  # Whether the data was generated.
    work: dict[str, Any] = field(default_factory=dict)  # The settings that all its launches share. Empty for a table.
    points: list[Point]  # In the order of their counts, so the baseline is first.
    findings: list[Finding]  # What is wrong with the scaling, and what to try.
    notes: list[Remark]  # What to bear in mind when reading the figures.
    gpus_per_node: int | None = None  # The number of ranks that fit on a node.
    max_cpu_ranks: int | None = None  # For CPU ranks, how many the cores of the largest launch have room for.
    scaling: str | None = None  # "weak" (a fixed batch on each rank) or "strong" (a fixed global batch).
    batch_size: int | None = None  # Under weak scaling, the batch of each rank.
    global_batch_size: int | None = None  # For a table under strong scaling, the batch of all ranks together.
    series: str | None = None  # For a table, the label without the batch size.
    gradient_buckets: list[GradientBucket] = field(default_factory=list)  # DDP's buckets, as timed at the baseline.
    traffic: Traffic | None = None  # What a strategy that shards sends in a step, at the largest count.
    exchanges: int | None = None  # How often the gradients are exchanged in a step, at the largest count.
    compression: str | None = None  # How the gradients are compressed, as set or as a script was seen to do.
    versions: dict[str, str | None] = field(default_factory=dict)  # The software of the newest launch, by name.
    commands: list[str] = field(default_factory=list)  # The command lines that made the launches.

    @property
    def has_pipeline(self) -> bool:
        """Return whether the curve's points have the share "pipeline"."""
        return any("pipeline" in point.lost for point in self.points)


@dataclass(frozen=True)
class Excluded:
    """A launch that is in no curve."""

    run: str  # The name of its folder, or its title if it never started.
    status: str  # How it ended, or "unreadable" or "superseded".
    reason: str | None


@dataclass(frozen=True)
class Fastest:
    """The fastest at one count among variants: curves that train the same thing on the same kind of device."""

    gpus: int
    device: str | None
    label: str  # The fastest curve's.
    runner_up: str  # The label of the second fastest.
    ratio: float  # The fastest's rate over the runner-up's.
    ratio_ci: Interval | None
    is_clear: bool | None  # Whether the lead is beyond the noise. None if there is no interval to tell by.


@dataclass(frozen=True, kw_only=True)
class WatchedJob:
    """One job that `scaling.watch` recorded. Its figures are None if it is in no curve."""

    name: str  # Of its folder.
    label: str | None
    gpus: int
    nodes: int
    device: str
    state: str  # "running", "stalled", "ended", "failed", "killed" or "unrecorded".
    reason: str | None  # Why it failed, or why its recording ended early.
    steps: int  # That every rank has taken.
    stall: Stall | None = None  # Where its ranks are or last were, if they have stopped stepping.
    samples_per_s: float | None = None  # After warm-up, and with its pauses.
    tokens_per_s: float | None = None
    step_s: float | None = None
    startup_s: float | None = None
    parts_s: dict[str, float] | None = None  # `step_s` split into the parts of a point's `lost`.
    phases_s: dict[str, float] | None = None
    slow_rank: int | None = None  # The rank that the others keep waiting for, if there is one.
    slow_host: str | None = None
    drift: float | None = None  # The share by which its last steps took longer than its first. 0 if it is not clear.
    pauses: list[PauseKind] = field(default_factory=list)
    creep: MemoryCreep | None = None


@dataclass(frozen=True)
class Summary:
    """All results of a study or a table, or of several side by side."""

    curves: list[Curve]
    excluded: list[Excluded] = field(default_factory=list)
    published: list[Curve] = field(default_factory=list)  # Other people's figures, which are drawn for comparison.
    fastest: list[Fastest] = field(default_factory=list)
    convergence: Convergence | None = None  # From the study's runs that trained to a target.
    jobs: list[WatchedJob] = field(default_factory=list)  # The oldest first.
    answer: Answer | None = None  # It is set last, from the rest and from the plan.
