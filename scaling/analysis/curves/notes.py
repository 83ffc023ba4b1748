"""The notes on what a curve is: where its figures come from, its baseline, its intervals and its MFU."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.phrases import against, counted, either_of, joined
from scaling.analysis.remarks import Remark, Remedy
from scaling.record.spec import count_of


@dataclass(frozen=True)
class SandboxGpus(Remark):
    def text(self) -> str:
        return "sandbox GPUs, not a measurement"


@dataclass(frozen=True)
class CpuRanks(Remark):
    def text(self) -> str:
        return "CPU ranks"


@dataclass(frozen=True)
class SyntheticData(Remark):
    def text(self) -> str:
        return "synthetic data"


@dataclass(frozen=True)
class ImportedTable(Remark):
    def text(self) -> str:
        return "imported table"


@dataclass(frozen=True)
class PublishedFigures(Remark):
    source: str

    def text(self) -> str:
        return f"published figures, not measured here. Source: {self.source}"


@dataclass(frozen=True)
class OneCount(Remark):
    gpus: int
    device: str | None

    def text(self) -> str:
        return f"only one count ({count_of(self.gpus, self.device)}), so there is no speedup yet"


@dataclass(frozen=True)
class LargeBaseline(Remark):
    gpus: int
    device: str | None

    def text(self) -> str:
        return f"speedup is relative to {count_of(self.gpus, self.device)}, the smallest count"


@dataclass(frozen=True)
class DidNotFit(Remark):
    counts: Sequence[int]
    baseline_gpus: int
    device: str | None

    def text(self) -> str:
        return (
            f"gpus={joined(self.counts, ',')} ran out of memory, so the baseline is "
            f"{count_of(self.baseline_gpus, self.device)}, the smallest that fits"
        )


@dataclass(frozen=True)
class OneLaunch(Remark):
    counts: Sequence[int]
    remedies: Sequence[Remedy]

    def text(self) -> str:
        text = f"one launch gives no interval (gpus={joined(self.counts, ',')}): run it again"
        if self.remedies:
            text += f", or use {either_of(self.remedies)}"
        return text


@dataclass(frozen=True)
class OneNode(Remark):
    def text(self) -> str:
        return "all launches shared one node, so the intervals leave out how nodes differ"


@dataclass(frozen=True)
class SameNodes(Remark):
    def text(self) -> str:
        return "the launches of one job shared its nodes, so the intervals leave out how nodes differ"


@dataclass(frozen=True)
class NotExclusive(Remark):
    def text(self) -> str:
        return "the nodes were not exclusive, so other jobs may have slowed some launches"


@dataclass(frozen=True)
class StillRunning(Remark):
    jobs: int

    def text(self) -> str:
        return f"the figures of {counted(self.jobs, 'running job')} are those so far"


@dataclass(frozen=True)
class ThreadsDiffer(Remark):
    threads: Sequence[int]

    def text(self) -> str:
        return (
            f"the ranks had {joined(self.threads, ' or ')} threads, since torchrun limits them only from two ranks a "
            "node on: export OMP_NUM_THREADS for every job"
        )


@dataclass(frozen=True)
class MfuPeak(Remark):
    tflops: float
    source: str  # "stated", "measured" or "published"

    def text(self) -> str:
        return f"MFU is of {self.tflops:,.4g} TFLOP/s a device, the {self.source} peak"


@dataclass(frozen=True)
class AbovePeak(Remark):
    tflops: float
    source: str

    def text(self) -> str:
        return (
            f"there is no MFU, since it would be above 100% of the {self.source} peak of {self.tflops:,.4g} TFLOP/s: "
            "check the model's FLOPs, or give peak_tflops"
        )


@dataclass(frozen=True)
class UncountedOperator(Remark):
    operator: str

    def text(self) -> str:
        return f"there is no MFU, since the operations in {self.operator} are not known: give model.flops_per_sample"


@dataclass(frozen=True)
class TokensStated(Remark):
    tokens_per_sample: float

    def text(self) -> str:
        return f"a sample was taken to hold {self.tokens_per_sample:,.10g} tokens, as stated"


@dataclass(frozen=True)
class TokensCounted(Remark):
    overruled_by: str  # A key or a flag.

    def text(self) -> str:
        return (
            "tokens were counted from the shape of the model's integer input, so they include any padding. "
            f"{self.overruled_by} overrules that"
        )


@dataclass(frozen=True)
class SeparateCurve(Remark):
    nearest_label: str
    differences: Mapping[str, tuple[object, object]]
    global_batch: float | None  # Given if the script seems to divide one batch among its ranks.

    def text(self) -> str:
        text = f'a separate curve from "{self.nearest_label}", since it differs in {against(self.differences)}'
        if self.global_batch:
            text += f". The script keeps its global batch: say global_batch_size={self.global_batch:.0f}"
        return text


@dataclass(frozen=True)
class LaunchesLeftOut(Remark):
    launches: int
    spoilt: int  # The number of them that shared their devices with another launch.

    def text(self) -> str:
        text = "1 launch was left out" if self.launches == 1 else f"{self.launches} launches were left out"
        if self.spoilt:
            text += f", {self.spoilt} of them for sharing devices with another launch"
        return f"{text}: the summary lists the reasons"
