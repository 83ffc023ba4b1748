"""The verdict on what fits in memory, and the notes on how that was worked out."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.phrases import joined
from scaling.analysis.remarks import Remark
from scaling.analysis.units import size
from scaling.fit.memory import CONTEXT_BYTES, FRAGMENTATION, GIB, NCCL_BYTES
from scaling.fit.way_to_fit import WayToFit
from scaling.record.keys import as_typed_value
from scaling.record.sizes import DataDependence, DataSeen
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
            f"The smallest of these counts that fits in {_both_units(self.memory_bytes)} is "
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
    """The model's batches have different shapes."""

    data: DataSeen

    def text(self) -> str:
        seen = f"{self.data.count:,} {self.data.unit}"
        if self.data.is_complete:
            return f"the shapes depend on the data: the largest batch from all {seen} was sized, as an upper bound"
        return f"the shapes depend on the data: the largest batch from {seen} was sized, and a later one may need more"


@dataclass(frozen=True)
class FewBatchesSeen(Remark):
    """The batches had one shape, but were too few to show that all have it."""

    data: DataSeen

    def text(self) -> str:
        return f"only {self.data.count:,} {self.data.unit} were seen, all of one shape: a longer one would need more"


@dataclass(frozen=True)
class WorstCaseTaken(Remark):
    """What depends on values or on chance was taken at its largest."""

    dependence: DataDependence

    def text(self) -> str:
        choices = []
        if self.dependence.bounded_selections:
            choices.append("each mask selects everything")
        if self.dependence.random_paths:
            choices.append("no layer is dropped at random")
        return f"shapes that depend on values or on chance have an upper bound: {joined(choices, ' and ')}"


@dataclass(frozen=True)
class SelectionsAsSeen(Remark):
    """The model failed when its masks selected everything."""

    def text(self) -> str:
        return "the model's masks select what they do in the batch that was sized, and another batch may need more"


@dataclass(frozen=True)
class ScriptSized(Remark):
    """What of a script was sized, and on which device it believed itself."""

    device: str

    def text(self) -> str:
        text = "the script's start and its training steps were sized, but no later evaluation or checkpoint"
        if self.device == "cuda":
            text += ". It was shown a GPU of the A100's generation"
        return text


@dataclass(frozen=True)
class SizedUncompiled(Remark):
    """The script compiles its model."""

    def text(self) -> str:
        return "the model was sized without torch.compile, with which it mostly needs less"


@dataclass(frozen=True)
class BatchLimited(Remark):
    """Under `batch_size=max`, something other than memory kept the batch from growing."""

    batch_size: int
    reason: str

    def text(self) -> str:
        return f"batch_size=max ends at {self.batch_size:,} with memory to spare, since {self.reason}"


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
