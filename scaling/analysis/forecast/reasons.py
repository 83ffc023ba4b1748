"""The reasons why a count has no prediction."""

from dataclasses import dataclass

from scaling.analysis.remarks import Remark
from scaling.record.spec import count_of


@dataclass(frozen=True)
class NoInnerLink(Remark):
    def text(self) -> str:
        return (
            "This strategy gathers weights within each node, and that link is not known. Measure two GPUs of a node, "
            "or give --local-bandwidth."
        )


@dataclass(frozen=True)
class SameBatches(Remark):
    def text(self) -> str:
        return "Its ranks train on the same batches. Mend that, and measure it again."


@dataclass(frozen=True)
class BelowBaseline(Remark):
    baseline_gpus: int
    device: str | None

    def text(self) -> str:
        return f"It is below the baseline, {count_of(self.baseline_gpus, self.device)}. Measure it."


@dataclass(frozen=True)
class IndivisibleBatch(Remark):
    global_batch: int
    gpus: int

    def text(self) -> str:
        return f"global_batch_size={self.global_batch} cannot be shared equally among {self.gpus} ranks."


@dataclass(frozen=True)
class NoWholeReplicas(Remark):
    gpus: int
    ranks_per_replica: int

    def text(self) -> str:
        return f"{self.gpus} ranks make no whole replicas of {self.ranks_per_replica}."


@dataclass(frozen=True)
class OtherLayout(Remark):
    def text(self) -> str:
        return "The script's layout follows the count, and one layout says nothing of another. Measure it."


@dataclass(frozen=True)
class NeedsNodes(Remark):
    nodes: int | None
    per_node: int | None
    has_step_model: bool

    def text(self) -> str:
        text = f"It needs {self.nodes} nodes of {self.per_node}, and nothing was measured between nodes."
        if self.has_step_model:
            return f"{text} State the bandwidth with --bandwidth, or give --link an nccl-tests log or a study."
        return f"{text} Measure a count on two nodes."


@dataclass(frozen=True)
class TooFewCores(Remark):
    max_ranks: int

    def text(self) -> str:
        return (
            f"The launches had no cores for more than {count_of(self.max_ranks, 'cpu')}. For a larger machine or for "
            "several, give the ranks of one with --gpus-per-node."
        )


@dataclass(frozen=True)
class NoBandwidth(Remark):
    across_nodes: bool

    def text(self) -> str:
        where = "between nodes" if self.across_nodes else "within a node"
        flag = "--bandwidth" if self.across_nodes else "--local-bandwidth"
        return (
            f"No bandwidth was measured {where}. State the bandwidth with {flag}, or give --link an nccl-tests log or "
            "a study."
        )


@dataclass(frozen=True)
class NoLaw(Remark):
    def text(self) -> str:
        return "One count gives no law. Measure a second."
