"""What the sizing process is asked, and its answer."""

from dataclasses import dataclass

from scaling.record.spec import Spec


@dataclass(frozen=True)
class SizingRequest:
    specs: list[Spec]


@dataclass(frozen=True)
class Size:
    """The memory that one spec needs, on the rank that holds the most."""

    parameters: int  # trainable
    total_parameters: int
    precision: str
    state_bytes: int
    activation_bytes: int
    peak_bytes: int
    shapes_vary: bool  # between its first batches
    reads_values: bool  # of its tensors, for which made-up ones stood in
    recurrent: bool


@dataclass(frozen=True)
class Sizes:
    """The sizing process's answer: a size for each spec of the request, or the problem that stopped it."""

    sizes: list[Size]
    problem: str | None = None
