"""Whether a model's tensors fit on a device. These classes are `fit --json`, field for field."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.labels import what_sets_apart
from scaling.analysis.findings.codes import Remark, on_device
from scaling.analysis.fit_notes import FitNote
from scaling.record.sizes import Size
from scaling.record.spec import Spec
from scaling.record.work import specified

CONTEXT_BYTES, NCCL_BYTES, FRAGMENTATION = 1_000_000_000, 1_500_000_000, 0.1


@dataclass(frozen=True, kw_only=True)
class FitRow:
    gpus: int
    nodes: int
    strategy: str
    label: str  # with the other keys that the command varies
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
    parameters: int
    device: str
    memory_bytes: int | None
    rows: list[FitRow]
    smallest: FitRow | None  # that fits
    message: Remark
    notes: list[Remark]


def fit_of(sized: Sequence[tuple[Spec, Size]], memory: int | None) -> Fit:
    works, first = [specified(spec) | {"strategy": None} for spec, _ in sized], sized[0][0]
    rows = [_row(*pair, what_sets_apart(work, works), memory) for pair, work in zip(sized, works, strict=True)]
    least, (least_spec, _) = min(zip(rows, sized, strict=True), key=lambda pair: pair[0].needed_bytes)
    rows.sort(key=lambda row: row.gpus)
    smallest = next((row for row in rows if row.fits), None)
    if smallest:
        labels = [row.label for row in rows if row.fits and row.gpus == smallest.gpus]
        message = FitNote.SMALLEST_FIT(gpus=smallest.gpus, labels=labels, memory=memory)
    else:
        message = FitNote.NO_FIT(least=least, memory=memory, ways=_ways_to_fit(least, least_spec, memory or 0))
    on_gpu = first.device == "cuda"
    notes = [FitNote.ALLOWANCE(context=CONTEXT_BYTES * on_gpu, nccl=NCCL_BYTES * on_gpu, share=FRAGMENTATION)]
    notes += [FitNote.SIZED_ON_CPU(recurrent=any(size.recurrent for _, size in sized))] * on_gpu
    notes += [FitNote.SHAPES_VARY()] * any(size.shapes_vary for _, size in sized)
    notes += [FitNote.READS_VALUES()] * any(size.reads_values for _, size in sized)
    notes += [FitNote.NODES_ASSUMED(per_node=spec.layout[0]) for spec, _ in sized if _spans_nodes(spec)][:1]
    message, *notes = on_device([message if memory else FitNote.NO_MEMORY(), *notes], first.device)
    return Fit(
        model=first.model.name,
        parameters=sized[0][1].parameters,
        device=first.device,
        memory_bytes=memory,
        rows=rows,
        smallest=smallest,
        message=message,
        notes=notes,
    )


def _ways_to_fit(row: FitRow, spec: Spec, memory: int) -> list[str]:
    """Return the changes that would take a large part off the row's peak. None of them is set already."""
    ways = []
    missing_bytes = row.needed_bytes - memory
    if row.strategy != "fsdp":
        ways.append("strategy=fsdp")
    elif row.state_bytes > min(missing_bytes, row.peak_bytes / 3):  # More ranks divide only the state.
        ways.append(f"gpus={2 * row.gpus}")
    if row.activation_bytes > row.peak_bytes / 3:
        if row.batch_size > 1:
            ways.append(f"batch_size={row.batch_size // 2}")
        if not spec.training.activation_checkpointing:
            ways.append("activation_checkpointing=true")
    return ways


def _spans_nodes(spec: Spec) -> bool:
    return spec.training.strategy == "hsdp" and spec.place.nodes > 1


def _row(spec: Spec, size: Size, apart: str, memory: int | None) -> FitRow:
    beside = CONTEXT_BYTES + NCCL_BYTES * (spec.gpus > 1) if spec.device == "cuda" else 0
    needed = round(size.peak_bytes * (1 + FRAGMENTATION)) + beside
    return FitRow(
        gpus=spec.gpus,
        nodes=spec.place.nodes,
        strategy=spec.training.strategy,
        label=", ".join(filter(None, [spec.training.strategy, apart])),
        batch_size=spec.training.micro_batch,
        precision=size.precision,
        state_bytes=size.state_bytes,
        activation_bytes=size.activation_bytes,
        peak_bytes=size.peak_bytes,
        needed_bytes=needed,
        fits=needed <= memory if memory else None,
    )
