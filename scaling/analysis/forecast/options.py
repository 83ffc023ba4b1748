"""What the user needs, and what one count offers. These classes are part of `plan --json`."""

from dataclasses import dataclass

from scaling.analysis.curves.summary import Interval

MEASURED = ("measured", "table")  # The bases that are not predictions.


@dataclass(frozen=True)
class Pause:
    """A pause that the user states, such as a checkpoint, with its period in steps or in seconds of training."""

    pause_s: float
    every_steps: int | None = None
    every_s: float | None = None


@dataclass(frozen=True, kw_only=True)
class Needs:
    """The work that the user wants done, in at most one unit, and the limits that it must keep."""

    samples: float | None = None
    audio_hours: float | None = None
    epochs: float | None = None
    tokens: float | None = None
    startup_s: float | None = None  # of one run
    pauses: list[Pause] | None = None  # beyond those that were measured. Empty says that there are none
    runs: int | None = None  # of that work
    margin: float | None = None  # on top of them all
    only_gpus: list[int] | None = None  # the counts to choose from, if not all
    min_efficiency: float | None = None
    deadline_s: float | None = None
    budget: float | None = None
    max_gpu_hours: float | None = None  # of all runs with their margin, as is the budget
    price: float | None = None  # of a GPU-hour
    at_batch: int | None = None  # under --convergence: the global batch at which the work is that much
    from_runs: bool = False  # the work is what those runs took, and not the user's figure

    @property
    def has_work(self) -> bool:
        return bool(self.samples or self.audio_hours or self.epochs or self.tokens)

    @property
    def is_request(self) -> bool:
        """Whether the plan is a request to a computing centre, which bills whole nodes."""
        return any(amount is not None for amount in (self.tokens, self.runs, self.margin))

    @property
    def times(self) -> float:
        """The factor from one run to all that is asked for: the number of runs, with the margin on top."""
        return (self.runs or 1) * (1 + (self.margin or 0.0))


@dataclass(frozen=True, kw_only=True)
class Option:
    """What the work takes on one variant at one count."""

    gpus: int | None
    label: str | None = None
    nodes: int | None = None
    basis: str | None = None
    efficiency: float | None = None
    efficiency_interval: Interval | None = None
    wall_s: float | None = None
    wall_interval_s: Interval | None = None
    overhead_s: float | None = None  # of wall_s: the start-up and the stated pauses
    work_factor: float | None = None  # under --convergence: its work, over that which the needs state
    leaves_out: tuple[str, ...] = ()  # what is unknown, and makes the time and the cost lower bounds
    gpu_hours: float | None = None  # of one run, as are the cost and the energy
    node_hours: float | None = None  # of all runs, with the margin
    cost: float | None = None
    energy_kwh: float | None = None  # of the GPUs alone, and only at a count that measured it
    misses: tuple[str, ...] = ()  # the limits that it breaks
    at_risk: tuple[str, ...] = ()  # those that it breaks at the slow end of its interval
