"""What is known of a watched job beyond the result of its launch."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class PauseKind:
    """The pauses of a job that have one cause."""

    cause: str  # "checkpoint", "evaluation", "new epoch" or "input stall", several of those, or "unknown"
    count: int
    pause_s: float  # what one adds to a step, on average
    period: int | None  # in steps, if they are regular
    rank: int | None  # the one that the others wait for, if it is always the same


@dataclass(frozen=True, kw_only=True)
class RankPlace:
    """Where some ranks of a job that has stopped stepping are."""

    ranks: list[int]
    hosts: list[str]
    steps_done: int
    location: str | None  # the line of code
    is_behind: bool  # whether the others have got further
    is_silent: bool  # whether they have stopped reporting while the others go on, as a frozen process does


@dataclass(frozen=True, kw_only=True)
class Stall:
    """A job has taken no step for far longer than it ever did."""

    quiet_s: float
    places: list[RankPlace]  # those that are behind come first


@dataclass(frozen=True, kw_only=True)
class MemoryCreep:
    """The memory that a rank holds between steps keeps growing."""

    rank: int
    memory: str  # "GPU" or "host"
    bytes_per_step: float
    held_bytes: int  # at the last reading
    steps_left: int | None  # until a GPU is full at that rate


@dataclass(frozen=True, kw_only=True)
class JobFacts:
    """A job's state and history."""

    state: str  # "running", "stalled", "ended", "failed", "killed" or "unrecorded"
    reason: str | None  # for a job that failed, or whose recording ended early
    steps_done: int
    watch_id: str
    stall: Stall | None = None
    counted_steps: int = 0  # after warm-up. The launch's window has them all, or a sample that stands for them
    counted_s: float = 0.0
    pauses: list[PauseKind] = field(default_factory=list)  # the costliest first
    pause_rows: list[int] = field(default_factory=list)  # the indices of the window's steps that hold a pause
    creep: MemoryCreep | None = None
    batches_vary: bool = False

    @property
    def is_alive(self) -> bool:
        return self.state in ("running", "stalled")
