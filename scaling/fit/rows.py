"""Whether a model's tensors fit on a device. These classes are `fit --json`, field for field."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.labels import what_sets_apart
from scaling.analysis.remarks import Remark
from scaling.fit.largest_batch import samples_given
from scaling.fit.memory import needed_bytes
from scaling.fit.notes import (
    Allowance,
    FewBatchesSeen,
    NodesAssumed,
    NoMemoryGiven,
    NothingFits,
    ReadsValues,
    ScriptSized,
    SelectionsAsSeen,
    ShapesVary,
    SizedOnCpu,
    SizedUncompiled,
    SmallestFit,
    WorstCaseTaken,
)
from scaling.fit.way_to_fit import Resize, way_to_fit
from scaling.record.sizes import Size
from scaling.record.spec import Spec
from scaling.record.work import specified

NO_STRATEGY = "no strategy"  # of a script that shows none, as on one GPU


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
    upper_bound: bool = False  # The memory depends on the data, and this is the most that it can be.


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


def fit_of(
    sized: Sequence[tuple[Spec, Size]], memory: int | None, resize: Resize, limits: Sequence[Remark] = ()
) -> Fit:
    """Return a row for each spec and its computed memory, and the verdict on which fit in `memory` bytes.

    If none fits, look for config changes with which the spec that needs least would. `resize` computes the memory of a
    spec under such changes. `limits` are the notes from a search for the largest batch.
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
        notes=[*_notes(sized), *limits],
    )


def _notes(sized: Sequence[tuple[Spec, Size]]) -> Iterator[Remark]:
    """Yield the notes on what the sizes allow for, and on what they leave out."""
    first, _ = sized[0]
    yield Allowance(first.device)
    if first.device == "cuda":
        yield SizedOnCpu(recurrent=any(size.recurrent for _, size in sized))
    if any(spec.model.kind.runs_as_command for spec, _ in sized):
        yield ScriptSized(first.device)
    if any(size.is_compiled for _, size in sized):
        yield SizedUncompiled()
    notes_on_data = [note for _, size in sized for note in _notes_on_data(size)]
    # Rows differ in how many samples were seen, and one note of a kind is enough. Any that limits a bound is kept.
    notes_on_data.sort(key=lambda note: isinstance(note, ShapesVary) and not note.data.is_complete)
    yield from {type(note): note for note in notes_on_data}.values()
    for spec, _ in sized:
        if spec.training.traits.shards_within_nodes and spec.place.nodes > 1:
            yield NodesAssumed(spec.training.strategy, per_node=spec.layout[0])
            break  # One such note is enough.


def _notes_on_data(size: Size) -> Iterator[Remark]:
    """Yield the notes on how a size depends on the data."""
    dependence = size.dependence
    if size.data.vary:
        yield ShapesVary(size.data)
    elif not size.data.covers_all_batches:
        yield FewBatchesSeen(size.data)
    if dependence.bounded_selections or dependence.random_paths:
        yield WorstCaseTaken(dependence)
    if dependence.unbounded_selections:
        yield SelectionsAsSeen()
    if dependence.reads_values:
        yield ReadsValues()


def _strategy_of(spec: Spec, size: Size) -> str:
    """Return the strategy that a factory was given, or that a script showed."""
    if spec.model.kind.heeds_training_keys:
        return spec.training.strategy
    return size.strategy or NO_STRATEGY


def _rows(sized: Sequence[tuple[Spec, Size]], memory: int | None) -> list[FitRow]:
    """Return a row for each spec, in order. Its label has the strategy, and other keys in which the specs differ."""
    # The strategy is blanked here, since every label starts with it anyway.
    settings = [specified(spec) | {"strategy": None} for spec, _ in sized]
    for (spec, _), setting in zip(sized, settings, strict=True):
        if spec.requested.largest_batch:  # It was found, and sets no row apart.
            setting["batch_size"] = None
    rows = []
    for (spec, size), setting in zip(sized, settings, strict=True):
        label = _strategy_of(spec, size)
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
        strategy=_strategy_of(spec, size),
        label=label,
        parameters=size.parameters,
        total_parameters=size.total_parameters,
        batch_size=samples_given(spec, size) if spec.model.kind.runs_as_command else spec.training.micro_batch,
        precision=size.precision,
        state_bytes=size.state_bytes,
        activation_bytes=size.activation_bytes,
        peak_bytes=size.peak_bytes,
        needed_bytes=needed,
        fits=needed <= memory if memory else None,
        upper_bound=size.is_upper_bound,
    )
