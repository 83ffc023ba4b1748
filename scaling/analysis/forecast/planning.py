"""A plan: predictions, the test of their method, a recommendation, and their caveats. It is `plan --json`."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve, Finding
from scaling.analysis.forecast import law, step_model
from scaling.analysis.forecast.predictions import Prediction, SelfTest, predict, self_test
from scaling.analysis.forecast.recommend import Needs, Option, Recommendation, options, recommend
from scaling.analysis.forecast.step_model import WhatIf
from scaling.errors import UsageError

FAR = 4  # times the largest count that was measured
CARRIED_NOTES = (
    "CPU ranks",
    "synthetic data",
    "imported table",
    "more ",
    "one launch",
    "seconds were",
    "speedup is rel",
)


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
    findings: list[Finding]
    notes: list[str]


def make_plan(curve: Curve, counts: Sequence[int], what_if: WhatIf, needs: Needs) -> Plan:
    changes = what_if.between_nodes or what_if.within_node or what_if.batch_size or what_if.compression
    if changes and not step_model.can_model(curve):
        raise UsageError(
            "A what-if needs the phases of a step, which a table or a study without diagnose=true lacks. One launch "
            "of python -m scaling.run gpus=1 gives them."
        )
    known = [predict(curve, point.gpus, what_if) for point in curve.points]
    predictions = [predict(curve, gpus, what_if) for gpus in counts]
    every = sorted({one.gpus: one for one in (*known, *predictions)}.values(), key=lambda one: one.gpus)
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
        notes=[note for note in curve.notes if note.startswith(CARRIED_NOTES)] + _notes(curve, every, what_if, needs),
    )


def _notes(curve: Curve, counts: Sequence[Prediction], what_if: WhatIf, needs: Needs) -> list[str]:
    predicted = [one for one in counts if one.basis in ("step model", "law")]
    notes = []
    if any(one.gpus > FAR * curve.points[-1].gpus for one in predicted):
        notes.append(f"counts past {FAR} times the largest one measured are little more than a guess")
    if predicted and all(one.nodes is None for one in predicted):
        notes.append(
            "the size of a node is not known, so no node boundary is allowed for: give it with --gpus-per-node"
        )
    if predicted and len(curve.points) == 1:
        notes.append("one count shows no stragglers, and nothing of ranks that compete for a node or for input")
    if what_if.batch_size:
        notes.append("computing is taken to grow in proportion to the batch, and the batch to fit in memory")
    if what_if.compression:
        notes.append("the time spent on compressing is left as it was measured; compression changes the numerics")
    if not curve.work.get("global_batch_size") and len(counts) > 1:
        start = (
            "the global batch grows with the count, and"
            if curve.work
            else "where the global batch grows with the count,"
        )
        notes.append(f"{start} a larger global batch may need more epochs to reach the same accuracy")
    if needs.epochs and curve.data.utterances and curve.data.audio_s:
        clips = f"{curve.data.utterances:,} clips ({curve.data.audio_s / 3600:,.2f} hours)"
        notes.append(f"an epoch is the {clips} that were measured: for a larger corpus, use --audio-hours")
    if needs.samples or needs.audio_hours or needs.epochs:
        notes.append("times are of training steps alone: add the queue, start-up, validation and checkpoints")
    return notes
