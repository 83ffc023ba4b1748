"""Whether a model's tensors fit on a device. These classes are `fit --json`, field for field."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.labels import what_sets_apart
from scaling.analysis.remarks import Remark
from scaling.fit.memory import needed_bytes
from scaling.fit.notes import (
    Allowance,
    NodesAssumed,
    NoMemoryGiven,
    NothingFits,
    ReadsValues,
    ShapesVary,
    SizedOnCpu,
    SmallestFit,
)
from scaling.fit.way_to_fit import Resize, way_to_fit
from scaling.record.sizes import Size
from scaling.record.spec import Spec
from scaling.record.work import specified


@dataclass(frozen=True, kw_only=True)
class FitRow:
    """The memory of one rank, at one count and setting."""

    gpus: int
    nodes: int
    strategy: str
    label: str  # the strategy, with the other keys that the command varies
    parameters: int  # trainable
    total_parameters: int
    batch_size: int
    precision: str
    state_bytes: int
    activation_bytes: int
    peak_bytes: int  # of the tensors
    needed_bytes: int  # the peak, with the allowances
    fits: bool | None  # None if the device's memory was not given


@dataclass(frozen=True, kw_only=True)
class Fit:
    """The rows of a model, and the verdict on which of them fit."""

    model: str
    parameters: int  # trainable, of the first setting
    total_parameters: int
    device: str
    memory_bytes: int | None
    rows: list[FitRow]
    smallest: FitRow | None  # the first row with the fewest GPUs that fits
    message: Remark
    notes: list[Remark]


def fit_of(sized: Sequence[tuple[Spec, Size]], memory: int | None, resize: Resize) -> Fit:
    """Return a row for each spec and its computed memory, and the verdict on which fit in `memory` bytes.

    If none fits, look for config changes with which the spec that needs least would. `resize` computes the memory of a
    spec under such changes.
    """
    first, first_size = sized[0]
    rows = _rows(sized, memory)
    rows_by_count = sorted(rows, key=lambda row: row.gpus)
    fitting = [row for row in rows_by_count if row.fits]
    smallest = fitting[0] if fitting else None
    message: Remark
    if not memory:
        message = NoMemoryGiven()
    elif smallest:
        labels = [row.label for row in fitting if row.gpus == smallest.gpus]
        message = SmallestFit(memory, smallest.gpus, first.device, labels)
    else:
        least = min(rows, key=lambda row: row.needed_bytes)
        least_spec, least_size = sized[rows.index(least)]
        way = way_to_fit(least_spec, least_size, memory, resize)
        message = NothingFits(memory, least.needed_bytes, least.gpus, first.device, least.label, way)
    return Fit(
        model=first.model.name,
        parameters=first_size.parameters,
        total_parameters=first_size.total_parameters,
        device=first.device,
        memory_bytes=memory,
        rows=rows_by_count,
        smallest=smallest,
        message=message,
        notes=list(_notes(sized)),
    )


def _notes(sized: Sequence[tuple[Spec, Size]]) -> Iterator[Remark]:
    """Yield the notes on what the sizes allow for, and on what they leave out."""
    first, _ = sized[0]
    yield Allowance(first.device)
    if first.device == "cuda":
        yield SizedOnCpu(recurrent=any(size.recurrent for _, size in sized))
    if any(size.shapes_vary for _, size in sized):
        yield ShapesVary()
    if any(size.reads_values for _, size in sized):
        yield ReadsValues()
    for spec, _ in sized:
        if spec.training.traits.shards_within_nodes and spec.place.nodes > 1:
            yield NodesAssumed(spec.training.strategy, per_node=spec.layout[0])
            break  # One such note is enough.


def _rows(sized: Sequence[tuple[Spec, Size]], memory: int | None) -> list[FitRow]:
    """Return a row for each spec, in order. Its label has the strategy, and other keys in which the specs differ."""
    # The strategy is blanked here, since every label starts with it anyway.
    settings = [specified(spec) | {"strategy": None} for spec, _ in sized]
    rows = []
    for (spec, size), setting in zip(sized, settings, strict=True):
        label = spec.training.strategy
        other_keys = what_sets_apart(setting, settings)
        if other_keys:
            label += f", {other_keys}"
        rows.append(_row(spec, size, label, memory))
    return rows


def _row(spec: Spec, size: Size, label: str, memory: int | None) -> FitRow:
    """Return the row of one spec, which says whether it fits if the device's `memory` in bytes is given."""
    needed = needed_bytes(size.peak_bytes, spec.device, spec.gpus)
    return FitRow(
        gpus=spec.gpus,
        nodes=spec.place.nodes,
        strategy=spec.training.strategy,
        label=label,
        parameters=size.parameters,
        total_parameters=size.total_parameters,
        batch_size=spec.training.micro_batch,
        precision=size.precision,
        state_bytes=size.state_bytes,
        activation_bytes=size.activation_bytes,
        peak_bytes=size.peak_bytes,
        needed_bytes=needed,
        fits=needed <= memory if memory else None,
    )
