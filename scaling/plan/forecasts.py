"""The forecast for each variant of a plan, and the notes on what it assumes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast import law, margins, step_model
from scaling.analysis.forecast.backtest import SelfTest, self_test
from scaling.analysis.forecast.options import Needs
from scaling.analysis.forecast.predictions import Prediction, global_batch, links_for, predict, series_of
from scaling.analysis.forecast.step_model import WhatIf
from scaling.analysis.forecast.target import Target, check_batch, with_work
from scaling.analysis.remarks import Remark
from scaling.plan.notes import (
    AllBatchSizesUsed,
    BatchAssumed,
    BatchGrows,
    CompressionAssumed,
    EpochIsCorpus,
    FarBeyond,
    NoNodeSize,
    NoSelfTest,
    NoStragglersSeen,
    OtherRanksPerNode,
    ScalingGuessed,
    SeveralExchanges,
)

FAR_FACTOR = 4  # A prediction for more than that many times the largest measured count gets a warning.


@dataclass(frozen=True)
class Variant:
    """One way to do the work: its measured curve, with the counts and the conditions to predict it for."""

    curve: Curve
    counts: Sequence[int]
    what_if: WhatIf
    siblings: Sequence[Curve] = ()  # A table's curves at all its batch sizes.


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """One variant's figures at each count. It is part of `plan --json`."""

    label: str
    baseline_gpus: int
    known: list[Prediction]  # The curve's own counts, under the what-if where there is one.
    predictions: list[Prediction]  # The counts that were asked for.
    serial_fraction: float | None
    self_test: SelfTest | None

    def by_count(self) -> list[Prediction]:
        """Return the known and the predicted counts together, each once, from the smallest to the largest."""
        counts = {count.gpus: count for count in (*self.known, *self.predictions)}
        return [counts[gpus] for gpus in sorted(counts)]


def why_not_predictable(variant: Variant) -> str | None:
    """Return the error message if the variant cannot be predicted under its what-if flags, and otherwise None.

    The what-if flags ask for other conditions than were measured: another batch size, network link or gradient
    compression. Most need the step model, which builds a step's time from its measured phases.
    """
    curve = variant.curve
    what_if = variant.what_if
    # The batch sizes at which an imported table has this workload, in ascending order. A study has none.
    table_sizes = [sibling.batch_size or 0 for sibling in variant.siblings]
    if what_if.batch_size and table_sizes:
        smallest = table_sizes[0]
        largest = table_sizes[-1]
        if not smallest <= what_if.batch_size <= largest:
            return f"--batch-size {what_if.batch_size} is outside the table's, {smallest} to {largest}."

    compresses = what_if.compression not in (None, "none")
    # Only a strategy that shards records `traffic`, and only DDP has gradient buckets.
    sends_without_ddp = curve.traffic and not curve.gradient_buckets
    if compresses and sends_without_ddp:
        return f"--compression is DDP's, and strategy={curve.strategy} has none."

    changes_link = what_if.between_nodes or what_if.within_node
    changes_batch = what_if.batch_size and not table_sizes  # A table's batch sizes are interpolated instead.
    needs_step_model = changes_link or changes_batch or what_if.compression
    if needs_step_model and curve.splits_model:
        return "A what-if cannot be worked out for ranks that divide the model. Measure the other setting."
    if needs_step_model and not step_model.can_model(curve):
        return (
            "A what-if needs the phases of a step, which a table, a script that shards and a study without "
            "diagnose=true lack. One launch of python -m scaling.run gpus=1, with your script or model, gives them."
        )
    return None


def forecast_of(variant: Variant, target: Target | None) -> Forecast:
    """Return the variant's figures at its measured GPU counts and at those that were asked for.

    With a `target`, which holds training runs to a target quality, each count also gets its speedup in time to reach
    that target.
    """
    curve = variant.curve
    what_if = variant.what_if
    measured_counts = [point.gpus for point in curve.points]
    counts = []
    for gpus in (*measured_counts, *variant.counts):
        prediction = predict(curve, gpus, what_if, variant.siblings)
        counts.append(replace(prediction, global_batch_size=global_batch(curve, gpus, what_if)))
    if target:
        baseline = counts[0]
        check_batch(curve, baseline)
        counts = [with_work(count, baseline, target.law) for count in counts]
    return Forecast(
        label=curve.label,
        baseline_gpus=curve.baseline_gpus,
        known=counts[: len(measured_counts)],
        predictions=counts[len(measured_counts) :],
        serial_fraction=law.serial_fraction(curve.points),
        self_test=self_test(curve, what_if.gpus_per_node, variant.siblings),
    )


