"""The findings for time that goes to communication and is not hidden behind computing."""

from dataclasses import dataclass

from scaling.analysis.curves.summary import AllReduce, Curve, Point
from scaling.analysis.findings.losses import TUNE_TRIES_THAT, TUNE_TRIES_THAT_IF_ALLOWED, Loss
from scaling.analysis.findings.remedies import (
    ACCUMULATION_FACTOR,
    MIN_GAIN,
    TRACE,
    ByCount,
    gain_from_saving,
    gathering_less,
    remedies,
    sending_less,
)
from scaling.analysis.phrases import either_of, up_to, with_remedies
from scaling.analysis.remarks import Finding
from scaling.analysis.units import bit_rate, duration, size
from scaling.record.spec import WITH_FSDP

MAX_TIMES_THE_LINK = 4  # A wait of more than that many times the all-reduce's own time is not put down to the link.


@dataclass(frozen=True)
class ExposedAllReduce(Finding):
    code = "communication_bound"

    loss: Loss
    exposed_s: float
    link: AllReduce | None
    accumulation_gain: float | None  # From accumulating by hand, where no override would help.

    def text(self) -> str:
        text = (
            f"{self.loss.amount()} go to communication: {duration(self.exposed_s)} of each step is not hidden by "
            "backward"
        )
        if self.link and self.link.bus_bytes_per_s:
            text += (
                f", and an all-reduce of {size(self.link.bytes)} takes {duration(self.link.seconds)} "
                f"({bit_rate(self.link.bus_bytes_per_s)} on the bus)"
            )
        text += "."
        if self.remedies:
            text += f" Try {either_of(self.remedies)}. {TUNE_TRIES_THAT_IF_ALLOWED}"
        elif self.accumulation_gain:
            text += f" Try accumulating four times the batches under no_sync ({up_to(self.accumulation_gain)})."
        return text


@dataclass(frozen=True)
class ExtraExchanges(Finding):
    code = "communication_bound"

    loss: Loss
    exchanges: int
    gain: float

    def text(self) -> str:
        return (
            f"{self.loss.amount()} go to communication. It exchanges {self.exchanges} times a step, and once would do. "
            "Put both the forward and the backward pass of every batch but the last under no_sync "
            f"({up_to(self.gain)})."
        )


@dataclass(frozen=True)
class BufferBroadcasts(Finding):
    code = "communication_bound"

    loss: Loss
    wait_s: float
    gain: float

    def text(self) -> str:
        text = (
            f"{self.loss.amount()} go to communication: DDP broadcasts the model's buffers before each forward pass, "
            f"for {duration(self.wait_s)} a step. If they don't change, or may differ between ranks,"
        )
        if self.remedies:
            return f"{text} try {either_of(self.remedies)}. {TUNE_TRIES_THAT}"
        return f"{text} give DistributedDataParallel broadcast_buffers=False ({up_to(self.gain)})."


@dataclass(frozen=True)
class OtherCollectives(Finding):
    code = "communication_bound"

    loss: Loss
    wait_s: float
    gain: float

    def text(self) -> str:
        text = (
            f"{self.loss.amount()} go to communication: {duration(self.wait_s)} a step in collectives that are not "
            "DDP's, such as SyncBatchNorm's or the code's own."
        )
        if self.remedies:
            return with_remedies(text, self.remedies)
        return f"{text} Make fewer of them, or overlap them with computing ({up_to(self.gain)})."


@dataclass(frozen=True)
class ShardingTraffic(Finding):
    code = "communication_bound"

    loss: Loss
    exposed_s: float
    strategy: str | None
    link: AllReduce | None

    def text(self) -> str:
        text = (
            f"{self.loss.amount()} go to communication: {duration(self.exposed_s)} of each step goes to exchanging the "
            f"weights and gradients that {self.strategy} shards"
        )
        if self.link and self.link.bus_bytes_per_s:
            text += f", over a link of {bit_rate(self.link.bus_bytes_per_s)}"
        text += "."
        if self.remedies:
            text += f" If memory allows, try {either_of(self.remedies)}. {TUNE_TRIES_THAT_IF_ALLOWED}"
        return text


@dataclass(frozen=True)
class BeyondTheLink(Finding):
    code = "inconclusive"

    loss: Loss
    exposed_s: float
    sending_s: float

    def text(self) -> str:
        text = (
            f"{self.loss.amount()} go to steps that take {duration(self.exposed_s)} longer together than alone, though "
            f"all the gradients can be sent in {duration(self.sending_s)}. The ranks may be competing for the host."
        )
        if self.remedies:
            text += f" Try {either_of(self.remedies)} for a trace."
        return text


def explain_communication(loss: Loss, point: Point, curve: Curve, by_count: ByCount) -> Finding:
    """Return the finding for the efficiency that a point loses to communication."""
    assert point.parts_s
    exposed_s = point.parts_s["communication"]
    waits_s = point.waits_s or {}
    baseline_waits_s = curve.points[0].waits_s or {}
    grew_most = max(waits_s, key=lambda kind: waits_s[kind] - baseline_waits_s.get(kind, 0.0), default="exchange")

    exchanges = curve.exchanges or 1
    if exchanges > 1 and grew_most == "exchange":  # This comes first, since it costs nothing to mend.
        return ExtraExchanges(loss, exchanges, gain=gain_from_saving(point, exposed_s * (1 - 1 / exchanges)))
    if curve.strategy in (*WITH_FSDP, "deepspeed") or (curve.strategy == "zero1" and grew_most == "collectives"):
        to_try = gathering_less(by_count, point, exposed_s)
        return ShardingTraffic(loss, exposed_s, curve.strategy, point.all_reduce, remedies=to_try)
    if grew_most == "exchange":
        return _explain_exchange(loss, point, curve, by_count, exposed_s)

    wait_s = min(exposed_s, waits_s[grew_most])
    gain = gain_from_saving(point, wait_s)
    if grew_most == "buffers":
        to_try = remedies(by_count, {"ddp.broadcast_buffers": False}, gain=gain)
        return BufferBroadcasts(loss, wait_s, gain, remedies=to_try)
    to_try = remedies(by_count, {"ddp.sync_batch_norm": False}, gain=gain)
    return OtherCollectives(loss, wait_s, gain, remedies=to_try)


def _explain_exchange(loss: Loss, point: Point, curve: Curve, by_count: ByCount, exposed_s: float) -> Finding:
    """Return the finding for a wait of `exposed_s` a step for DDP's exchange of gradients."""
    link = point.all_reduce
    if link:
        buckets = curve.gradient_buckets
        gradient_bytes = sum(bucket.bytes for bucket in buckets)
        sending_s = link.seconds * max(1, gradient_bytes / link.bytes) + link.latency_s * len(buckets)
        accumulation = by_count[point.gpus][0].spec.training.accumulation
        if exposed_s > MAX_TIMES_THE_LINK * sending_s * accumulation:
            return BeyondTheLink(loss, exposed_s, sending_s, remedies=remedies(by_count, TRACE))
    to_try = sending_less(by_count, curve, point, exposed_s)
    gain = gain_from_saving(point, exposed_s * (1 - 1 / ACCUMULATION_FACTOR))
    if to_try or gain < MIN_GAIN:
        return ExposedAllReduce(loss, exposed_s, link, accumulation_gain=None, remedies=to_try)
    return ExposedAllReduce(loss, exposed_s, link, accumulation_gain=gain)
