"""The findings for time that goes to communication and is not hidden behind computing."""

from dataclasses import dataclass

from scaling.analysis.curves.summary import AllReduce, Curve, Point
from scaling.analysis.findings.losses import TUNE_TRIES_THAT, TUNE_TRIES_THAT_IF_ALLOWED, Loss
from scaling.analysis.findings.remedies import (
    ACCUMULATION_FACTOR,
    MIN_GAIN,
    TRACE,
    ByCount,
    gain_from_fewer_exchanges,
    gain_from_saving,
    gathering_less,
    remedies,
    sending_less,
)
from scaling.analysis.phrases import advice_to_try, either_of, up_to
from scaling.analysis.remarks import Cause, Finding
from scaling.analysis.units import bit_rate, duration, size
from scaling.record.strategies import traits_of

MAX_TIMES_THE_LINK = 4  # A wait of more than that many times the all-reduce's own time is not put down to the link.


@dataclass(frozen=True)
class ExposedAllReduce(Cause):
    """Ranks wait for the part of DDP's all-reduce that does not overlap with backward."""

    code = "communication_bound"

    loss: Loss
    exposed_s: float
    link: AllReduce | None
    accumulation_gain: float | None  # From accumulating by hand, where no override would help.

    def cause(self) -> str:
        text = (
            f"{self.loss.amount()} go to communication: {duration(self.exposed_s)} of each step is not hidden by "
            "backward"
        )
        if self.link and self.link.bus_bytes_per_s:
            text += (
                f", and an all-reduce of {size(self.link.bytes)} takes {duration(self.link.seconds)} "
                f"({bit_rate(self.link.bus_bytes_per_s)} on the bus)"
            )
        return f"{text}."

    def remedy(self) -> str | None:
        if self.remedies:
            return f"Try {either_of(self.remedies)}. {TUNE_TRIES_THAT_IF_ALLOWED}"
        if self.accumulation_gain:
            return f"Try accumulating four times the batches under no_sync ({up_to(self.accumulation_gain)})."
        return None


@dataclass(frozen=True)
class ExtraExchanges(Cause):
    """A script that accumulates gradients exchanges them for every batch, where once a step would do."""

    code = "communication_bound"

    loss: Loss
    exchanges: int
    gain: float

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to communication. It exchanges {self.exchanges} times a step, and once would do."
        )

    def remedy(self) -> str:
        return (
            "Put both the forward and the backward pass of every batch but the last under no_sync "
            f"({up_to(self.gain)})."
        )


@dataclass(frozen=True)
class BufferBroadcasts(Cause):
    """Ranks wait for DDP to broadcast the model's buffers."""

    code = "communication_bound"

    loss: Loss
    wait_s: float
    gain: float

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to communication: DDP broadcasts the model's buffers before each forward pass, "
            f"for {duration(self.wait_s)} a step."
        )

    def remedy(self) -> str:
        condition = "If they don't change, or may differ between ranks,"
        if self.remedies:
            return f"{condition} try {either_of(self.remedies)}. {TUNE_TRIES_THAT}"
        return f"{condition} give DistributedDataParallel broadcast_buffers=False ({up_to(self.gain)})."


@dataclass(frozen=True)
class OtherCollectives(Cause):
    """Ranks wait for collectives that are not DDP's."""

    code = "communication_bound"

    loss: Loss
    wait_s: float
    gain: float

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to communication: {duration(self.wait_s)} a step in collectives that are not "
            "DDP's, such as SyncBatchNorm's or the code's own."
        )

    def remedy(self) -> str | None:
        if self.remedies:
            return advice_to_try(self.remedies)
        return f"Make fewer of them, or overlap them with computing ({up_to(self.gain)})."


