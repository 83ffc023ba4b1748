"""The shares of a point's lost efficiency, and their intervals. docs/diagnosis.md has the rule in words.

Everything here is a cost: the seconds of all ranks for one sample. Under perfect scaling, weak or strong, each part of
the cost stays what it is at the baseline.
"""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.breakdown import breakdown
from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.intervals import difference_reach, typical
from scaling.analysis.curves.summary import LOST_PHASES, Interval
from scaling.record.store import Run

WAITS = ("input", "straggler", "communication", "other")


@dataclass(frozen=True)
class Cost:
    """A launch's cost, or the pooled cost of several. All but the total are fractions of the total."""

    total: float
    parts: dict[str, float] | None = None  # by the names of `lost`, with the fastest rank's work as `compute`
    mean_own: float = 0.0  # over the ranks
    mean_work: float = 0.0  # as mean_own, but with the input where that cannot be told apart
    fastest_work: float = 0.0


Estimator = Callable[[Sequence[Cost], Sequence[Cost]], dict[str, float]]


def cost_of(run: Run) -> Cost:
    """Return the cost of one launch."""
    total = run.spec.gpus / samples_per_s(run.result)
    step = breakdown(run)
    if step is None:
        return Cost(total)
    return Cost(
        total,
        parts=step.shares(),
        mean_own=float(step.own_s.mean()) / step.step_s,
        mean_work=float(step.work_s.mean()) / step.step_s,
        fastest_work=step.fastest_work_s / step.step_s,
    )


def parts_of(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float] | None:
    """Return the parts of a point's step, as fractions of it. What was not seen is left to `other`."""
    cost = _pooled(launches)
    ideal = _pooled(baseline)
    return _parts(cost, ideal if ideal.parts else cost)


def shares_of(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float | None]:
    """Return the efficiency that each part loses. The shares add up to the whole loss, and None is unknown."""
    shares = _without_hidden_losses(_growth(launches, baseline))
    return {part: shares.get(part) for part in LOST_PHASES}


def share_intervals(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, Interval | None]:
    """Return each share's 95% interval: Welch's, on the jackknife's pseudo-values of the launches of each count."""
    intervals: dict[str, Interval | None] = dict.fromkeys(LOST_PHASES)
    if any(sum(cost.parts is not None for cost in costs) < 2 for costs in (launches, baseline)):
        return intervals
    half_widths = _half_widths(_growth, launches, baseline)
    if "compute" in half_widths:
        # The reference stays at the ideal over a range of work, and would seem to be known exactly there.
        follows_fastest = _growth_of_fastest(launches, baseline)["compute"] > 0
        followed = _growth_of_fastest if follows_fastest else _growth_of_mean
        half_widths["compute"] = _half_widths(followed, launches, baseline)["compute"]
    for part, share in shares_of(launches, baseline).items():
        if share is not None:
            half_width = 0.0 if launches is baseline else half_widths[part]
            intervals[part] = share - half_width, share + half_width
    return intervals


def _growth(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float]:
    """Return by how much each part that is known costs more than at the baseline, as a fraction of the whole cost."""
    cost = _pooled(launches)
    ideal = _pooled(baseline)
    return _difference(_parts(cost, ideal), _parts(ideal, ideal), efficiency=ideal.total / cost.total)


def _growth_of_fastest(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float]:
    """As `_growth`, for the fastest rank's own work alone."""
    cost = _pooled(launches)
    assert cost.parts
    return {"compute": cost.parts["compute"] - _ideal_work(cost, _pooled(baseline))}


def _growth_of_mean(launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float]:
    """As `_growth`, for the mean of the ranks' own work alone."""
    cost = _pooled(launches)
    return {"compute": cost.mean_own - _ideal_work(cost, _pooled(baseline))}


def _ideal_work(cost: Cost, ideal: Cost) -> float:
    """Return the baseline's own work, as a fraction of this cost."""
    return ideal.mean_own * ideal.total / cost.total


