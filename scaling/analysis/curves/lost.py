"""The shares of a point's lost efficiency, and their intervals. docs/diagnosis.md has the rule in words.

Everything here is a cost: the seconds that all ranks together spend on one sample. Under perfect scaling, weak or
strong, each part of the cost stays what it is at the baseline. So a part's share of the lost efficiency is the amount
by which its cost has grown, as a fraction of the whole cost.
"""

import dataclasses
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.breakdown import Breakdown
from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.intervals import geometric_mean, welch_half_width
from scaling.analysis.curves.summary import LOST_PHASES, Interval, parts_to_show
from scaling.record.store import Run

WAITING_PARTS = ("input", "straggler", "communication", "pipeline", "other")  # All but "compute".


@dataclass(frozen=True)
class Cost:
    """The cost of a sample in one launch, or in several pooled. All fields but `total` are fractions of the total."""

    total: float  # The seconds that all ranks together spend on one sample.
    parts: dict[str, float] | None = None  # By the names in LOST_PHASES. "compute" is the fastest rank's own work.
    mean_own: float = 0.0  # The ranks' mean own work, which is without any waiting.
    mean_work: float = 0.0  # The same, but with the input where that cannot be timed apart.
    fastest_work: float = 0.0  # As `mean_work`, for the rank that had least in each step.


# A function that takes the costs of a point's launches and of the baseline's, and returns a figure for each part.
Estimator = Callable[[Sequence[Cost], Sequence[Cost]], dict[str, float]]


def cost_of(run: Run, step: Breakdown | None) -> Cost:
    """Return the rank-seconds that a sample cost in that launch, split as its step is if there is a breakdown."""
    total = run.spec.gpus / samples_per_s(run.result)
    if step is None:
        return Cost(total)
    return Cost(
        total,
        parts=step.shares(),
        mean_own=float(step.own_s.mean()) / step.step_s,
        mean_work=float(step.work_s.mean()) / step.step_s,
        fastest_work=step.fastest_work_s / step.step_s,
    )


def with_pipeline_part(cost: Cost) -> Cost:
    """Return the cost with a part "pipeline", which is 0 if the launch had one stage. It can then be set beside any."""
    if cost.parts is None:
        return cost
    return dataclasses.replace(cost, parts={**cost.parts, "pipeline": cost.parts.get("pipeline", 0.0)})


def parts_of(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float] | None:
    """Return the parts of a step, such as "input" and "compute", as fractions of it. Return None if none were timed.

    `launches` are those of one GPU count. `baseline` are those of the smallest count, whose work decides how much of a
    slow rank's time is "compute" and how much is "straggler". A part that could not be timed is counted in "other".
    """
    cost = _pooled(launches)
    ideal = _pooled(baseline)
    if not ideal.parts:  # The baseline's parts are unknown, so the launches serve as their own baseline.
        ideal = cost
    return _rebalanced_parts(cost, ideal)


def shares_of(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float | None]:
    """Return the efficiency that each part of the step loses, or None where unknown. They add up to the whole loss."""
    shares = _offset_gains_against_losses(_cost_growth_by_part(launches, baseline))
    return {part: shares.get(part) for part in parts_to_show(shares)}


def share_intervals(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, Interval | None]:
    """Return the 95% interval of the efficiency that each part of the step loses, by the jackknife over launches.

    There are no intervals unless both the point and the baseline have two launches whose step was split into parts.
    """
    shares = shares_of(launches, baseline)
    intervals: dict[str, Interval | None] = dict.fromkeys(shares)
    split_launches = sum(cost.parts is not None for cost in launches)
    split_baseline_launches = sum(cost.parts is not None for cost in baseline)
    if split_launches < 2 or split_baseline_launches < 2:
        return intervals
    half_widths = _jackknife_half_widths(_cost_growth_by_part, launches, baseline)
    if "compute" in half_widths:
        half_widths["compute"] = _compute_half_width(launches, baseline)
    for part, share in shares.items():
        if share is not None:
            half_width = 0.0 if launches is baseline else half_widths[part]  # The baseline loses nothing by definition.
            intervals[part] = (share - half_width, share + half_width)
    return intervals


