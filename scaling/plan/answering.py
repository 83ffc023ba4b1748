"""Working out a study's one answer, from its curves and its plan."""

import dataclasses

from scaling.analysis.answer import Answer
from scaling.analysis.curves.summary import Summary
from scaling.analysis.findings.caveats import MAIN_CAVEATS
from scaling.analysis.remarks import having, texts_of
from scaling.plan.planning import Plan
from scaling.report import prose


def answered(summary: Summary, plan: Plan | None) -> Summary:
    """Return the summary with its answer."""
    findings = texts_of(finding for curve in summary.curves for finding in curve.findings)
    answer = Answer(
        verdict=prose.verdict(summary),
        cause=findings[0] if findings else None,
        ask=plan.recommendation.message.text() if plan else None,
        labels=texts_of(note for curve in summary.curves for note in having(curve.notes, *MAIN_CAVEATS)),
        gpus=plan.recommendation.gpus if plan else None,
    )
    return dataclasses.replace(summary, answer=answer)
