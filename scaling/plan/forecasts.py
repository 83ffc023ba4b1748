"""The forecast for each variant of a plan, and the notes on what it assumes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast import law, margins, step_model
from scaling.analysis.forecast.options import Needs
from scaling.analysis.forecast.predictions import (
    Prediction,
    SelfTest,
    global_batch,
    links_for,
    predict,
    self_test,
    series_of,
)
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
    """Return the error message if the variant cannot be predicted under its what-if flags, and otherwise None."""
    curve = variant.curve
    what_if = variant.what_if
    table_sizes = [sibling.batch_size or 0 for sibling in variant.siblings]
    if what_if.batch_size and table_sizes and not table_sizes[0] <= what_if.batch_size <= table_sizes[-1]:
        return f"--batch-size {what_if.batch_size} is outside the table's, {table_sizes[0]} to {table_sizes[-1]}."

    compresses = what_if.compression not in (None, "none")
    sends_without_ddp = curve.traffic and not curve.gradient_buckets
    if compresses and sends_without_ddp:
        return f"--compression is DDP's, and strategy={curve.strategy} has none."

    changes_link = what_if.between_nodes or what_if.within_node
    changes_batch = what_if.batch_size and not table_sizes  # A table's batch sizes are interpolated instead.
    needs_step_model = changes_link or changes_batch or what_if.compression
    if needs_step_model and not step_model.can_model(curve):
        return (
            "A what-if needs the phases of a step, which a table, a script that shards and a study without "
            "diagnose=true lack. One launch of python -m scaling.run gpus=1, with your script or model, gives them."
        )
    return None


def forecast_of(variant: Variant, target: Target | None) -> Forecast:
    """Predict the variant at its measured counts and at those asked for. With a target, add the speedups to it."""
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
    """Yield a note on each assumption behind the forecast's predictions. Yield none if it predicts nothing."""
    predicted = [count for count in forecast.by_count() if count.basis in ("step model", "law")]
    if not predicted:
        return
    curve = variant.curve
    what_if = variant.what_if
    largest = predicted[-1]
    per_node = what_if.gpus_per_node or curve.gpus_per_node
    if largest.gpus > FAR_FACTOR * curve.points[-1].gpus:
        yield FarBeyond(times=FAR_FACTOR)
    if per_node is None:
        yield _unknown_node_size(variant, largest)
    spans_nodes = (largest.nodes or 1) > 1
    if largest.basis == "law" and spans_nodes and not curve.scaling:
        yield ScalingGuessed()
    if len(variant.siblings) > 1:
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
    if largest.basis == "law":
        assumed = law.node_size_at_jump(series)
        one_node = not assumed and series.may_fit_one_node(series.last.gpus)
    else:
        assumed = None
        one_node = True
    # A link that is stated within a node says that all ranks share one.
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
    joining_all = links[0]
    if joining_all.joins_nodes and joining_all.per_node != per_node:
        yield OtherRanksPerNode(measured=joining_all.per_node, planned=per_node)


def work_notes(curve: Curve, counts: Sequence[Prediction], needs: Needs, *, to_target: bool) -> Iterator[Remark]:
    """Yield the notes that a larger global batch is taken to need no more training, and on what an epoch is."""
    batch_may_grow = curve.scaling != "strong" and len(counts) > 1
    if batch_may_grow and not to_target:
        yield BatchGrows(is_known=bool(curve.scaling))
    if needs.epochs and curve.data.corpus_audio_s and curve.data.audio_s:
        yield EpochIsCorpus(curve.data)
