"""Which losses of efficiency get a finding, and the findings for a loss that has no known cause."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.communication import explain_communication
from scaling.analysis.findings.compute import explain_compute
from scaling.analysis.findings.input import explain_input
from scaling.analysis.findings.losses import Loss
from scaling.analysis.findings.pipeline import explain_pipeline, pipeline_findings
from scaling.analysis.findings.remedies import TRACE, ByCount, remedies
from scaling.analysis.findings.stragglers import explain_straggler
from scaling.analysis.phrases import advice_to_try, either_of, joined
from scaling.analysis.remarks import Cause, Finding

WORTH_EXPLAINING = 0.1  # The lost efficiency from which a point is explained.
WORTH_NAMING = 0.05  # The share of one part from which it is named as a cause.
SMALL_SHARE = 0.01  # The share that is enough where no part has lost that much.


@dataclass(frozen=True)
class NoOneCause(Cause):
    """Efficiency is lost, and no part of the step loses enough to be named."""

    code = "inconclusive"

    loss: Loss

    def cause(self) -> str:
        return f"{self.loss.amount()} are lost, and no one cause stands out."

    def remedy(self) -> str | None:
        return f"Try {either_of(self.remedies)} for a trace." if self.remedies else None


@dataclass(frozen=True)
class UnseenLoss(Cause):
    """Efficiency is lost in parts of the step that cannot be timed in this script."""

    code = "inconclusive"

    loss: Loss
    parts: Sequence[str]

    def cause(self) -> str:
        return f"{self.loss.amount()} go to what this script does not show, such as {joined(self.parts, ' or ')}."

    def remedy(self) -> str | None:
        return advice_to_try(self.remedies)


@dataclass(frozen=True)
class UnexplainedLoss(Cause):
    """Efficiency is lost outside all parts of the step, though each of them was timed."""

    code = "inconclusive"

    loss: Loss

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to something outside the steps that were taken apart, such as a stall or a "
            "change in the machine's load."
        )

    def remedy(self) -> str:
        text = "Try more steps and repeats"
        if self.remedies:
            text += f", or {either_of(self.remedies)} for a trace"
        return f"{text}."


def cause_findings(curve: Curve, by_count: ByCount) -> list[Finding]:
    """Return the findings on the curve's lost efficiency, and then any others on the waiting of a pipeline's stages.

    Efficiency does not show the waiting that the baseline has too.
    """
    causes = _loss_findings(curve, by_count)
    return causes + pipeline_findings(curve, by_count, causes)


def _loss_findings(curve: Curve, by_count: ByCount) -> list[Finding]:
    """Return a finding for each part of the step that loses much of the curve's efficiency, the largest first.

    If no part loses much, return findings for the small losses that have confidence intervals above zero. If there are
    none of those either, but efficiency is clearly lost, return one finding that says that no cause stands out.
    """
    losing = [point for point in curve.points[1:] if 1 - point.efficiency >= WORTH_EXPLAINING]
    # Every loss that was split into parts has the part "other", so that part shows whether the split is known.
    losing = [point for point in losing if point.lost["other"] is not None]
    causes = _causes(losing, WORTH_NAMING, curve, by_count)
    if not causes:
        with_intervals = [point for point in losing if point.lost_ci["other"]]
        causes = _causes(with_intervals, SMALL_SHARE, curve, by_count)
    surely_losing = [point for point in losing if clearly_loses(point)]
    if causes or not surely_losing:
        return causes
    worst = min(surely_losing, key=lambda point: point.efficiency)
    return [NoOneCause(Loss(worst.gpus, curve.device, 1 - worst.efficiency), remedies=remedies(by_count, TRACE))]


def clearly_loses(point: Point) -> bool:
    """Return whether the point's efficiency is at least WORTH_EXPLAINING below 100%, and noise cannot explain that.

    Noise can if the efficiency's confidence interval reaches 100%. A point without an interval is taken at its word.
    """
    if 1 - point.efficiency < WORTH_EXPLAINING:
        return False
    if point.efficiency_ci is None:
        return True
    _low, high = point.efficiency_ci
    return high < 1


def _causes(points: Sequence[Point], min_share: float, curve: Curve, by_count: ByCount) -> list[Finding]:
    """Return a finding for each part of the step that loses at least that share, the largest loss first.

    Each part is explained at the point where it loses most.
    """
    causes: dict[str, Finding] = {}
    shares: dict[str, float] = {}
    for part, explain in EXPLAINERS.items():
        # "other" also collects the noise of the other parts, so it takes more to be named.
        threshold = WORTH_EXPLAINING if part == "other" else min_share
        clear = [point for point in points if (point.lost.get(part) or 0.0) >= threshold and point.is_clear(part)]
        if not clear:
            continue
        worst = max(clear, key=lambda point: point.lost[part] or 0.0)
        shares[part] = worst.lost[part] or 0.0
        causes[part] = explain(Loss(worst.gpus, curve.device, shares[part]), worst, curve, by_count)
    largest_first = sorted(shares, key=lambda part: shares[part], reverse=True)
    return [causes[part] for part in largest_first]


def _explain_other(loss: Loss, point: Point, curve: Curve, by_count: ByCount) -> Finding:
    """Return the finding for the efficiency that a point loses outside the parts of the step that were measured."""
    trace = remedies(by_count, TRACE)
    unseen_parts = [part for part, share in point.lost.items() if share is None]
    if unseen_parts:
        return UnseenLoss(loss, unseen_parts, remedies=trace)
    return UnexplainedLoss(loss, remedies=trace)


# By the part's name in `Point.lost`.
EXPLAINERS: dict[str, Callable[[Loss, Point, Curve, ByCount], Finding]] = {
    "input": explain_input,
    "compute": explain_compute,
    "straggler": explain_straggler,
    "communication": explain_communication,
    "pipeline": explain_pipeline,
    "other": _explain_other,
}
