"""Whether a model's tensors fit on a device. These classes are `fit --json`, field for field."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.labels import what_sets_apart
from scaling.analysis.findings.codes import Remark, on_device
from scaling.analysis.fit_notes import FitNote
from scaling.fit.search import CONTEXT_BYTES, FRAGMENTATION, NCCL_BYTES, Resize, needed_bytes, way_to_fit
from scaling.record.keys import show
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
    if not memory:
        message = FitNote.NO_MEMORY()
    elif smallest:
        labels = [row.label for row in rows if row.fits and row.gpus == smallest.gpus]
        message = FitNote.SMALLEST_FIT(gpus=smallest.gpus, labels=labels, memory=_amount(memory))
    else:
        way = way_to_fit(least_spec, least_size, memory, resize)
        overrides = " ".join(f"{key}={show(value)}" for key, value in way.keys.items()) if way else None
        message = FitNote.NO_FIT(least=least, memory=_amount(memory), way=way, overrides=overrides)
    message, *notes = on_device([message, *_notes(sized)], first.device)
    return Fit(
        model=first.model.name,
        parameters=first_size.parameters,
        total_parameters=first_size.total_parameters,
        device=first.device,
        memory_bytes=memory,
        rows=rows,
        smallest=smallest,
        message=message,
        notes=notes,
    )


def _amount(memory: int) -> Remark:
    return FitNote.MEMORY(bytes=memory, gib=memory / 2**30)


def _notes(sized: Sequence[tuple[Spec, Size]]) -> Iterator[Remark]:
    if sized[0][0].device == "cuda":
        yield FitNote.ALLOWANCE(context=CONTEXT_BYTES, nccl=NCCL_BYTES, share=FRAGMENTATION)
        yield FitNote.SIZED_ON_CPU(recurrent=any(size.recurrent for _, size in sized))
    else:
        yield FitNote.ALLOWANCE(share=FRAGMENTATION)
    if any(size.shapes_vary for _, size in sized):
        yield FitNote.SHAPES_VARY()
    if any(size.reads_values for _, size in sized):
        yield FitNote.READS_VALUES()
    for spec, _ in sized:
        if spec.training.strategy == "hsdp" and spec.place.nodes > 1:
            yield FitNote.NODES_ASSUMED(per_node=spec.layout[0])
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
