"""A plan: predictions, the test of their method, a recommendation, and their caveats. It is `plan --json`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve
from scaling.analysis.findings.codes import Note, Remark
from scaling.analysis.forecast import law, step_model
from scaling.analysis.forecast.predictions import Prediction, SelfTest, predict, self_test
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
    findings: list[Remark]
    notes: list[Remark]


def make_plan(curve: Curve, counts: Sequence[int], what_if: WhatIf, needs: Needs) -> Plan:
    changes = what_if.between_nodes or what_if.within_node or what_if.batch_size or what_if.compression
    if changes and not step_model.can_model(curve):
        raise UsageError(
            "A what-if needs the phases of a step, which a table or a study without diagnose=true lacks. One launch "
            "of python -m scaling.run gpus=1 gives them."
        )
    known = [predict(curve, point.gpus, what_if) for point in curve.points]
    predictions = [predict(curve, gpus, what_if) for gpus in counts]
    every = by_count(known, predictions)
    choices = options(curve, every, needs)
    recommendation = recommend(curve, choices, needs)
    return Plan(
        label=curve.label,
        device=curve.device,
        baseline_gpus=curve.baseline_gpus,
        known=known,
        predictions=predictions,
        serial_fraction=law.serial_fraction(curve.points),
        self_test=self_test(curve),
        options=choices,
        recommendation=recommendation,
        findings=curve.findings,
        notes=[*curve.notes, *_notes(curve, every, what_if, needs)],
    )


def by_count(known: Sequence[Prediction], predictions: Sequence[Prediction]) -> list[Prediction]:
    return sorted({one.gpus: one for one in (*known, *predictions)}.values(), key=lambda one: one.gpus)


def _notes(curve: Curve, counts: Sequence[Prediction], what_if: WhatIf, needs: Needs) -> Iterator[Remark]:
    predicted = [one for one in counts if one.basis in ("step model", "law")]
    if any(one.gpus > FAR * curve.points[-1].gpus for one in predicted):
        yield Note.FAR(times=FAR)
    if predicted and all(one.nodes is None for one in predicted):
        yield Note.NO_NODE_SIZE()
    if predicted and len(curve.points) == 1:
        yield Note.NO_STRAGGLERS()
    if what_if.batch_size:
        yield Note.BATCH_ASSUMED()
    if what_if.compression:
        yield Note.COMPRESSION_ASSUMED()
    if not curve.work.get("global_batch_size") and len(counts) > 1:
        yield Note.BATCH_GROWS(study=bool(curve.work), table=not curve.work)
    if needs.epochs and curve.data.utterances and curve.data.audio_s:
        yield Note.EPOCH_IS_SUBSET(clips=curve.data.utterances, hours=curve.data.audio_s / 3600)
    if needs.samples or needs.audio_hours or needs.epochs:
        yield Note.STEPS_ALONE()
