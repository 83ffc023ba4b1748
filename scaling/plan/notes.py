"""The note on how `plan` read its inputs."""

from dataclasses import dataclass

from scaling.analysis.curves.summary import AllReduce
from scaling.analysis.phrases import counted
from scaling.analysis.remarks import Remark
from scaling.analysis.units import size


@dataclass(frozen=True)
class LoggedLink(Remark):
    """What was read from an nccl-tests log."""

    name: str
    ranks: int
    nodes: int
    sent: AllReduce  # At the size of the model's largest message.
    largest: AllReduce  # At the largest size in the log.

    def text(self) -> str:
        return (
            f"{self.name} has an all-reduce on {self.ranks} GPUs in {counted(self.nodes, 'node')}, with a bus "
            f"bandwidth of {size(self.largest.bus_bytes_per_s)}/s at {size(self.largest.bytes)}, and "
            f"{size(self.sent.bus_bytes_per_s)}/s at the {size(self.sent.bytes)} of this model's largest message"
        )
