"""The notes on a script whose ranks divide its model, or average their weights only now and then."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Point
from scaling.analysis.remarks import Remark
from scaling.record.store import Run


@dataclass(frozen=True)
class FixedLayout(Remark):
    layout: str
    ranks_per_replica: int

    def text(self) -> str:
        if self.ranks_per_replica == 1:
            return f"the layout is {self.layout}, and each rank has samples of its own"
        return f"the layout is {self.layout}: each {self.ranks_per_replica} ranks share their samples, which count once"


@dataclass(frozen=True)
class LayoutByCount(Remark):
    layouts: Sequence[tuple[int, str | None]]

    def text(self) -> str:
        layouts = "; ".join(f"{layout or 'undivided'} on {gpus}" for gpus, layout in self.layouts)
        return f"the layout follows the count ({layouts}), and each sample counts once"


@dataclass(frozen=True)
class PipelinesBatch(Remark):
    samples: int
    micro_batches: int

    def text(self) -> str:
        return f"the pipeline takes a batch of {self.samples} samples, in {self.micro_batches} micro-batch(es)"


@dataclass(frozen=True)
class AveragesWeights(Remark):
    steps: int

    def text(self) -> str:
        return f"the replicas average their weights only every {self.steps:,} steps, and the rates include that time"


@dataclass(frozen=True)
class TokensUnknown(Remark):
    key: str

    def text(self) -> str:
        return f"it is not known whether a rank's input is a whole sample, so tokens need {self.key}"


@dataclass(frozen=True)
class ParametersUnknown(Remark):
    def text(self) -> str:
        return "the script splits its weights by itself, so the size of the whole model is not known"


@dataclass(frozen=True)
class OperationsUnknown(Remark):
    def text(self) -> str:
        return "it is not known which operations the ranks of a replica repeat, so an MFU needs model.flops_per_sample"


def layout_notes(points: Sequence[Point], largest: Run, parameters: int | None, tokens_key: str) -> Iterator[Remark]:
    """Yield the notes on a curve's layouts. `largest` is a launch at its largest count."""
    rank = largest.result.first_stage
    script = rank.workload.script
    if script is None:
        return
    layout = script.layout
    if len({point.layout for point in points}) > 1:
        yield LayoutByCount([(point.gpus, point.layout) for point in points])
    elif layout.label:
        yield FixedLayout(layout.label, layout.ranks_per_replica)
    if layout.micro_batches:
        yield PipelinesBatch(script.micro_batch, layout.micro_batches)
    if script.averages_every:
        yield AveragesWeights(script.averages_every)
    if "tokens" in rank.window.work and not layout.sequence_parts and not points[-1].tokens_per_s:
        yield TokensUnknown(tokens_key)
    if not layout.knows_parameters and not parameters:
        yield ParametersUnknown()
    if "flops" in rank.window.work and not layout.shares_operations and "flops" not in points[-1].work_per_s:
        yield OperationsUnknown()
