"""The notes on what was trained: the batches, the script, the data and the numerics."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.phrases import either_of, joined
from scaling.analysis.remarks import Remark, Remedy
from scaling.record.spec import count_of


@dataclass(frozen=True)
class OtherBatch(Remark):
    gpus: int
    device: str | None
    held: float
    asked: int

    def text(self) -> str:
        return (
            f"a step on {count_of(self.gpus, self.device)} held {self.held:.4g} samples on average, not the "
            f"{self.asked} asked for; the rates count the real ones"
        )


@dataclass(frozen=True)
class BatchOnTrust(Remark):
    def text(self) -> str:
        return "the batch size was taken on trust: if the script divides it among ranks, the speedup is wrong"


@dataclass(frozen=True)
class WithoutDdp(Remark):
    counts: Sequence[int]

    def text(self) -> str:
        return f"the script did not use DistributedDataParallel at gpus={joined(self.counts, ',')}"


@dataclass(frozen=True)
class ScriptAccumulates(Remark):
    passes: int

    def text(self) -> str:
        return f"the script made {self.passes} backward passes to a step, each counted as a batch"


@dataclass(frozen=True)
class SeveralCalls(Remark):
    calls: int

    def text(self) -> str:
        return f"the script called its model {self.calls} times for a backward pass, which counts as one batch"


@dataclass(frozen=True)
class ScriptEvaluates(Remark):
    def text(self) -> str:
        return "the script evaluated its model during the timed steps, and the rates include that time"


@dataclass(frozen=True)
class CudnnTf32(Remark):
    def text(self) -> str:
        return "convolutions and recurrent layers ran in TF32, as they do in PyTorch unless it is switched off"


@dataclass(frozen=True)
class DataNote(Remark):
    """A note that was worded when the data was prepared, and stored with the launch."""

    note: str

    def text(self) -> str:
        return self.note


@dataclass(frozen=True)
class InPageCache(Remark):
    def text(self) -> str:
        return "the subset is small enough to sit in the page cache, so the disk was not measured"


@dataclass(frozen=True)
class DecodedBeforehand(Remark):
    def text(self) -> str:
        return "the audio was decoded beforehand, so the rates leave decoding out"


@dataclass(frozen=True)
class GradientsCompressed(Remark):
    compression: str

    def text(self) -> str:
        return f"gradients were compressed with {self.compression}, which changes the numerics"


@dataclass(frozen=True)
class GraphBreaks(Remark):
    graphs: int

    def text(self) -> str:
        return f"torch.compile made {self.graphs} graphs, and what lies between them ran uncompiled"


@dataclass(frozen=True)
class OtherDtype(Remark):
    layer: str
    dtype: str
    precision: str
    remedies: Sequence[Remedy]

    def text(self) -> str:
        text = f"{self.layer} ran in {self.dtype}, though precision={self.precision}"
        if self.dtype == "float16":
            text += ", with no loss scaling"
        if self.remedies:
            text += f": use {either_of(self.remedies)}"
        return text


@dataclass(frozen=True)
class OptimizerWaits(Remark):
    optimizer: str

    def text(self) -> str:
        return f"under fp16, {self.optimizer} waits for the GPU in each step, as any optimizer does that is not fused"


@dataclass(frozen=True)
class HostBound(Remark):
    remedies: Sequence[Remedy]

    def text(self) -> str:
        return (
            "a fast GPU waits for this model's loop over frames, which flatters the curve: try "
            f"{either_of(self.remedies)}"
        )
