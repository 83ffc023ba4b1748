"""Which notes and findings bear on an answer. The others are left to the report, and to --notes."""

import math
from collections import defaultdict
from collections.abc import Sequence

from scaling.analysis.curves.notes import DidNotFit, LaunchesLeftOut, OneLaunch, StillRunning
from scaling.analysis.curves.summary import Curve, Summary
from scaling.analysis.findings.caveats import caveats_of, is_void
from scaling.analysis.findings.hardware import RocmUntested
from scaling.analysis.findings.timing_notes import PassesFailed
from scaling.analysis.forecast.options import MEASURED
from scaling.analysis.phrases import as_sentence, joined
from scaling.analysis.remarks import Remark, having
from scaling.plan.forecasts import FAR_FACTOR
from scaling.plan.notes import (
    BatchAssumed,
    BestBaseline,
    CompressionAssumed,
    EpochIsCorpus,
    FarBeyond,
    NoNodeSize,
    NoStragglersSeen,
    OtherRanksPerNode,
    ScalingGuessed,
)
from scaling.plan.planning import Plan
from scaling.plan.target_notes import BaselineUntrained, OtherModel, WorkAtBatch

# Of a plan's notes, these bear on every answer.
ALWAYS = (
    *(StillRunning, DidNotFit, LaunchesLeftOut, RocmUntested, PassesFailed),
    *(OtherModel, BaselineUntrained, WorkAtBatch, EpochIsCorpus),
)
# These bear on it only if the recommended count is a prediction.
IF_PREDICTED = (NoNodeSize, NoStragglersSeen, OtherRanksPerNode, ScalingGuessed, BatchAssumed, CompressionAssumed)
MAX_CURVES_NAMED = 3


def answer_caveats(summary: Summary, plan: Plan, curves: Sequence[Curve]) -> list[str]:
    """Return the caveats of an answer that rests on those curves, each once.

    Any other curve adds its caveats only if they make its rates meaningless.
    """
    labels = {curve.label for curve in curves}
    concerned = [curve for curve in summary.curves if curve.label in labels or is_void(curve)]
    notes = [as_sentence(note.text()) for note in _notes_on_the_count(plan)]
    return [*_on_the_rates(concerned, plan, name_curves=len(summary.curves) > 1), *notes]


def _on_the_rates(curves: Sequence[Curve], plan: Plan, *, name_curves: bool) -> list[str]:
    """Return the caveats on the curves' rates. Those that could change the count come first, and say so."""
    overturning = {stated.caveat.text() for stated in plan.recommendation.doubts if stated.overturns}
    labels_by_text = defaultdict[str, list[str]](list)
    for curve in curves:
        for remark in caveats_of(curve):
            labels_by_text[remark.text()].append(f"“{curve.label}”")
    caveats = []
    for text in sorted(labels_by_text, key=lambda text: text not in overturning):
        labels = labels_by_text[text]
        caveat = as_sentence(text)
        if name_curves:
            names = joined(labels, " and ") if len(labels) <= MAX_CURVES_NAMED else f"{len(labels)} curves"
            caveat = f"About {names}: {caveat}"
        if text in overturning:
            caveat += " That could change the answer."
        caveats.append(caveat)
    return caveats


def _notes_on_the_count(plan: Plan) -> list[Remark]:
    """Return those of the plan's notes that bear on the recommended count, or on its figures."""
    best = plan.recommendation
    kinds: list[type[Remark]] = list(ALWAYS)
    if len(plan.known) > 1:  # Only then is there a speedup that lacks its interval.
        kinds.append(OneLaunch)
    if best.gpus:
        count = next(count for count in plan.by_count() if count.gpus == best.gpus)
        if best.basis not in MEASURED:
            kinds += IF_PREDICTED
        if best.gpus > FAR_FACTOR * plan.known[-1].gpus:
            kinds.append(FarBeyond)
        own_efficiency = (count.efficiency or 0.0) / (count.work_ratio or 1.0)
        if not math.isclose(best.efficiency or 0.0, own_efficiency):
            kinds.append(BestBaseline)
    notes = having(plan.notes, *kinds)
    return [*notes, best.left_out] if best.left_out else notes
