"""Whether a recommendation survives the caveats on its input, and the width of its intervals."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.speedup import Superlinear
from scaling.analysis.curves.summary import Curve
from scaling.analysis.curves.table_notes import FlatRate
from scaling.analysis.findings.caveats import caveats_of, is_void, swing
from scaling.analysis.findings.pooling import Overlapped
from scaling.analysis.findings.stability import Noisy
from scaling.analysis.forecast.options import MEASURED, Needs, Option
from scaling.analysis.forecast.recommend import Recommendation, StatedCaveat, best_of, moved
from scaling.analysis.remarks import Remark


@dataclass(frozen=True)
class Withheld(Remark):
    def text(self) -> str:
        return "No count is recommended until the caveat below is settled."


def with_caveats(
    advice: Recommendation, curves: Sequence[Curve], choices: Sequence[Option], needs: Needs
) -> Recommendation:
    """Return the advice with the curves' caveats beside it, or withhold it if one of them could change it."""
    stated = []
    for curve in curves:
        for caveat in caveats_of(curve):
            overturns = _overturns(caveat, curve.label, choices, needs) and not _is_settled(caveat, advice, curves)
            label = curve.label if len(curves) > 1 else None
            stated.append(StatedCaveat(caveat, label, overturns))
    if not any(caveat.overturns for caveat in stated):
        return dataclasses.replace(advice, doubts=stated)
    return Recommendation(gpus=None, message=Withheld(), doubts=stated, withheld=True)


def undecided(choices: Sequence[Option], needs: Needs) -> Option | None:
    """The smallest count whose interval, at one end or the other, would change the recommendation."""
    chosen = _chosen(choices, needs)
    for one in choices:
        ends = ([_at_end(one, end, needs) if other is one else other for other in choices] for end in (0, 1))
        if any(_chosen(options, needs) != chosen for options in ends):
            return one
    return None


def _is_settled(caveat: Remark, advice: Recommendation, curves: Sequence[Curve]) -> bool:
    """Return whether the chosen variant's rising rate shows that a flat one in the same table is a total too."""
    chosen = next((curve for curve in curves if curve.label == advice.label), None)
    return isinstance(caveat, FlatRate) and chosen is not None and not is_void(chosen)


def _overturns(caveat: Remark, label: str, choices: Sequence[Option], needs: Needs) -> bool:
    """Return whether another count would be chosen if the caveat about the curve with that label were borne out."""
    if swing(caveat) == math.inf:
        return True
    affected = [option for option in choices if option.label == label]
    others = [option for option in choices if option.label != label]
    if not affected:
        return False
    chosen = _chosen([*affected, *others], needs)
    return any(_chosen([*options, *others], needs) != chosen for options in _otherwise(caveat, affected, needs))


def _otherwise(caveat: Remark, choices: Sequence[Option], needs: Needs) -> Iterator[list[Option]]:
    """Yield the options as they might be if the caveat were borne out. The baseline's efficiency stays what it is."""
    first, *rest = choices
    if isinstance(caveat, Noisy | Overlapped):
        for end in (0, 1):
            yield [_at_end(one, end, needs) if one.basis in MEASURED else one for one in choices]
    elif isinstance(caveat, Superlinear):  # A slow baseline flatters every efficiency that was measured against it.
        excess = caveat.speedup / caveat.ideal
        yield [first, *(moved(one, needs, _flattered(one, excess), one.wall_s) for one in rest)]
    for factor in (1 + swing(caveat), 1 / (1 + swing(caveat))):
        yield [_faster(first, 1.0, factor, needs), *(_faster(one, factor, factor, needs) for one in rest)]


def _faster(option: Option, speedup: float, rate: float, needs: Needs) -> Option:
    return moved(option, needs, (option.efficiency or 0.0) * speedup, option.wall_s and option.wall_s / rate)


def _flattered(option: Option, excess: float) -> float:
    """A prediction has left the superlinear gain out already."""
    efficiency = option.efficiency or 0.0
    return efficiency if option.basis not in MEASURED and efficiency >= 1 else efficiency / excess


def _at_end(option: Option, end: int, needs: Needs) -> Option:
    """0 is the slow end of its intervals, and 1 the fast one."""
    efficiency = option.efficiency_interval[end] if option.efficiency_interval else option.efficiency
    return moved(
        option, needs, efficiency, option.wall_interval_s[1 - end] if option.wall_interval_s else option.wall_s
    )


def _chosen(choices: Sequence[Option], needs: Needs) -> int | None:
    """Its count. If noise decides between two variants at one count, either will do."""
    return best.gpus if (best := best_of(choices, needs)) else None