def _compute_half_width(launches: Sequence[Cost], baseline: Sequence[Cost]) -> float:
    """Return half the width of the 95% interval of the efficiency that is lost to slower computing.

    That loss is defined as exactly 0 while the baseline's computing time lies between the fastest rank's and the ranks'
    mean, so its own jackknife would show no noise there. The noise of one of those two times is used instead.
    """
    even_the_fastest_has_slowed = _growth_of_fastest(launches, baseline)["compute"] > 0
    estimator = _growth_of_fastest if even_the_fastest_has_slowed else _growth_of_mean
    return _jackknife_half_widths(estimator, launches, baseline)["compute"]


def _cost_growth_by_part(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float]:
    """Return how much more each part of the step costs than at the baseline, as a fraction of the whole cost.

    A part that only one of the two shows is counted in "other". The result is empty if either shows no parts.

    A cost is the time that all ranks together spend on one sample, so each result is the efficiency lost to that part.
    """
    cost = _pooled(launches)
    ideal = _pooled(baseline)
    parts = _rebalanced_parts(cost, ideal)
    ideal_parts = _rebalanced_parts(ideal, ideal)
    if not parts or not ideal_parts:
        return {}
    seen_in_both = parts.keys() & ideal_parts.keys()
    parts = _with_rest_in_other(parts, seen_in_both)
    ideal_parts = _with_rest_in_other(ideal_parts, seen_in_both)
    efficiency = ideal.total / cost.total  # It turns a fraction of the baseline's cost into one of this cost.
    return {part: fraction - efficiency * ideal_parts[part] for part, fraction in parts.items()}


def _growth_of_fastest(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float]:
    """Return how much more the fastest rank's own work costs than the baseline's, as a fraction of the whole cost.

    A cost is the time that all ranks together spend on one sample, and own work is the time without any waiting. The
    result has the one key "compute", since the jackknife takes figures by part of the step.
    """
    cost = _pooled(launches)
    assert cost.parts
    return {"compute": cost.parts["compute"] - _baseline_compute_fraction(cost, _pooled(baseline))}


def _growth_of_mean(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float]:
    """Return how much more the ranks' mean own work costs than the baseline's, as a fraction of the whole cost.

    A cost is the time that all ranks together spend on one sample, and own work is the time without any waiting. The
    result has the one key "compute", since the jackknife takes figures by part of the step.
    """
    cost = _pooled(launches)
    return {"compute": cost.mean_own - _baseline_compute_fraction(cost, _pooled(baseline))}


def _baseline_compute_fraction(cost: Cost, ideal: Cost) -> float:
    """Return the baseline's computing time for a sample, as a fraction of the whole time for a sample in `cost`.

    `ideal` is the baseline's cost, and its `mean_own` is the fraction of that in which ranks compute and don't wait.
    """
    return ideal.mean_own * ideal.total / cost.total


def _jackknife_half_widths(estimate: Estimator, launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float]:
    """Return half the width of the 95% interval of each figure that `estimate` gives.

    The estimate is repeated with each launch left out in turn, first the point's and then the baseline's. The interval
    is Welch's, on the two sets of pseudo-values that this gives.
    """
    without_a_launch = [estimate(rest, baseline) for rest in _leaving_one_out(launches)]
    without_a_baseline = [estimate(launches, rest) for rest in _leaving_one_out(baseline)]
    return {
        part: welch_half_width(_pseudo_values(without_a_launch, part), _pseudo_values(without_a_baseline, part))
        for part in estimate(launches, baseline)
    }


def _pooled(launches: Sequence[Cost]) -> Cost:
    """Return the cost of several launches as one: the geometric mean of the totals, and the mean of each fraction.

    The fractions come from the launches that have them. A part that some of those lack is counted in "other".
    """
    total = geometric_mean([launch.total for launch in launches])
    with_parts = [launch for launch in launches if launch.parts]
    if not with_parts:
        return Cost(total)
    parts_by_launch = [launch.parts for launch in launches if launch.parts]
    seen_in_all = set(LOST_PHASES).intersection(*parts_by_launch)
    parts_by_launch = [_with_rest_in_other(parts, seen_in_all) for parts in parts_by_launch]
    return Cost(
        total,
        parts={part: statistics.fmean(parts[part] for parts in parts_by_launch) for part in parts_by_launch[0]},
        mean_own=statistics.fmean(launch.mean_own for launch in with_parts),
        mean_work=statistics.fmean(launch.mean_work for launch in with_parts),
        fastest_work=statistics.fmean(launch.fastest_work for launch in with_parts),
    )


