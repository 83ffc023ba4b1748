"""Whether a model's tensors fit on a device. These classes are `fit --json`, field for field."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.labels import what_sets_apart
from scaling.analysis.remarks import Remark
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
from scaling.fit.way_to_fit import Resize, needed_bytes, way_to_fit
from scaling.record.sizes import Size
from scaling.record.spec import Spec
from scaling.record.work import specified


@dataclass(frozen=True, kw_only=True)
class FitRow:
    gpus: int
    nodes: int
    strategy: str
    label: str  # with the other keys that the command varies
    parameters: int  # trainable
    total_parameters: int
    batch_size: int
    precision: str
    state_bytes: int
    activation_bytes: int
    peak_bytes: int  # of the tensors
    needed_bytes: int  # with the allowance
    fits: bool | None


@dataclass(frozen=True, kw_only=True)
class Fit:
    model: str
    parameters: int  # trainable, of the first setting
    total_parameters: int
    device: str
    memory_bytes: int | None
    rows: list[FitRow]
    smallest: FitRow | None  # that fits
    message: Remark
    notes: list[Remark]


def fit_of(sized: Sequence[tuple[Spec, Size]], memory: int | None, resize: Resize) -> Fit:
    """Return a row for each spec, and the verdict. If none fits, `resize` sizes the changes that might."""
    first, first_size = sized[0]
    works = [specified(spec) | {"strategy": None} for spec, _ in sized]
    rows = [_row(*pair, what_sets_apart(work, works), memory) for pair, work in zip(sized, works, strict=True)]
    least = min(rows, key=lambda row: row.needed_bytes)
    least_spec, least_size = sized[rows.index(least)]
    rows.sort(key=lambda row: row.gpus)
    smallest = next((row for row in rows if row.fits), None)
    message: Remark
    if not memory:
        message = NoMemoryGiven()
    elif smallest:
        labels = [row.label for row in rows if row.fits and row.gpus == smallest.gpus]
        message = SmallestFit(memory, smallest.gpus, first.device, labels)
    else:
        way = way_to_fit(least_spec, least_size, memory, resize)
        message = NothingFits(memory, least.needed_bytes, least.gpus, first.device, least.label, way)
    return Fit(
        model=first.model.name,
        parameters=first_size.parameters,
        total_parameters=first_size.total_parameters,
        device=first.device,
        memory_bytes=memory,
        rows=rows,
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
        if spec.training.strategy == "hsdp" and spec.place.nodes > 1:
            yield NodesAssumed(per_node=spec.layout[0])
            break


def _row(spec: Spec, size: Size, apart: str, memory: int | None) -> FitRow:
    needed = needed_bytes(size.peak_bytes, spec.device, spec.gpus)
    return FitRow(
        gpus=spec.gpus,
        nodes=spec.place.nodes,
        strategy=spec.training.strategy,
        label=", ".join(filter(None, [spec.training.strategy, apart])),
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
