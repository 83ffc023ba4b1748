"""Working out a study's one answer, from its curves and its plan."""

from collections.abc import Iterator
from dataclasses import replace

from scaling.analysis.answer import Answer, Outlook
from scaling.analysis.curves.summary import Summary
from scaling.analysis.findings.caveats import MAIN_CAVEATS
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.phrases import as_sentence
from scaling.analysis.remarks import Remark, having, texts_of
from scaling.plan.answer_caveats import answer_caveats
from scaling.plan.forecasts import FAR_FACTOR, Forecast
from scaling.plan.main_cause import cause_and_remedy
from scaling.plan.planning import Plan
from scaling.plan.verdicts import among_all_curves, is_what_if, planned_curves, verdict_on
from scaling.record.spec import count_of
from scaling.report.forecast_text import self_test_sentence
from scaling.report.jobs import stall_length, stall_places
from scaling.report.tables import span

AFTER_A_STALL = "See what the ranks wait for, first any that is behind. The job holds its GPUs until it ends."


def answer_of(summary: Summary, plan: Plan) -> Answer:
    """Return the answer of a summary, with the count and the predictions of its plan."""
    verdict, curve = verdict_on(summary, plan)
    curves = planned_curves(summary, plan)
    cause, remedy = cause_and_remedy(curve, curves)
    best = plan.recommendation
    ask = best.message.text()
    if len(curves) < len(summary.curves):
        sentence, named = among_all_curves(summary.curves)
        verdict += f" {sentence}"
        if not plan.variants:  # With variants, the recommendation names its own.
            ask = f"For “{plan.label}”: {ask}"
        curves += named
    caveats = answer_caveats(summary, plan, curves)
    answer = Answer(
        verdict=verdict,
        cause=cause,
        remedy=remedy,
        ask=ask,
        request=_text_of(best.request),
        next_launch=_text_of(plan.next_launch.message if plan.next_launch else None),
        caveats=[caveat for caveat in caveats if cause not in caveat],  # What voids a curve is its cause already.
        labels=texts_of(note for curve in curves for note in having(curve.notes, *MAIN_CAVEATS)),
        curve=curve.label,
        gpus=best.gpus,
        withheld=best.withheld,
        outlooks=list(_outlooks(plan)),
    )
    if best.withheld and not answer.caveats and len(caveats) == 1:
        answer = replace(answer, ask="No count is recommended until that is settled.")
    return _with_stall_first(answer, summary)


def _text_of(remark: Remark | None) -> str | None:
    return remark.text() if remark else None


def answer_without_curves(summary: Summary) -> Answer:
    """Return the answer of a study that has only training runs, or nothing that was timed."""
    convergence = summary.convergence
    if not convergence:
        return _with_stall_first(Answer(verdict="No launch has finished, so there is nothing to judge yet."), summary)
    labels = texts_of(having(convergence.notes, *MAIN_CAVEATS))
    return _with_stall_first(Answer(verdict=as_sentence(convergence.message.text()), labels=labels), summary)


def _with_stall_first(answer: Answer, summary: Summary) -> Answer:
    """Return the answer. If a watched job is stalled now, its verdict starts with that, and its cause is about that."""
    stalled = [job for job in summary.jobs if job.state == "stalled" and job.stall]
    if not stalled:
        return answer
    job = stalled[-1]
    verdict = stall_length(job)
    if summary.curves:
        verdict += f" {answer.verdict}"
    return replace(answer, verdict=verdict, cause=stall_places(job), remedy=AFTER_A_STALL)


def _outlooks(plan: Plan) -> Iterator[Outlook]:
    """Yield each variant's prediction for its first count beyond the measured ones, and for the recommended count.

    A plan for other conditions has none, since its speedups do not continue the measured curve.
    """
    if is_what_if(plan):
        return
    best = plan.recommendation
    for forecast in (plan, *plan.variants):
        beyond = [count for count in forecast.by_count() if count.gpus > forecast.known[-1].gpus]
        for count in beyond:
            if count is beyond[0] or (forecast.label, count.gpus) == (best.label, best.gpus):
                low, high = count.speedup_interval or (None, None)
                yield Outlook(
                    curve=forecast.label,
                    gpus=count.gpus,
                    speedup=count.speedup,
                    speedup_low=low,
                    speedup_high=high,
                    text=_outlook_text(forecast, count, plan.device, with_test=count is beyond[0]),
                )


def _outlook_text(forecast: Forecast, count: Prediction, device: str | None, *, with_test: bool) -> str:
    """Return a predicted speedup in words, or the reason why there is none. `with_test` adds the self-test."""
    ranks = count_of(count.gpus, device)
    if count.reason:
        reason = count.reason.text()
        return f"“{forecast.label}” has no prediction for {ranks} from python -m scaling.plan. {reason}"
    text = f"Predicted for “{forecast.label}” on {ranks}: {count.speedup:.2f} ({span(count.speedup_interval)})."
    if count.gpus > FAR_FACTOR * forecast.known[-1].gpus:
        text += " So far out, that is little more than a guess."
    if with_test and forecast.self_test:
        text += f" {self_test_sentence(forecast.self_test, device)}"
    return text