@dataclass(frozen=True)
class ShardingTraffic(Cause):
    """Ranks wait for the weights and gradients that their strategy shards."""

    code = "communication_bound"

    loss: Loss
    exposed_s: float
    strategy: str | None
    link: AllReduce | None

    def cause(self) -> str:
        text = (
            f"{self.loss.amount()} go to communication: {duration(self.exposed_s)} of each step goes to exchanging the "
            f"weights and gradients that {self.strategy} shards"
        )
        if self.link and self.link.bus_bytes_per_s:
            text += f", over a link of {bit_rate(self.link.bus_bytes_per_s)}"
        return f"{text}."

    def remedy(self) -> str | None:
        if not self.remedies:
            return None
        return f"If memory allows, try {either_of(self.remedies)}. {TUNE_TRIES_THAT_IF_ALLOWED}"


@dataclass(frozen=True)
class BeyondTheLink(Cause):
    """Ranks wait for the gradients far longer than the link needs to send them."""

    code = "inconclusive"

    loss: Loss
    exposed_s: float
    sending_s: float

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to steps that take {duration(self.exposed_s)} longer together than alone, though "
            f"all the gradients can be sent in {duration(self.sending_s)}. The ranks may be competing for the host."
        )

    def remedy(self) -> str | None:
        return f"Try {either_of(self.remedies)} for a trace." if self.remedies else None


def explain_communication(loss: Loss, point: Point, curve: Curve, by_count: ByCount) -> Finding:
    """Return the finding for the efficiency that a point loses to communication.

    Which finding it is depends on the strategy, and on the kind of wait that grew most since the baseline: for the
    exchange of gradients, for DDP's broadcast of buffers, or for other collectives.
    """
    assert point.parts_s
    exposed_s = point.parts_s["communication"]
    waits_s = point.waits_s or {}
    baseline_waits_s = curve.points[0].waits_s or {}
    grew_most = max(waits_s, key=lambda kind: waits_s[kind] - baseline_waits_s.get(kind, 0.0), default="exchange")

    exchanges = curve.exchanges or 1
    if exchanges > 1 and grew_most == "exchange":  # This comes first, since it costs nothing to mend.
        needless_s = exposed_s * (1 - 1 / exchanges)
        return ExtraExchanges(loss, exchanges, gain=gain_from_saving(point, needless_s))
    traits = traits_of(curve.strategy)
    # A sharded optimizer sends the weights that it has updated in collectives of its own.
    waits_for_updated_weights = traits.shards_only_optimizer and grew_most == "collectives"
    if traits.shards_weights or waits_for_updated_weights:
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
    """Return the finding for a wait of `exposed_s` a step for DDP's exchange of gradients.

    If the link could send all gradients in a fraction of that time, the finding says that it is not the cause.
    Otherwise it suggests overrides that send less or, if none applies, accumulating gradients by hand.
    """
    link = point.all_reduce
    if link:
        buckets = curve.gradient_buckets
        gradient_bytes = sum(bucket.bytes for bucket in buckets)
        size_ratio = max(1, gradient_bytes / link.bytes)  # The all-reduce that was timed may have been smaller.
        sending_s = link.seconds * size_ratio + link.latency_s * len(buckets)
        accumulation = by_count[point.gpus][0].spec.training.accumulation
        # At worst, the gradients are sent once for each accumulated batch.
        longest_wait_for_link_s = MAX_TIMES_THE_LINK * sending_s * accumulation
        if exposed_s > longest_wait_for_link_s:
            return BeyondTheLink(loss, exposed_s, sending_s, remedies=remedies(by_count, TRACE))
    to_try = sending_less(by_count, curve, point, exposed_s)
    gain = gain_from_fewer_exchanges(point, exposed_s, ACCUMULATION_FACTOR)
    if to_try or gain < MIN_GAIN:  # Accumulating by hand is then needless, or not worth advising.
        return ExposedAllReduce(loss, exposed_s, link, accumulation_gain=None, remedies=to_try)
    return ExposedAllReduce(loss, exposed_s, link, accumulation_gain=gain)