def _difference(now: dict[str, float] | None, then: dict[str, float] | None, efficiency: float) -> dict[str, float]:
    if not (now and then):
        return {}
    seen = now.keys() & then.keys()
    ideal = _only(seen, then)
    return {part: fraction - efficiency * ideal[part] for part, fraction in _only(seen, now).items()}


def _half_widths(estimate: Estimator, launches: Sequence[Cost], baseline: Sequence[Cost]) -> dict[str, float]:
    now = [estimate(rest, baseline) for rest in _leaving_one_out(launches)]
    then = [estimate(launches, rest) for rest in _leaving_one_out(baseline)]
    parts = estimate(launches, baseline)
    return {part: difference_reach(_pseudo_values(now, part), _pseudo_values(then, part)) for part in parts}


def _pooled(launches: Sequence[Cost]) -> Cost:
    total = typical([launch.total for launch in launches])
    known = [launch for launch in launches if launch.parts]
    all_parts = [launch.parts for launch in launches if launch.parts]
    if not known:
        return Cost(total)
    seen = set(LOST_PHASES).intersection(*all_parts)
    all_parts = [_only(seen, parts) for parts in all_parts]
    return Cost(
        total,
        parts={part: statistics.fmean(parts[part] for parts in all_parts) for part in all_parts[0]},
        mean_own=statistics.fmean(launch.mean_own for launch in known),
        mean_work=statistics.fmean(launch.mean_work for launch in known),
        fastest_work=statistics.fmean(launch.fastest_work for launch in known),
    )


def _parts(cost: Cost, ideal: Cost) -> dict[str, float] | None:
    """Return the parts with `compute` at the reference, so that work which only moved between ranks counts once."""
    if cost.parts is None or ideal.parts is None:
        return None
    parts = dict(cost.parts)
    if "compute" not in parts:
        return parts
    scale = ideal.total / cost.total
    own = _reference(_ideal_work(cost, ideal), parts["compute"], cost.mean_own) - parts["compute"]
    work = _reference(scale * ideal.mean_work, cost.fastest_work, cost.mean_work) - cost.fastest_work
    parts["compute"] += own
    parts["straggler"] -= work
    parts["other"] += work - own
    return parts


def _reference(ideal: float, fastest: float, mean: float) -> float:
    """Return the work that counts as every rank's. What the critical rank has beyond it makes the others wait."""
    return min(max(ideal, fastest), mean)


def _without_hidden_losses(shares: dict[str, float]) -> dict[str, float]:
    """If a share exceeds the whole loss, set the waits that shrank against the shares that grew.

    A loader goes on while the ranks compute, so a step that waited for it can compute for longer at no cost.
    """
    if not shares or max(shares.values()) <= sum(shares.values()):
        return shares
    shrunk = {part: share for part, share in shares.items() if share < 0 and part in WAITS}
    grown = {part: share for part, share in shares.items() if share > 0}
    hidden = min(-sum(shrunk.values()), sum(grown.values()))
    result = dict(shares)
    for group in (shrunk, grown):
        for part, share in group.items():
            result[part] = share * (1 - hidden / abs(sum(group.values())))
    return result


def _only(seen: set[str], parts: dict[str, float]) -> dict[str, float]:
    """Return the parts with those that are not among `seen` added to `other`."""
    kept = {part: fraction for part, fraction in parts.items() if part in seen}
    kept["other"] += sum(fraction for part, fraction in parts.items() if part not in seen)
    return kept


def _leaving_one_out(launches: Sequence[Cost]) -> list[list[Cost]]:
    return [[*launches[:index], *launches[index + 1 :]] for index in range(len(launches))]


def _pseudo_values(estimates: Sequence[dict[str, float]], part: str) -> list[float]:
    """Only their spread is used, so they lack the constant that would centre them on the estimate."""
    return [-(len(estimates) - 1) * estimate[part] for estimate in estimates]
