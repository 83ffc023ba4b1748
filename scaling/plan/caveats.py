"""Whether a recommendation survives the caveats on its input, and the width of its intervals."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from scaling.analysis.curves.speedup import Superlinear
from scaling.analysis.curves.summary import Curve
from scaling.analysis.curves.table_notes import FlatRate
from scaling.analysis.findings.caveats import caveats_of, is_void, possible_rate_error
from scaling.analysis.findings.pooling import Overlapped
from scaling.analysis.findings.stability import Noisy
from scaling.analysis.forecast.costs import with_figures
from scaling.analysis.forecast.options import MEASURED, Needs, Option
from scaling.analysis.remarks import Remark
from scaling.plan.advice import StatedCaveat, Withheld
from scaling.plan.choice import Recommendation, best_of, not_past_the_floor

NOISE = (Noisy, Overlapped)  # With these caveats, a measured count may lie anywhere in its interval.


def with_caveats(
    advice: Recommendation, curves: Sequence[Curve], options: Sequence[Option], needs: Needs
) -> Recommendation:
    """Return the advice with the curves' caveats beside it, or withhold it if one of them could change it.

    A caveat is a warning about the measurements, such as that they are noisy. `options` are the choices from which the
    advice was picked: each variant of the job at each GPU count.
    """
    stated = []
    noise_overturns = _noise_overturns(curves, options, needs)
    for curve in curves:
        label = curve.label if len(curves) > 1 else None
        for caveat in caveats_of(curve):
            is_settled = _is_settled_by_chosen_variant(caveat, advice, curves)
            overturns = not is_settled and _overturns(caveat, curve.label, options, needs)
            if isinstance(caveat, NOISE) and noise_overturns:
                overturns = True
            stated.append(StatedCaveat(caveat, label, overturns))
    if any(caveat.overturns for caveat in stated):
        return Recommendation(gpus=None, message=Withheld(), doubts=stated, withheld=True)
    return replace(advice, doubts=stated)


def undecided(options: Sequence[Option], needs: Needs) -> Option | None:
    """Return the first option whose uncertainty could change the recommended GPU count, or None if there is none.

    Each option in turn is moved to the slow and to the fast end of its interval, and the count is chosen again.
    """
    chosen = _chosen_count(options, needs)
    for option in options:
        for at_end in (_at_slow_end(option, needs), _at_fast_end(option, needs)):
            changed = [at_end if other is option else other for other in options]
            if _chosen_count(changed, needs) != chosen:
                return option
    return None


def _is_settled_by_chosen_variant(caveat: Remark, advice: Recommendation, curves: Sequence[Curve]) -> bool:
    """Return whether the caveat is a `FlatRate` that the recommended variant's own curve answers.

    `FlatRate` warns that a table's rate does not rise with the count, so that its column may hold each GPU's rate and
    not the total. That withholds a recommendation as a rule. But all variants are read from the same column. If the
    recommended one has no such caveat, its rate does rise, so the column holds totals and the flat variant merely
    scales badly. The caveat is then still printed, but withholds nothing.
    """
    if not isinstance(caveat, FlatRate):
        return False
    chosen = next((curve for curve in curves if curve.label == advice.label), None)
    return chosen is not None and not is_void(chosen)


def _overturns(caveat: Remark, label: str, options: Sequence[Option], needs: Needs) -> bool:
    """Return whether another GPU count would be chosen if the caveat proved true.

    The caveat is a warning about the measurements of the curve with that `label`. The choice is made again for each way
    in which that curve's options might be wrong.
    """
    if possible_rate_error(caveat) == math.inf:  # The curve's rates may be anything.
        return True
    affected = [option for option in options if option.label == label]
    others = [option for option in options if option.label != label]
    if not affected:
        return False
    return _changes_count(_scenarios(caveat, affected, needs), affected, others, needs)


def _noise_overturns(curves: Sequence[Curve], options: Sequence[Option], needs: Needs) -> bool:
    """Return whether another GPU count would be chosen if all noisy curves erred in the same direction.

    Taken one at a time, each noisy variant could stand in for another at the chosen count.
    """
    noisy_labels = {curve.label for curve in curves for caveat in caveats_of(curve) if isinstance(caveat, NOISE)}
    affected = [option for option in options if option.label in noisy_labels]
    others = [option for option in options if option.label not in noisy_labels]
    return _changes_count(_at_each_end(affected, needs), affected, others, needs)


def _changes_count(
    scenarios: Iterable[Sequence[Option]], affected: Sequence[Option], others: Sequence[Option], needs: Needs
) -> bool:
    """Return whether another GPU count is chosen if one of the scenarios takes the place of the affected options."""
    chosen = _chosen_count([*affected, *others], needs)
    # A measured count that falls below the efficiency floor takes the predictions beyond it along.
    return any(_chosen_count(not_past_the_floor([*scenario, *others]), needs) != chosen for scenario in scenarios)


def _at_each_end(options: Sequence[Option], needs: Needs) -> Iterator[list[Option]]:
    """Yield the options with all measured ones at the slow end of their intervals, and then at the fast end."""
    for at_end in (_at_slow_end, _at_fast_end):
        yield [at_end(option, needs) if option.basis in MEASURED else option for option in options]


def _scenarios(caveat: Remark, options: Sequence[Option], needs: Needs) -> Iterator[list[Option]]:
    """Yield what the list of options might really be if a warning about their measurements is true.

    `options` has the time and efficiency of one curve at each GPU count, with the baseline first. Each yielded list is
    a changed copy of it.
    """
    baseline, *larger = options
    if isinstance(caveat, NOISE):
        yield from _at_each_end(options, needs)
    elif isinstance(caveat, Superlinear):  # A slow baseline flatters every efficiency that was measured against it.
        excess = caveat.speedup / caveat.ideal
        yield [baseline, *(_without_superlinear_gain(option, excess, needs) for option in larger)]
    # Any caveat may also mean that the rates are too low or too high. The baseline's efficiency is 1 by definition.
    error_factor = 1 + possible_rate_error(caveat)
    for factor in (error_factor, 1 / error_factor):
        scenario = [_scaled(baseline, needs, efficiency_factor=1.0, rate_factor=factor)]
        scenario += [_scaled(option, needs, efficiency_factor=factor, rate_factor=factor) for option in larger]
        yield scenario


def _scaled(option: Option, needs: Needs, *, efficiency_factor: float, rate_factor: float) -> Option:
    """Return the option with its efficiency and its rate multiplied by those factors."""
    wall_s = option.wall_s / rate_factor if option.wall_s else None
    return with_figures(option, needs, (option.efficiency or 0.0) * efficiency_factor, wall_s)


def _without_superlinear_gain(option: Option, excess: float, needs: Needs) -> Option:
    """Return the option with its efficiency divided by `excess`, the factor by which a speedup passed the ideal."""
    efficiency = option.efficiency or 0.0
    # A predicted efficiency of 100% or more has left the superlinear gain out already, so it is not divided again.
    already_corrected = option.basis not in MEASURED and efficiency >= 1
    if not already_corrected:
        efficiency /= excess
    return with_figures(option, needs, efficiency, option.wall_s)


def _at_slow_end(option: Option, needs: Needs) -> Option:
    """Return the option with the lowest efficiency and the longest time that its intervals allow."""
    efficiency = option.efficiency_interval[0] if option.efficiency_interval else option.efficiency
    wall_s = option.wall_interval_s[1] if option.wall_interval_s else option.wall_s
    return with_figures(option, needs, efficiency, wall_s)


def _at_fast_end(option: Option, needs: Needs) -> Option:
    """Return the option with the highest efficiency and the shortest time that its intervals allow."""
    efficiency = option.efficiency_interval[1] if option.efficiency_interval else option.efficiency
    wall_s = option.wall_interval_s[0] if option.wall_interval_s else option.wall_s
    return with_figures(option, needs, efficiency, wall_s)


def _chosen_count(options: Sequence[Option], needs: Needs) -> int | None:
    """Return the number of GPUs of the best option, or None if nothing fits.

    Its variant is left aside: if noise decides between two variants at one count, either will do.
    """
    best = best_of(options, needs)
    return best.gpus if best else None
