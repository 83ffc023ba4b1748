"""What the sizing process is asked, and its answer."""

from dataclasses import dataclass

from scaling.record.spec import Spec

MAX_ACCUMULATION = 2  # A second batch runs beside the first one's gradients, and further ones add no memory.
MIN_ALIKE = 100  # So many samples or batches of one shape are taken to show that all have it.
NO_DEEPSPEED = (
    "A script that uses DeepSpeed cannot be sized, since DeepSpeed needs a real GPU to set up. Measure its memory with "
    "python -m scaling.run."
)


@dataclass(frozen=True)
class SizingRequest:
    specs: list[Spec]
    device_bytes: int | None = None  # that a script is told its GPU has
    host_bytes: int | None = None  # the most that a script may take of this machine, if not the default


@dataclass(frozen=True)
class DataSeen:
    """How much of a model's data was looked at to find its largest batch."""

    count: int
    unit: str  # "samples" or "batches"
    vary: bool  # in their shapes
    is_complete: bool  # No batch can be larger than the one that was sized.

    @property
    def covers_all_batches(self) -> bool:
        """Return whether a larger batch than the one that was sized is not to be expected."""
        return self.is_complete or (not self.vary and self.count >= MIN_ALIKE)


@dataclass(frozen=True)
class DataDependence:
    """The ways in which a model's step depends on its data's values, or on chance."""

    bounded_selections: bool = False  # Masks and the like were taken to select everything.
    unbounded_selections: bool = False  # The model failed on that, so they select what they do in the sized batch.
    random_paths: bool = False  # as in LayerDrop. Both were sized.
    reads_values: bool = False  # of its tensors, for which made-up ones stood in


@dataclass(frozen=True)
class Size:
    """The memory that one spec needs, on the rank that holds the most."""

    parameters: int  # trainable
    total_parameters: int
    precision: str
    state_bytes: int
    activation_bytes: int
    peak_bytes: int
    data: DataSeen
    dependence: DataDependence = DataDependence()
    recurrent: bool = False
    batch_size: int | None = None  # the samples that the model was given, if they could be counted
    strategy: str | None = None  # that a script showed
    is_compiled: bool = False  # A script asked for that, and was sized without.

    @property
    def is_upper_bound(self) -> bool:
        """Return whether the memory depends on the data, and all that it depends on was taken at its largest."""
        dependence = self.dependence
        depends_on_data = self.data.vary or dependence.bounded_selections or dependence.random_paths
        is_open_ended = dependence.unbounded_selections or dependence.reads_values or not self.data.covers_all_batches
        return depends_on_data and not is_open_ended


@dataclass(frozen=True)
class Sizes:
    """The sizing process's answer: a size for each spec of the request, or the problem that stopped it."""

    sizes: list[Size]
    problem: str | None = None
    is_explained_by_log: bool = False  # as when a script prints what is wrong with its arguments, and exits
