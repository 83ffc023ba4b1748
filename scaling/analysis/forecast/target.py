"""From throughput to the time that it takes to reach a target."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scaling.analysis.convergence.law import WorkLaw
from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.curves.intervals import scaled
from scaling.analysis.curves.summary import Curve, Interval
from scaling.analysis.forecast.costs import missed_limits
from scaling.analysis.forecast.options import Needs, Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.errors import UsageError

# Among an option's misses:
UNREACHED = "target"  # the runs at its global batch, or at a smaller one, never got there
UNTRAINED = "trained range"  # its global batch lies outside those of the runs that got there


@dataclass(frozen=True)
class Target:
    """Training runs to a target, with their law of the work that each global batch size needs."""

    law: WorkLaw
    convergence: Convergence


class _HalfWidths(NamedTuple):
    """How far an interval goes below and above its value, as logarithms."""

    down: float
    up: float

    def of_reciprocal(self) -> "_HalfWidths":
        """Return the half-widths of 1 / value, whose low end comes from the value's high end."""
        return _HalfWidths(down=self.up, up=self.down)


def with_work(count: Prediction, baseline: Prediction, law: WorkLaw) -> Prediction:
    """Return the prediction for a GPU count with its work ratio, and its speedup in reaching the training target.

    The work ratio is the samples needed at its global batch over those needed at the baseline's, as `law` gives them.
    The speedup to the target is the speedup in throughput divided by that ratio.
    """
    ratio, ratio_interval = _work_ratio(law, count.global_batch_size, baseline.global_batch_size)
    count = dataclasses.replace(count, work_ratio=ratio, work_ratio_interval=ratio_interval)
    if not count.speedup:
        return count
    speedup = count.speedup / ratio
    interval = with_work_uncertainty(speedup, scaled(count.speedup_interval, 1 / ratio), (ratio, ratio_interval))
    return dataclasses.replace(count, speedup_to_target=speedup, speedup_to_target_interval=interval)


def with_work_uncertainty(
    gain: float, interval: Interval | None, work_ratio: tuple[float, Interval]
) -> Interval | None:
    """Return the interval of a gain in speed, widened by the uncertainty of the work that training needs.

    `work_ratio` is the factor by which that work grows, with its interval. The gain and `interval` have already been
    divided by the factor.
    """
    ratio, ratio_interval = work_ratio
    work_error = _half_widths(ratio, ratio_interval).of_reciprocal()  # More work is less gain.
    return _combined_interval(gain, _half_widths(gain, interval), work_error)


def check_batch(curve: Curve, baseline: Prediction) -> None:
    """Raise UsageError if the curve's global batch is unknown, unless strong scaling keeps it fixed."""
    if not baseline.global_batch_size and curve.scaling != "strong":
        raise UsageError(
            f'--convergence needs the global batch at each count, and "{curve.label}" does not tell it. Give the table '
            "a column batch_size, or give --batch-size with that of one GPU."
        )


def with_its_work(needs: Needs, target: Target, curve: Curve, batch: int | None) -> Needs:
    """Return the plan's needs with `at_batch` set to that global batch, and the amount of training filled in.

    The amount is the samples or epochs that reach the target at that batch, as the training runs predict. It is not
    filled in if the user stated an amount, or if the curve has no rate in that unit.
    """
    needs = dataclasses.replace(needs, at_batch=batch)
    if needs.has_work or not batch:
        return needs
    first = curve.points[0]
    unit = target.convergence.unit
    work, _ = target.law.work(batch)
    if unit == "samples" and first.samples_per_s:
        return dataclasses.replace(needs, from_runs=True, samples=work)
    if unit == "epochs" and first.epoch_s:
        return dataclasses.replace(needs, from_runs=True, epochs=work)
    return needs


def to_target(option: Option, count: Prediction, law: WorkLaw, needs: Needs) -> Option:
    """Return the option with its efficiency, time and costs for training until the target is reached.

    An option is what the work takes at one GPU count. A larger global batch needs more samples, as `law` says. The
    user's limits are checked again, and one that is missed only at the bad end of the intervals is "at risk".
    """
    option = _with_efficiency_to_target(option, count)
    option = _with_time_to_target(option, count.global_batch_size, law, needs)
    gpus = option.gpus or 0
    efficiency = option.efficiency or 0.0
    misses = missed_limits(needs, gpus, efficiency, option.wall_s) + missed_runs(count.global_batch_size, law)
    worst_efficiency = option.efficiency_interval[0] if option.efficiency_interval else efficiency
    worst_wall_s = option.wall_interval_s[1] if option.wall_interval_s else option.wall_s
    at_worst = missed_limits(needs, gpus, worst_efficiency, worst_wall_s)
    return dataclasses.replace(option, misses=misses, at_risk=tuple(limit for limit in at_worst if limit not in misses))


