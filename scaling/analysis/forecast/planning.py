"""A plan: predictions, the test of their method, a recommendation, and their caveats. It is `plan --json`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve
from scaling.analysis.findings.codes import Note, Remark
from scaling.analysis.forecast import batches, law, step_model
from scaling.analysis.forecast.doubts import with_doubts
from scaling.analysis.forecast.next_launch import NextLaunch, next_launch
from scaling.analysis.forecast.predictions import Prediction, SelfTest, links_for, predict, self_test
from scaling.analysis.forecast.recommend import Needs, Option, Recommendation, options, recommend
from scaling.analysis.forecast.step_model import WhatIf
from scaling.errors import UsageError

FAR = 4  # times the largest count that was measured


@dataclass(frozen=True, kw_only=True)
class Plan:
    label: str
    device: str | None
    baseline_gpus: int
    known: list[Prediction]  # the curve's own counts, under the what-if where there is one
    predictions: list[Prediction]  # the counts asked for
    serial_fraction: float | None
    self_test: SelfTest | None
    options: list[Option]
    recommendation: Recommendation
    next_launch: NextLaunch | None
    findings: list[Remark]
    notes: list[Remark]


def make_plan(curve: Curve, counts: Sequence[int], what_if: WhatIf, needs: Needs, kin: Sequence[Curve] = ()) -> Plan:
    """`kin` are a table's curves at all its batch sizes."""
    sizes = [one.batch_size or 0 for one in kin]
    if what_if.batch_size and sizes and not sizes[0] <= what_if.batch_size <= sizes[-1]:
        raise UsageError(f"--batch-size {what_if.batch_size} is outside the table's, {sizes[0]} to {sizes[-1]}.")
    changes = what_if.between_nodes or what_if.within_node or what_if.compression or (what_if.batch_size and not kin)
    if changes and not step_model.can_model(curve):
        raise UsageError(
            "A what-if needs the phases of a step under DDP, which a table or a study without diagnose=true lacks. One "
            "launch of python -m scaling.run gpus=1, with your script or model, gives them."
        )
    known = [predict(curve, point.gpus, what_if, kin) for point in curve.points]
    predictions = [predict(curve, gpus, what_if, kin) for gpus in counts]
    every = by_count(known, predictions)
    choices = options(curve, every, needs)
    recommendation, test = recommend(curve, choices, needs), self_test(curve, what_if.gpus_per_node, kin)
    recommendation = with_doubts(recommendation, curve, choices, needs)
    return Plan(
        label=curve.label,
        device=curve.device,
        baseline_gpus=curve.baseline_gpus,
        known=known,
        predictions=predictions,
        serial_fraction=law.serial_fraction(curve.points),
        self_test=test,
        options=choices,
        recommendation=recommendation,
        next_launch=next_launch(curve, every, choices, what_if, needs),
        findings=curve.findings,
        notes=[*curve.notes, *_of_predictions(curve, every, what_if, kin, test), *_of_the_work(curve, every, needs)],
    )


def by_count(known: Sequence[Prediction], predictions: Sequence[Prediction]) -> list[Prediction]:
    return sorted({one.gpus: one for one in (*known, *predictions)}.values(), key=lambda one: one.gpus)


def _of_predictions(
    curve: Curve, counts: Sequence[Prediction], what_if: WhatIf, kin: Sequence[Curve], test: SelfTest | None
) -> Iterator[Remark]:
    if not (predicted := [one for one in counts if one.basis in ("step model", "law")]):
        return
    largest, per_node = predicted[-1], what_if.gpus_per_node or curve.gpus_per_node
    if largest.gpus > FAR * curve.points[-1].gpus:
        yield Note.FAR(times=FAR)
    if per_node is None:
        assumed = law.assumed_node(batches.seen_with(curve, kin)) if largest.basis == "law" else None
        yield Note.NO_NODE_SIZE(assumed=assumed, one_node=not assumed, wider=largest.gpus > law.USUAL_NODES[0])
    if largest.basis == "law" and (largest.nodes or 1) > 1 and not curve.scaling:
        yield Note.WEAK_ASSUMED()
    if len(kin) > 1:
        yield Note.OTHER_BATCHES(sizes=len(kin))
    if not test:
        yield Note.NO_SELF_TEST()
    if len(curve.points) == 1:
        yield Note.NO_STRAGGLERS()
    if what_if.batch_size and not kin:
        yield Note.BATCH_ASSUMED()
    if what_if.compression:
        yield Note.COMPRESSION_ASSUMED()
    if largest.basis == "step model":
        yield from _of_the_link(curve, largest, what_if, per_node)


def _of_the_link(curve: Curve, largest: Prediction, what_if: WhatIf, per_node: int | None) -> Iterator[Remark]:
    if (curve.exchanges or 1) > 1:
        yield Note.EXCHANGES(exchanges=curve.exchanges)
    for link in links_for(curve, largest.gpus, what_if)[:1]:
        if (link.nodes or 1) > 1 and link.per_node != per_node:
            yield Note.OTHER_NODES(measured=link.per_node, planned=per_node)


def _of_the_work(curve: Curve, counts: Sequence[Prediction], needs: Needs) -> Iterator[Remark]:
    if curve.scaling != "strong" and len(counts) > 1:
        yield Note.BATCH_GROWS(study=bool(curve.scaling), table=not curve.scaling)
    if needs.epochs and curve.data.utterances and curve.data.audio_s:
        yield Note.EPOCH_IS_SUBSET(clips=curve.data.utterances, hours=curve.data.audio_s / 3600)
    if needs.samples or needs.audio_hours or needs.epochs:
        yield Note.STEPS_ALONE()
