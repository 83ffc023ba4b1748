"""The notes on how `plan` read its inputs, and on what its predictions assume."""

from dataclasses import dataclass

from scaling.analysis.curves.summary import AllReduce, DataFacts
from scaling.analysis.phrases import counted
from scaling.analysis.remarks import Remark
from scaling.analysis.units import bit_rate, size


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


@dataclass(frozen=True)
class StatedConditions(Remark):
    """The predictions are for a network or a gradient compression that was stated, and not measured."""

    bytes_per_s: float | None
    local_bytes_per_s: float | None
    compression: str | None

    def text(self) -> str:
        conditions = []
        if self.bytes_per_s:
            conditions.append(f"a bus bandwidth of {bit_rate(self.bytes_per_s)}")
        if self.local_bytes_per_s:
            conditions.append(f"a bus bandwidth of {bit_rate(self.local_bytes_per_s)} within a node")
        if self.compression:
            conditions.append(f"the gradient compression “{self.compression}”")
        return f"the predictions assume {' and '.join(conditions)}"


@dataclass(frozen=True)
class FarBeyond(Remark):
    """A prediction is for more than `times` times the largest measured count."""

    times: int

    def text(self) -> str:
        return f"counts past {self.times} times the largest one measured are little more than a guess"


@dataclass(frozen=True)
class NoNodeSize(Remark):
    """The number of GPUs in a node is not known. The fields say what the predictions assumed instead."""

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
    """A table does not say whether it is of weak or of strong scaling, so that was guessed."""

    def text(self) -> str:
        return (
            "the table does not say whether each GPU keeps its batch or they divide one, so that was judged from its "
            "curve: give --scaling weak or --scaling strong"
        )


@dataclass(frozen=True)
class AllBatchSizesUsed(Remark):
    """The predictions use a table's curves at all of its batch sizes."""

    sizes: int

    def text(self) -> str:
        return f"the predictions draw on all {self.sizes} batch sizes of the table"


@dataclass(frozen=True)
class NoSelfTest(Remark):
    """The method could not be tested by predicting a measured count from the smaller ones."""

    def text(self) -> str:
        return "there is no self-test, since none of the counts can be predicted from the smaller ones"


@dataclass(frozen=True)
class SeveralExchanges(Remark):
    """The script sends its gradients more than once in a step."""

    exchanges: int

    def text(self) -> str:
        return f"the script exchanges its gradients {self.exchanges} times a step: under no_sync, once would do"


@dataclass(frozen=True)
class OtherRanksPerNode(Remark):
    """The network was measured with another number of ranks on each node than the plan has."""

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
    """Only one count was measured, which cannot show how ranks slow each other down."""

    def text(self) -> str:
        return "one count shows no stragglers, and nothing of ranks that compete for a node or for input"


@dataclass(frozen=True)
class BatchAssumed(Remark):
    """What a prediction for another batch size assumes."""

    def text(self) -> str:
        return "computing is taken to grow in proportion to the batch, and the batch to fit in memory"


@dataclass(frozen=True)
class CompressionAssumed(Remark):
    """What a prediction for another gradient compression assumes."""

    def text(self) -> str:
        return "the time spent on compressing is left as it was measured; compression changes the numerics"


@dataclass(frozen=True)
class BatchGrows(Remark):
    """The plan assumes that a larger global batch needs no more epochs."""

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
    """An epoch stands for the whole speech corpus, even if the rate was measured on a part of it."""

    data: DataFacts

    def text(self) -> str:
        data = self.data
        corpus_hours = (data.corpus_audio_s or 0.0) / 3600
        text = f"an epoch is the corpus's {data.corpus_clips:,} clips ({corpus_hours:,.2f} hours)"
        if data.is_whole_corpus:
            return text
        if data.utterances and data.audio_s:  # These describe the part of the corpus that was measured on.
            text += (
                f", at the hours of audio a second that were measured on {data.utterances:,} clips of "
                f"{data.min_duration_s:g} to {data.max_duration_s:g} s ({data.audio_s / 3600:,.2f} hours)"
            )
        return text


@dataclass(frozen=True)
class BestBaseline(Remark):
    """With several variants, speedup and efficiency are against different baselines."""

    def text(self) -> str:
        return (
            "speedup is over each variant's own baseline, but efficiency is against the fastest variant's, so that a "
            "slow baseline earns nothing"
        )