def _rebalanced_parts(cost: Cost, ideal: Cost) -> dict[str, float] | None:
    """Return the parts of `cost` as fractions, after moving some time from "straggler" to "compute".

    `cost` is the time for a sample at some GPU count, and `ideal` is that at the baseline. Return None if either has no
    parts.

    Suppose that each rank computed for 10 ms at the baseline, and now one takes 8 ms and the other 12 ms. `cost.parts`
    has 8 ms of "compute" (the fastest rank) and 4 ms of "straggler" (the wait for the slowest). That looks like a gain
    of 2 ms and a loss of 4 ms, though work only moved between the ranks. The result has 10 ms and 2 ms instead.
    """
    if cost.parts is None or ideal.parts is None:
        return None
    parts = dict(cost.parts)
    if "compute" not in parts:
        return parts

    # The baseline's times, converted to fractions of this count's time for a sample.
    efficiency = ideal.total / cost.total
    added_to_compute = _moved_work(efficiency * ideal.mean_own, fastest=parts["compute"], mean=cost.mean_own)
    # A straggler's time also includes any input that could not be timed apart from computing.
    taken_from_straggler = _moved_work(efficiency * ideal.mean_work, fastest=cost.fastest_work, mean=cost.mean_work)
    moved_input = taken_from_straggler - added_to_compute

    parts["compute"] += added_to_compute
    parts["straggler"] -= taken_from_straggler
    parts["other"] += moved_input
    return parts


def _moved_work(baseline: float, *, fastest: float, mean: float) -> float:
    """Return how much work the fastest rank has passed to the others, given three times for a rank's work.

    That is how far it lies below the baseline. It cannot have passed on more than it lies below the mean.
    """
    time_without_moving = min(max(baseline, fastest), mean)
    return time_without_moving - fastest


def _offset_gains_against_losses(shares: dict[str, float]) -> dict[str, float]:
    """Return each part's share of the lost efficiency, with gains from shorter waits offset against the losses.

    This is done only if one part seems to lose more than all parts together. That happens when a step that used to wait
    for its loader computes for longer at no cost, and shows a large loss to computing beside a gain (a negative share)
    in input. The gains and the losses are both scaled down by the same amount, so the sum stays the same.
    """
    if not shares or max(shares.values()) <= sum(shares.values()):
        return shares
    gains = {part: share for part, share in shares.items() if share < 0 and part in WAITING_PARTS}
    losses = {part: share for part, share in shares.items() if share > 0}
    total_gain = -sum(gains.values())
    total_loss = sum(losses.values())
    cancelled = min(total_gain, total_loss)
    result = dict(shares)
    for part, share in gains.items():
        result[part] = share * (1 - cancelled / total_gain)
    for part, share in losses.items():
        result[part] = share * (1 - cancelled / total_loss)
    return result


def _with_rest_in_other(parts: dict[str, float], names: set[str]) -> dict[str, float]:
    """Return only the parts with those names, after adding all the remaining ones to the part "other"."""
    kept = {part: fraction for part, fraction in parts.items() if part in names}
    kept["other"] += sum(fraction for part, fraction in parts.items() if part not in names)
    return kept


def _leaving_one_out(launches: Sequence[Cost]) -> list[list[Cost]]:
    """Return, for each launch, the list of all the other launches."""
    return [[*launches[:index], *launches[index + 1 :]] for index in range(len(launches))]


def _pseudo_values(estimates: Sequence[dict[str, float]], part: str) -> list[float]:
    """Return the jackknife's pseudo-values for one part, from the estimates that each left one launch out.

    Of n launches, a pseudo-value is n x (the estimate from all) - (n - 1) x (the estimate without one). The first term
    is left out here: it is the same for every launch, and only the spread of the values is used.
    """
    n = len(estimates)
    return [-(n - 1) * estimate[part] for estimate in estimates]
