"""The verdict on what fits in memory, and the notes on how that was worked out."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.phrases import joined
from scaling.analysis.remarks import Remark
from scaling.analysis.units import size
from scaling.fit.memory import CONTEXT_BYTES, FRAGMENTATION, GIB, NCCL_BYTES
from scaling.fit.way_to_fit import WayToFit
from scaling.record.keys import as_typed_value
from scaling.record.spec import count_of


@dataclass(frozen=True)
class SmallestFit(Remark):
    """The fewest GPUs on which a row fits, with the labels of the rows that fit there."""

    memory_bytes: int
    gpus: int
    device: str | None
    labels: Sequence[str]

    def text(self) -> str:
        return (
            f"The smallest count that fits in {_both_units(self.memory_bytes)} is "
            f"{count_of(self.gpus, self.device)}, with {joined(self.labels, ' or ')}."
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
            f"Nothing fits in {_both_units(self.memory_bytes)}. The least is {size(self.needed_bytes)}, on "
            f"{count_of(self.gpus, self.device)} with {self.label}."
        )
        if self.way and self.way.keys:
            overrides = " ".join(f"{key}={as_typed_value(value)}" for key, value in self.way.keys.items())
            text += f" With {overrides} it fits, in {size(self.way.needed_bytes)}."
        return text


@dataclass(frozen=True)
class NoMemoryGiven(Remark):
    """There is no verdict, since --memory was not given."""

    def text(self) -> str:
        return "Give one device's memory, as with --memory 80GB, to see what fits."


@dataclass(frozen=True)
class Allowance(Remark):
    """What is added to the tensors' peak to give the memory that is needed."""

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
    """The sizes are for a GPU, and were computed without one."""

    recurrent: bool

    def text(self) -> str:
        text = "these sizes are computed without a GPU, and leave out the workspaces of its kernels"
        if self.recurrent:
            text += ". What cuDNN keeps for a recurrent layer is an estimate"
        return text


@dataclass(frozen=True)
class ShapesVary(Remark):
    """The model's first batches had different shapes."""

    def text(self) -> str:
        return "the shapes depend on the data: the largest of the first batches was sized, and a larger one needs more"


@dataclass(frozen=True)
class ReadsValues(Remark):
    """The model read values from its fake tensors, and was given made-up ones."""

    def text(self) -> str:
        return "the model reads values from its tensors, and may take another path on real ones"


@dataclass(frozen=True)
class NodesAssumed(Remark):
    """The size under a strategy that shards within nodes depends on the GPUs in a node."""

    strategy: str
    per_node: int

    def text(self) -> str:
        return f"{self.strategy} was sized for nodes of {self.per_node}: give another size with cluster.gpus_per_node"


def _both_units(memory_bytes: int) -> str:
    """Return a device's memory in binary and in decimal units, as in "80 GiB (85.9 GB)"."""
    return f"{memory_bytes / GIB:.4g} GiB ({size(memory_bytes)})"
