"""The verdict on what fits in memory, and the notes on how that was worked out."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.phrases import joined
from scaling.analysis.remarks import Remark
from scaling.analysis.units import size
from scaling.fit.way_to_fit import CONTEXT_BYTES, FRAGMENTATION, NCCL_BYTES, WayToFit
from scaling.record.keys import as_typed_value
from scaling.record.spec import count_of


@dataclass(frozen=True)
class SmallestFit(Remark):
    memory_bytes: int
    gpus: int
    device: str | None
    labels: Sequence[str]

    def text(self) -> str:
        return (
            f"The smallest count that fits in {_memory(self.memory_bytes)} is {count_of(self.gpus, self.device)}, with "
            f"{joined(self.labels, ' or ')}."
        )


@dataclass(frozen=True)
class NothingFits(Remark):
    """No row fits. The bytes, the count and the label are those of the row that needs least."""

    memory_bytes: int
    needed_bytes: int
    gpus: int
    device: str | None
    label: str
    way: WayToFit | None

    def text(self) -> str:
        text = (
            f"Nothing fits in {_memory(self.memory_bytes)}. The least is {size(self.needed_bytes)}, on "
            f"{count_of(self.gpus, self.device)} with {self.label}."
        )
        if self.way and self.way.keys:
            overrides = " ".join(f"{key}={as_typed_value(value)}" for key, value in self.way.keys.items())
            text += f" With {overrides} it fits, in {size(self.way.needed_bytes)}."
        return text


@dataclass(frozen=True)
class NoMemoryGiven(Remark):
    def text(self) -> str:
        return "Give one device's memory, as with --memory 80GB, to see what fits."


@dataclass(frozen=True)
class Allowance(Remark):
    device: str

    def text(self) -> str:
        text = f"what is needed is the peak and {FRAGMENTATION:.0%} more for fragmentation"
        if self.device == "cuda":
            text += (
                f", with {size(CONTEXT_BYTES)} for the CUDA context and {size(NCCL_BYTES)} for NCCL on two GPUs or more"
            )
        return text


@dataclass(frozen=True)
class SizedOnCpu(Remark):
    recurrent: bool

    def text(self) -> str:
        text = "these sizes are computed without a GPU, and leave out the workspaces of its kernels"
        if self.recurrent:
            text += ". What cuDNN keeps for a recurrent layer is an estimate"
        return text


@dataclass(frozen=True)
class ShapesVary(Remark):
    def text(self) -> str:
        return "the shapes depend on the data: the largest of the first batches was sized, and a larger one needs more"


@dataclass(frozen=True)
class ReadsValues(Remark):
    def text(self) -> str:
        return "the model reads values from its tensors, and may take another path on real ones"


@dataclass(frozen=True)
class NodesAssumed(Remark):
    per_node: int

    def text(self) -> str:
        return f"hsdp was sized for nodes of {self.per_node}: give another size with cluster.gpus_per_node"


def _memory(memory_bytes: int) -> str:
    """Return a device's memory in binary and in decimal units, as in "80 GiB (85.9 GB)"."""
    return f"{memory_bytes / 2**30:.4g} GiB ({size(memory_bytes)})"