def prediction_notes(variant: Variant, forecast: Forecast) -> Iterator[Remark]:
    """Yield a note on each assumption behind the forecast's predictions. Yield none if it predicts nothing.

    A prediction's basis is "step model" if it was built from the measured phases of a step, or "law" if it comes from a
    scaling law fitted to the measured rates.
    """
    predicted = [count for count in forecast.by_count() if count.basis in ("step model", "law")]
    if not predicted:
        return
    curve = variant.curve
    what_if = variant.what_if
    largest = predicted[-1]
    per_node = what_if.node_size(curve)
    if largest.gpus > FAR_FACTOR * curve.points[-1].gpus:
        yield FarBeyond(times=FAR_FACTOR)
    if per_node is None:
        yield _unknown_node_size(variant, largest)
    spans_nodes = (largest.nodes or 1) > 1
    scaling_is_unknown = not curve.scaling  # A table may not say whether it is of weak or of strong scaling.
    if largest.basis == "law" and spans_nodes and scaling_is_unknown:
        yield ScalingGuessed()
    if len(variant.siblings) > 1:  # These are the curves of one table at its several batch sizes.
        yield AllBatchSizesUsed(sizes=len(variant.siblings))
    if not forecast.self_test:
        yield NoSelfTest()
    if len(curve.points) == 1:
        yield NoStragglersSeen()
    if what_if.batch_size and not variant.siblings:
        yield BatchAssumed()
    if what_if.compression:
        yield CompressionAssumed()
    if largest.basis == "step model":
        yield from _communication_notes(variant, largest.gpus, per_node)


def _unknown_node_size(variant: Variant, largest: Prediction) -> NoNodeSize:
    """Return the note on what the largest prediction assumed, since the number of GPUs in a node is not known."""
    series = series_of(variant.curve, variant.what_if, variant.siblings)
    if largest.basis == "law":  # A fitted scaling law takes a jump in the measured cost as the edge of a node.
        assumed = law.node_size_at_jump(series)
        one_node = not assumed and series.may_fit_one_node(series.last.gpus)
    else:  # The step model takes all ranks to share one node.
        assumed = None
        one_node = True
    # If the user gave a link within a node, all ranks are taken to share one, so the intervals allow for no second.
    allows_second_node = not variant.what_if.within_node and margins.may_reach_a_second_node(series, largest.gpus)
    return NoNodeSize(assumed=assumed, one_node=one_node, allows_second_node=allows_second_node)


def _communication_notes(variant: Variant, gpus: int, per_node: int | None) -> Iterator[Remark]:
    """Yield notes if gradients are sent several times a step, or if the network was measured on another layout."""
    curve = variant.curve
    if curve.exchanges and curve.exchanges > 1:
        yield SeveralExchanges(curve.exchanges)
    links = links_for(curve, gpus, variant.what_if)
    if not links:
        return
    outer_link = links[0]  # It joins all the ranks. Any second link is the one within a node.
    if outer_link.joins_nodes and outer_link.per_node != per_node:
        yield OtherRanksPerNode(measured=outer_link.per_node, planned=per_node)


def work_notes(curve: Curve, counts: Sequence[Prediction], needs: Needs, *, to_target: bool) -> Iterator[Remark]:
    """Yield notes on what the plan assumes about the amount of training.

    One warns that a larger global batch is taken to need no more epochs. It is left out under `to_target`, where
    training runs have measured that. The other says which speech corpus an epoch stands for.
    """
    batch_may_grow = curve.scaling != "strong" and len(counts) > 1
    if batch_may_grow and not to_target:
        yield BatchGrows(is_known=bool(curve.scaling))
    has_speech_corpus = curve.data.corpus_audio_s and curve.data.audio_s
    if needs.epochs and has_speech_corpus:
        yield EpochIsCorpus(curve.data)
