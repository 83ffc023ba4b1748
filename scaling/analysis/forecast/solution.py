"""From the time of the steps to the time to solution, which also holds the start-up and the pauses."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast.costs import missed_limits, with_figures
from scaling.analysis.forecast.options import Needs, Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.phrases import joined
from scaling.analysis.remarks import Remark
from scaling.errors import UsageError

STARTUP = "start-up"
PAUSES = "checkpoints and evaluation"
LARGER_BATCH = "any further epochs that a larger global batch needs"
FLAGS = {STARTUP: "--startup 4min", PAUSES: "--pause 90s/2000", LARGER_BATCH: "--convergence"}


@dataclass(frozen=True)
class LowerBounds(Remark):
    """A time to solution leaves something out. It says what, and which flag adds that."""

    parts: Sequence[str]  # What is not included, by the keys of FLAGS.

    def text(self) -> str:
        flags = [FLAGS[part] for part in self.parts]
        return (
            f"Times and costs are lower bounds. Not included: {joined(self.parts, '; ')}. To add that: {joined(flags)}."
        )


def to_solution(option: Option, count: Prediction, baseline: Prediction, curve: Curve, needs: Needs) -> Option:
    """Return the option with the start-up and the user's stated pauses added to its time and costs.

    An option is what the work takes at one GPU count, so far for its steps alone. The user's limits are checked again
    for the longer time. `leaves_out` lists what is still unknown, and makes the time a lower bound.
    """
    if not option.wall_s:
        return option
    startup_s = _startup_s(curve, count.gpus, needs)
    leaves_out = []
    if startup_s is None:
        leaves_out.append(STARTUP)
    pauses_were_measured = all(point.pause_s for point in curve.points)
    if needs.pauses is None and not pauses_were_measured:
        leaves_out.append(PAUSES)
    # A larger global batch may need more samples. With `at_batch`, training runs have already accounted for that.
    if _batch_grows(curve, count, baseline) and not needs.at_batch:
        leaves_out.append(LARGER_BATCH)

    added_s = (startup_s or 0.0) + _pauses_s(option.wall_s, count, needs)
    wall_s = option.wall_s + added_s
    interval = None
    if option.wall_interval_s:
        shortest_s, longest_s = option.wall_interval_s
        interval = (shortest_s + added_s, longest_s + added_s)
    efficiency = option.efficiency or 0.0
    misses = with_figures(option, needs, efficiency, wall_s).misses
    worst_efficiency = min(option.efficiency_interval) if option.efficiency_interval else efficiency
    worst_wall_s = max(interval) if interval else wall_s
    at_worst = missed_limits(needs, count.gpus, worst_efficiency, worst_wall_s)
    time_ratio = wall_s / option.wall_s
    return dataclasses.replace(
        option,
        wall_s=wall_s,
        wall_interval_s=interval,
        overhead_s=added_s or None,
        gpu_hours=option.gpu_hours * time_ratio if option.gpu_hours else None,
        node_hours=option.node_hours * time_ratio if option.node_hours else None,
        cost=option.cost * time_ratio if option.cost else None,
        misses=misses,
        at_risk=tuple(limit for limit in at_worst if limit not in misses),
        leaves_out=tuple(leaves_out),
    )


def left_out(option: Option) -> Remark | None:
    """Return the note that says what the option's time lacks, and how to add that."""
    if not option.leaves_out:
        return None
    return LowerBounds(option.leaves_out)


def _startup_s(curve: Curve, gpus: int, needs: Needs) -> float | None:
    """Return the stated start-up, or else that of the nearest count that was measured."""
    if needs.startup_s is not None:
        return needs.startup_s
    measured = [point for point in curve.points if point.startup_s]
    nearest = min(measured, key=lambda point: abs(math.log(gpus / point.gpus)), default=None)
    return nearest.startup_s if nearest else None


def _pauses_s(steps_s: float, count: Prediction, needs: Needs) -> float:
    """Return the time of the stated pauses, in a run whose steps take that long."""
    total_s = 0.0
    for pause in needs.pauses or ():
        period_s = pause.every_s or (pause.every_steps or 0) * _step_s(count)
        total_s += pause.pause_s * steps_s / period_s
    return total_s


def known_step_s(count: Prediction) -> float | None:
    """Return the time of one step at that count, or None if it is not known."""
    if count.step_s:
        return count.step_s
    rate_is_in_tokens = count.samples_per_s == count.tokens_per_s  # As in a table of tokens, whose batch is in samples.
    if count.global_batch_size and count.samples_per_s and not rate_is_in_tokens:
        return count.global_batch_size / count.samples_per_s
    return None


def _step_s(count: Prediction) -> float:
    """Return the time of one step at that count. Raise UsageError if it is not known."""
    step_s = known_step_s(count)
    if step_s:
        return step_s
    raise UsageError(
        "--pause counts steps, and the time of a step is not known here. Give its period as a time, as in "
        "--pause 90s/30min."
    )


def _batch_grows(curve: Curve, count: Prediction, baseline: Prediction) -> bool:
    """Return whether the count's global batch is larger than the baseline's, or may be if the curve does not say."""
    if count.global_batch_size and baseline.global_batch_size:
        return count.global_batch_size > baseline.global_batch_size
    return curve.scaling != "strong" and count.gpus > baseline.gpus