def backed_by_runs(counts: Sequence[Prediction], law: WorkLaw) -> list[Prediction]:
    """Return the counts at whose global batch the runs show that training reaches the target."""
    return [count for count in counts if not missed_runs(count.global_batch_size, law)]


def _work_ratio(law: WorkLaw, batch: int | None, baseline: int | None) -> tuple[float, Interval]:
    """Return the work to the target at `batch` over that at `baseline`, and its interval.

    The batch is unknown only under strong scaling, which keeps it the same. The ratio is then 1.
    """
    if batch and baseline:
        return law.ratio(batch, baseline)
    return 1.0, (1.0, 1.0)


def _with_efficiency_to_target(option: Option, count: Prediction) -> Option:
    """Return the option with its efficiency divided by the factor by which its global batch needs more samples.

    The interval combines the uncertainty of the throughput with that of this factor, the count's `work_ratio`.
    """
    ratio = count.work_ratio or 1.0
    efficiency = (option.efficiency or 0.0) / ratio
    work_error = _half_widths(ratio, count.work_ratio_interval).of_reciprocal()  # More work is less efficiency.
    throughput_error = _half_widths(option.efficiency or 1.0, option.efficiency_interval)
    interval = _combined_interval(efficiency, throughput_error, work_error)
    return dataclasses.replace(option, efficiency=efficiency, efficiency_interval=interval)


def _with_time_to_target(option: Option, batch: int | None, law: WorkLaw, needs: Needs) -> Option:
    """Return the option with its time and costs scaled to the work that its global batch needs to reach the target.

    The option's figures are for the work at the global batch `needs.at_batch`. `law` says how the work changes from
    there to `batch`.
    """
    ratio, ratio_interval = _work_ratio(law, batch, needs.at_batch)
    if batch and needs.from_runs:  # The amount of work was estimated from training runs, so all of it is uncertain.
        work, work_interval = law.work(batch)
        work_error = _half_widths(work, work_interval)
    else:  # Only the work's growth with the batch is uncertain.
        work_error = _half_widths(ratio, ratio_interval)
    interval_s = None
    if option.wall_s:
        time_error = _half_widths(option.wall_s, option.wall_interval_s)
        interval_s = _combined_interval(option.wall_s * ratio, time_error, work_error)
    return dataclasses.replace(
        option,
        work_factor=ratio,
        wall_s=_times(option.wall_s, ratio),
        wall_interval_s=interval_s,
        gpu_hours=_times(option.gpu_hours, ratio),
        node_hours=_times(option.node_hours, ratio),
        cost=_times(option.cost, ratio),
        energy_kwh=_times(option.energy_kwh, ratio),
    )


def _times(amount: float | None, factor: float) -> float | None:
    """Return the amount times the factor, or None for an unknown amount."""
    return None if amount is None else amount * factor


def missed_runs(batch: int | None, law: WorkLaw) -> tuple[str, ...]:
    """Return why the training runs rule out that global batch: (UNREACHED,), (UNTRAINED,), or () if they do not.

    UNREACHED means that training is not expected to reach the target at that batch. UNTRAINED means that the batch lies
    outside the range of those that reached it.
    """
    if batch is None:
        return ()
    if batch >= law.unreached_from:  # Runs failed at this batch or a smaller one, and no larger batch succeeded.
        return (UNREACHED,)
    if not law.covers(batch):
        return (UNTRAINED,)
    if any(level.batch == batch and not level.reached for level in law.levels):
        return (UNREACHED,)
    return ()


def _half_widths(value: float, interval: Interval | None) -> _HalfWidths:
    """Return how far the interval goes below and above the value, as logarithms."""
    if interval is None:
        return _HalfWidths(down=0.0, up=0.0)
    low, high = interval
    return _HalfWidths(down=math.log(value / low), up=math.log(high / value))


def _combined_interval(value: float, first: _HalfWidths, second: _HalfWidths) -> Interval | None:
    """Return the interval about the value that two independent errors give together, or None if both are 0.

    Each error says how far it goes below and above the value, as logarithms.
    """
    down = math.hypot(first.down, second.down)
    up = math.hypot(first.up, second.up)
    if down + up <= 1e-12:
        return None
    return value / math.exp(down), value * math.exp(up)
