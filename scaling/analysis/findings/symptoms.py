"""The findings that do not come from the shares of lost efficiency.

Those on waste that even the baseline has are here. The others are in `hardware.py`, `network.py` and `stability.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve
from scaling.analysis.findings.hardware import find_node_cliff, find_slow_link, find_throttling
from scaling.analysis.findings.input import StarvedBaseline, advise_on_input
from scaling.analysis.findings.network import find_tcp_fallback
from scaling.analysis.findings.remedies import MAX_SAVED_SHARE, ByCount, remedies
from scaling.analysis.findings.stability import find_drift, find_noise
from scaling.analysis.phrases import advice_to_try, counted, either_of, up_to
from scaling.analysis.remarks import Cause, Finding
from scaling.record.model_kinds import kind_of_work
from scaling.record.spec import count_of

STARVED_SHARE = 0.25  # The fraction of the baseline's step from which its wait for input gets a finding.
LOW_UTILIZATION = 0.6  # A GPU that is busy for less of the time gets a finding.
MIN_UTILIZATION = 0.01  # It keeps the gain from a busy GPU finite.
PADDING_SHARE = 0.2  # The fraction of the audio from which padding gets a finding.
MIN_ADVISED_BUCKETS = 8
MAX_ADVISED_BUCKETS = 64


@dataclass(frozen=True)
class IdleGpu(Cause):
    """The baseline's GPU is often idle, and not for lack of input."""

    code = "small_batch"

    gpus: int
    device: str | None
    utilization: float
    batch: int
    gain: float

    def cause(self) -> str:
        return (
            f"On {count_of(self.gpus, self.device)}, a GPU is busy only {self.utilization:.0%} of the time, and not "
            f"for lack of input: a batch of {self.batch} is too small to keep it so."
        )

    def remedy(self) -> str | None:
        return advice_to_try(self.remedies) or f"Try a larger one ({up_to(self.gain)})."


@dataclass(frozen=True)
class MuchPadding(Cause):
    """A large part of the audio in the batches is padding."""

    code = "padding"

    share: float
    buckets: int

    def cause(self) -> str:
        return f"{self.share:.0%} of each batch is padding, with {counted(self.buckets, 'duration bucket')}."

    def remedy(self) -> str:
        text = "Try"
        if self.remedies:
            text += f" {either_of(self.remedies)}, or"
        return f"{text} a narrower range of data.min_duration and data.max_duration."


@dataclass(frozen=True)
class ScriptPads(Cause):
    """A large part of the audio in a script's batches is padding."""

    code = "padding"

    share: float

    def cause(self) -> str:
        return f"{self.share:.0%} of each batch is padding."

    def remedy(self) -> str:
        gain = 1 / (1 - min(MAX_SAVED_SHARE, self.share))
        return f"Put clips of similar length in a batch, and pad them only to its longest ({up_to(gain)})."


def symptom_findings(curve: Curve, by_count: ByCount, causes: Sequence[Finding]) -> list[Finding]:
    """Return the findings on a curve's baseline, hardware and stability.

    `causes` are the findings that the curve has already. None is returned that has the same code as one of those.
    """
    tcp_fallback = find_tcp_fallback(by_count)
    findings = [
        _find_idle_baseline(curve, by_count),
        tcp_fallback,
        find_node_cliff(curve, by_count),
        None if tcp_fallback else find_slow_link(curve, by_count),  # It would only guess at the same cause.
        find_throttling(curve, by_count),
        _find_padding(curve, by_count),
        find_drift(curve, by_count),
        find_noise(curve, by_count),
    ]
    explained_codes = {cause.code for cause in causes}
    return [finding for finding in findings if finding and finding.code not in explained_codes]


def _find_idle_baseline(curve: Curve, by_count: ByCount) -> Finding | None:
    """Return a finding if even the smallest count waits long for its input, or else leaves its GPU idle.

    Efficiency is relative to that count, so it does not show this waste, which makes the curve look better than it is.
    """
    baseline = curve.points[0]
    wait_s = (baseline.parts_s or {}).get("input")
    if wait_s is None:  # Without it, a GPU that waits for input cannot be told from one with too small a batch.
        return None
    if baseline.step_s and wait_s >= STARVED_SHARE * baseline.step_s:
        advice, to_try = advise_on_input(by_count, baseline)
        return StarvedBaseline(baseline.gpus, curve.device, wait_s, baseline.step_s, advice, remedies=to_try)
    utilization = baseline.gpu_utilization
    if utilization is None or utilization >= LOW_UTILIZATION:
        return None
    gain = 1 / max(utilization, MIN_UTILIZATION)
    batch = by_count[curve.baseline_gpus][0].spec.training.micro_batch
    largest_batch = remedies(by_count, {"batch_size": "max"}, gain=gain)
    return IdleGpu(baseline.gpus, curve.device, utilization, batch, gain, remedies=largest_batch)


def _find_padding(curve: Curve, by_count: ByCount) -> Finding | None:
    """Return a finding if a large share of the baseline's batches is padding."""
    share = curve.points[0].padding_share or 0.0
    if share < PADDING_SHARE:
        return None
    if not kind_of_work(curve.work).can_be_given_clips:  # It batches its clips itself.
        return ScriptPads(share)
    buckets = len(curve.work.get("data.buckets_s", ()))
    if not buckets:  # The clips are not grouped by their length, so there is no number of groups to raise.
        return MuchPadding(share, buckets)
    more_buckets = {"data.max_buckets": min(MAX_ADVISED_BUCKETS, max(MIN_ADVISED_BUCKETS, 2 * buckets))}
    gain = 1 / (1 - share / 2)  # Twice the buckets halve the padding.
    return MuchPadding(share, buckets, remedies=remedies(by_count, more_buckets, gain=gain))
