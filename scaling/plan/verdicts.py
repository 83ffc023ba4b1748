"""The verdict of an answer: how the planned curves scale, as far as that was measured."""

from collections.abc import Sequence

from scaling.analysis.curves.summary import Curve, Summary
from scaling.analysis.findings.caveats import is_void
from scaling.analysis.forecast.options import MEASURED
from scaling.analysis.forecast.target import UNTRAINED
from scaling.plan.planning import Plan
from scaling.record.spec import count_of
from scaling.report import tables


def verdict_on(summary: Summary, plan: Plan) -> tuple[str, Curve]:
    """Return the sentences that say how the plan's curves scale, and the curve that they are about.

    Of several variants, that is the fastest at the largest count that they share, unless the plan is to a target.
    """
    planned = planned_curves(summary, plan)
    void = [curve for curve in planned if is_void(curve)]
    if void and plan.recommendation.withheld:
        return f"There is no verdict on “{void[0].label}”, since its rates cannot be trusted.", void[0]
    if plan.convergence:
        return _to_target(planned[0], plan), planned[0]
    by_label = {curve.label: curve for curve in planned}
    races = [fastest for fastest in summary.fastest if {fastest.label, fastest.runner_up} <= by_label.keys()]
    if not races:
        return _of_throughput(planned[0], plan), planned[0]
    race = races[-1]
    is_tied_with_the_plans = race.is_clear is False and race.runner_up == plan.label
    winner = by_label[plan.label if is_tied_with_the_plans else race.label]
    return f"{tables.fastest_sentence(race)} {_of_throughput(winner, plan)}", winner


def planned_curves(summary: Summary, plan: Plan) -> list[Curve]:
    """Return the curves that the plan chose among. The first is the one that it is about."""
    by_label = {curve.label: curve for curve in summary.curves}
    return [by_label[forecast.label] for forecast in (plan, *plan.variants)]


def is_what_if(plan: Plan) -> bool:
    """Return whether the plan is for other conditions than were measured, such as another link or batch size."""
    return any(count.basis not in MEASURED for count in plan.known)


def _of_throughput(curve: Curve, plan: Plan) -> str:
    """Return the curve's speedup at its largest count, or its rate if it has only one count."""
    subject = f"As measured, “{curve.label}”" if is_what_if(plan) else f"“{curve.label}”"
    last = curve.points[-1]
    ranks = count_of(last.gpus, curve.device)
    if len(curve.points) == 1:
        rate = tables.shown_rate(curve, last)
        result = f"trains {tables.figure(rate)} {curve.unit} a second" if rate else "was timed"
        return f"{subject} {result} on {ranks}. A speedup needs a second count."
    interval = f" (95% interval {tables.span(last.speedup_ci)})" if last.speedup_ci else ""
    text = f"{subject} runs {last.speedup:.2f} times as fast{interval} on {ranks} as on {curve.baseline_gpus}"
    if plan.variants or plan.convergence:  # The plan's efficiency is then another, and one answer has room for one.
        return f"{text}."
    return f"{text}, an efficiency of {last.efficiency:.0%}."


def _to_target(curve: Curve, plan: Plan) -> str:
    """Return the speedup to the target at the largest measured count whose global batch the training runs cover."""
    trained = {option.gpus for option in plan.options if option.label == plan.label and UNTRAINED not in option.misses}
    counts = [count for count in plan.known[1:] if count.gpus in trained and count.speedup_to_target]
    if not counts:
        return f"{_of_throughput(curve, plan)} The training runs do not show its speed to the target there."
    count = counts[-1]
    verb = "has" if count.basis in MEASURED else "is predicted to have"
    return (
        f"On {count_of(count.gpus, curve.device)}, “{curve.label}” {verb} {count.speedup:.2f} times the throughput of "
        f"{curve.baseline_gpus}, and {count.speedup_to_target:.2f} times the speed to the target."
    )


def among_all_curves(curves: Sequence[Curve]) -> tuple[str, list[Curve]]:
    """Return a sentence that sets the verdict among curves that the plan left aside, and the curves that it names.

    It gives their lowest and highest efficiency. That falls with the count, so they must share a count and a baseline.
    """
    with_speedup = [curve for curve in curves if len(curve.points) > 1 and not is_void(curve)]
    baselines = {(curve.device, curve.baseline_gpus) for curve in with_speedup}
    counts_by_curve = [{point.gpus for point in curve.points[1:]} for curve in with_speedup]
    are_comparable = len(with_speedup) > 1 and len(baselines) == 1 and set.intersection(*counts_by_curve)
    if not are_comparable:
        return f"That is one of {len(curves)} curves.", []
    gpus = max(set.intersection(*counts_by_curve))

    def efficiency(curve: Curve) -> float:
        return next(point.efficiency for point in curve.points if point.gpus == gpus)

    worst, *_, best = sorted(with_speedup, key=efficiency)
    sentence = (
        f"Among all {len(curves)} curves on {count_of(gpus, best.device)}, efficiency runs from "
        f"{efficiency(worst):.0%} for “{worst.label}” to {efficiency(best):.0%} for “{best.label}”. A slower step "
        "scales more easily, so compare their rates too."
    )
    return sentence, [worst, best]
