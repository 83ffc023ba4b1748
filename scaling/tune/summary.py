"""What a search comes to. These classes are `tune --json`, field for field."""

from dataclasses import dataclass, field

from scaling.analysis.curves.summary import Interval
from scaling.analysis.remarks import Finding, Remark


@dataclass(frozen=True, kw_only=True)
class TrialRow:
    phase: str  # "search" or "proof"
    overrides: list[str]
    status: str
    reason: str | None
    samples_per_s: float | None
    same_loss: bool | None  # as the setting that it was derived from, where it should be and can be told
    seconds: float
    run: str


@dataclass(frozen=True, kw_only=True)
class ChangeRow:
    override: str
    kind: str
    gain: float | None  # in the search, over the winner without it
    same_loss: bool | None


@dataclass(frozen=True, kw_only=True)
class Tuned:
    overrides: list[str] = field(default_factory=list)
    gain: float | None = None  # with a convergence study, in speed to the target
    gain_ci: Interval | None = None
    message: Remark
    gpus: int | None = None
    device: str | None = None
    command: str | None = None
    config_file: str | None = None
    changes: list[ChangeRow] = field(default_factory=list)
    shares_before: dict[str, float] | None = None  # of the step
    shares_after: dict[str, float] | None = None
    launches: int = 0  # with those that an interrupt or a failure wasted before the search was resumed
    search_gpu_hours: float | None = None
    saved_gpu_hours_per_1000: float | None = None
    break_even_gpu_hours: float | None = None  # of the original training
    findings: list[Finding] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)
    trials: list[TrialRow] = field(default_factory=list)
