"""The notes on what a prediction assumes, and the reasons why a count has none."""

from dataclasses import dataclass

from scaling.analysis.curves.summary import DataFacts
from scaling.analysis.remarks import Remark
from scaling.record.spec import count_of


@dataclass(frozen=True)
class FarBeyond(Remark):
    times: int

    def text(self) -> str:
        return f"counts past {self.times} times the largest one measured are little more than a guess"


@dataclass(frozen=True)
class NoNodeSize(Remark):
    assumed: int | None
    one_node: bool
    allows_second_node: bool

    def text(self) -> str:
        text = "the size of a node is not known"
        if self.assumed:
            text += f", so nodes of {self.assumed} were assumed"
        if self.one_node:
            text += ", so all ranks were taken to share one node"
        if self.allows_second_node:
            text += ", and the intervals allow for a second"
        return f"{text}: give it with --gpus-per-node"


@dataclass(frozen=True)
class ScalingGuessed(Remark):
    def text(self) -> str:
        return (
            "the table does not say whether each GPU keeps its batch or they divide one, so that was judged from its "
            "curve: give --scaling weak or --scaling strong"
        )


@dataclass(frozen=True)
class AllBatchSizesUsed(Remark):
    sizes: int

    def text(self) -> str:
        return f"the predictions draw on all {self.sizes} batch sizes of the table"


@dataclass(frozen=True)
class NoSelfTest(Remark):
    def text(self) -> str:
        return "there is no self-test, since none of the counts can be predicted from the smaller ones"


@dataclass(frozen=True)
class SeveralExchanges(Remark):
    exchanges: int

    def text(self) -> str:
        return f"the script exchanges its gradients {self.exchanges} times a step: under no_sync, once would do"


@dataclass(frozen=True)
class OtherRanksPerNode(Remark):
    measured: int | None
    planned: int | None

    def text(self) -> str:
        noun = "rank" if self.measured == 1 else "ranks"
        return (
            f"the link was measured with {self.measured} {noun} on each node, and the plan has {self.planned}. Each "
            "may have its own network card, so the intervals are wide: measure it on full nodes"
        )


@dataclass(frozen=True)
class NoStragglersSeen(Remark):
    def text(self) -> str:
        return "one count shows no stragglers, and nothing of ranks that compete for a node or for input"


@dataclass(frozen=True)
class BatchAssumed(Remark):
    def text(self) -> str:
        return "computing is taken to grow in proportion to the batch, and the batch to fit in memory"


@dataclass(frozen=True)
class CompressionAssumed(Remark):
    def text(self) -> str:
        return "the time spent on compressing is left as it was measured; compression changes the numerics"


@dataclass(frozen=True)
class BatchGrows(Remark):
    is_known: bool  # False for a table that does not say how it scales.

    def text(self) -> str:
        premise = "where the global batch grows with the count,"
        if self.is_known:
            premise = "the global batch grows with the count, and"
        return (
            f"{premise} this assumes that it needs no more epochs to reach the same accuracy: measure that with python "
            "-m scaling.converge, and give --convergence"
        )


@dataclass(frozen=True)
class EpochIsCorpus(Remark):
    data: DataFacts

    def text(self) -> str:
        data = self.data
        corpus_hours = (data.corpus_audio_s or 0.0) / 3600
        text = f"an epoch is the corpus's {data.corpus_clips:,} clips ({corpus_hours:,.2f} hours)"
        if data.utterances and data.audio_s and not data.is_whole_corpus:
            text += (
                f", at the hours of audio a second that were measured on {data.utterances:,} clips of "
                f"{data.min_duration_s:g} to {data.max_duration_s:g} s ({data.audio_s / 3600:,.2f} hours)"
            )
        return text


@dataclass(frozen=True)
class BestBaseline(Remark):
    def text(self) -> str:
        return (
            "speedup is over each variant's own baseline, but efficiency is against the fastest variant's, so that a "
            "slow baseline earns nothing"
        )


# The reasons why a count has no prediction.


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
