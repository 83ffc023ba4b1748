"""What a study's training runs come to. These classes are `converge --json`, field for field."""

from dataclasses import dataclass, field

from scaling.analysis.remarks import Remark


@dataclass(frozen=True, kw_only=True)
class LearningRun:
    """One training run, at one global batch size, seed and learning rate."""

    global_batch_size: int
    steps_to_target: float | None
    samples_to_target: float | None
    ending: str  # as an attempt's, or the status of a launch that failed
    seed: int
    lr: float | None = None
    lr_factor: float | None = None
    steps: float | None = None  # that it took
    samples: float | None = None  # in those steps
    reason: str | None = None  # why its launch failed
    run: str
    at_steps: list[int] = field(default_factory=list)
    values: dict[str, list[float]] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class BatchWork:
    """The work that one global batch size needs to reach the target."""

    global_batch_size: int
    runs: int
    reached: bool  # by most of them. If not, `work` is a lower bound
    work: float
    work_interval: tuple[float, float] | None
    lr: str | None  # the best of those that were tried


@dataclass(frozen=True, kw_only=True)
class Convergence:
    """The training runs of a study or a table, their work by batch size, and the critical batch size."""

    source: str
    model: str | None = None
    device: str | None = None
    metric: str | None = None
    target: float | None = None
    mode: str = "min"  # "max" if the metric had to rise to the target
    unit: str  # of the work: "samples" or "epochs"
    critical_batch: float | None
    critical_batch_interval: tuple[float, float] | None
    message: Remark
    batches: list[BatchWork]
    runs: list[LearningRun] = field(default_factory=list)  # at each batch size's best learning rate
    other_runs: list[LearningRun] = field(default_factory=list)  # at the other rates
    notes: list[Remark]
