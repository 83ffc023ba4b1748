"""Whether a recommendation survives what is doubtful about its input, and the width of its intervals."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from scaling.analysis.curves.summary import Curve
from scaling.analysis.curves.table_notes import TableNote
from scaling.analysis.findings.codes import Finding, Note, Remark
from scaling.analysis.findings.doubts import doubts_of, is_void, swing
from scaling.analysis.forecast.recommend import MEASURED, Needs, Option, Recommendation, best_of, moved


def with_doubts(
    advice: Recommendation, curves: Sequence[Curve], choices: Sequence[Option], needs: Needs
) -> Recommendation:
    """Return the advice with the curves' doubts beside it, or withhold it if one of them could change it."""
    stated = []
    for curve in curves:
        for doubt in doubts_of(curve):
            overturns = _overturns(doubt, curve.label, choices, needs) and not _is_settled(doubt, advice, curves)
            stated.append(Note.DOUBTED(doubt=doubt, label=len(curves) > 1 and curve.label, overturns=overturns))
    if not any(doubt.evidence["overturns"] for doubt in stated):
        return dataclasses.replace(advice, doubts=stated)
    return Recommendation(gpus=None, message=Note.WITHHELD(), doubts=stated, withheld=True)


def undecided(choices: Sequence[Option], needs: Needs) -> Option | None:
    """The smallest count whose interval, at one end or the other, would change the recommendation."""
    chosen = _chosen(choices, needs)
    for one in choices:
        ends = ([_at_end(one, end, needs) if other is one else other for other in choices] for end in (0, 1))
        if any(_chosen(options, needs) != chosen for options in ends):
            return one
    return None


def _is_settled(doubt: Remark, advice: Recommendation, curves: Sequence[Curve]) -> bool:
    """Return whether the chosen variant's rising rate shows that a flat one in the same table is a total too."""
    chosen = next((curve for curve in curves if curve.label == advice.label), None)
    return doubt.code is TableNote.FLAT_RATE and chosen is not None and not is_void(chosen)


def _overturns(doubt: Remark, label: str, choices: Sequence[Option], needs: Needs) -> bool:
    if swing(doubt) == math.inf:
        return True
    own, others = ([one for one in choices if (one.label == label) == kind] for kind in (True, False))
    otherwise = _otherwise(doubt, own, needs) if own else ()
    return any(_chosen([*options, *others], needs) != _chosen([*own, *others], needs) for options in otherwise)


def _otherwise(doubt: Remark, choices: Sequence[Option], needs: Needs) -> Iterator[list[Option]]:
    """The options as they would be if the doubt were borne out. The baseline's efficiency stays what it is."""
    first, *rest = choices
    if doubt.code in (Finding.NOISY, Finding.OVERLAPPED):
        for end in (0, 1):
            yield [_at_end(one, end, needs) if one.basis in MEASURED else one for one in choices]
    elif doubt.code is Finding.SUPERLINEAR:  # a slow baseline flatters every efficiency that was measured against it
        excess = doubt.evidence["speedup"] / doubt.evidence["ideal"]
        yield [first, *(moved(one, needs, _flattered(one, excess), one.wall_s) for one in rest)]
    for factor in (1 + swing(doubt), 1 / (1 + swing(doubt))):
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
