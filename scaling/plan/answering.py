"""Giving a summary its one answer, which is always that of a plan if there is a curve to plan for."""

from dataclasses import replace

from scaling.analysis.curves.summary import Summary
from scaling.plan.answer_parts import answer_without_curves
from scaling.plan.flags import read_flags
from scaling.plan.inputs import plan_for
from scaling.plan.planning import Plan


def answered(summary: Summary, plan: Plan | None, gpus_per_node: int | str | None = None) -> Summary:
    """Return the summary with the plan's answer, or else with that of the plan that `plan` makes without any needs.

    `gpus_per_node` is the flag of that name, for the latter.
    """
    if not summary.curves:
        return replace(summary, answer=answer_without_curves(summary))
    if plan is None:
        plan = plan_for(summary, read_flags({"gpus_per_node": gpus_per_node}), quiet=True)
    return replace(summary, answer=plan.answer)
