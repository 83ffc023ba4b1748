"""The search and its proof, over any way of measuring.

The best of many noisy trials looks better than it is. So the search only chooses, and fresh launches give the gain.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from scipy.special import stdtrit

from scaling.analysis.curves.intervals import LEVEL, typical
from scaling.analysis.curves.summary import Interval

Changes = Mapping[str, Any]

WORTH = 1.03  # the least gain for which a change is kept
CLEAR = 1.15  # a smaller one is measured twice
FEWEST_PAIRS, USUAL_PAIRS, MOST_PAIRS = 2, 3, 5  # of launches in the proof
SMALL_GAIN = 1.25  # which takes the most pairs to prove


class Candidate(NamedTuple):
    key: str
    value: Any
    kind: str  # "same", "order", "batch", "numerics" or "yours"


class Bench(Protocol):
    def measure(self, changes: Changes, proves: Changes | None = None) -> float | None:
        """One more launch's score, higher being better. None for one that failed, or must not be used."""

    def candidates(self, changes: Changes) -> Iterable[Candidate]:
        """What the diagnosis of that setting suggests, the most promising first."""

    def launches_left(self) -> float: ...


@dataclass
class Found:
    changes: dict[str, Candidate] = field(default_factory=dict)  # the winner's, by key
    gains: dict[str, float | None] = field(default_factory=dict)  # of each in the search, over the winner without it
    pairs: int = 0
    gain: float | None = 1.0  # with nothing to prove, the original is its own winner
    gain_ci: Interval | None = (1.0, 1.0)
    cut_short: bool = False  # by the budget

    @property
    def values(self) -> dict[str, Any]:
        return {key: one.value for key, one in self.changes.items()}

    @property
    def is_proved(self) -> bool:
        return self.gain_ci is not None and self.gain_ci[0] > 1


def tune(bench: Bench) -> Found | None:
    """None if the original itself fails."""
    found, scores = Found(), list[tuple[Changes, list[float | None]]]()

    def score(changes: Changes, launches: int = 1) -> float | None:
        """From the launches that it has had, and as many more as the proof can spare."""
        if (own := next((own for other, own in scores if other == changes), None)) is None:
            scores.append((changes, own := []))
        while len(own) < launches and None not in own:
            if (changes or own) and bench.launches_left() < 1 + 2 * USUAL_PAIRS:
                found.cut_short = True
                break
            own.append(bench.measure(changes))
        return typical(list(filter(None, own))) if own and None not in own else None

    def gain(changes: Changes, over: Changes) -> float | None:
        ratio = _ratio(score(changes), score(over))
        return _ratio(score(changes, 2), score(over, 2)) if ratio and WORTH <= ratio < CLEAR else ratio

    if score({}) is None:
        return None
    tried: list[Candidate] = []
    while not found.cut_short and (one := next((c for c in bench.candidates(found.values) if c not in tried), None)):
        tried.append(one)
        if (gain(found.values | {one.key: one.value}, found.values) or 0) >= WORTH:
            found.changes[one.key] = one
    _prune(found, gain)
    if found.changes:
        _prove(bench, found, _ratio(score(found.values), score({})) or 1.0)
    return found


def _prune(found: Found, gain: Callable[[Changes, Changes], float | None]) -> None:
    """A later change may have made an earlier one needless."""
    for key in list(found.changes):
        found.gains[key] = gain(found.values, {name: value for name, value in found.values.items() if name != key})
        if (found.gains[key] or math.inf) < WORTH:
            del found.changes[key]


def _prove(bench: Bench, found: Found, seemed: float) -> None:
    """The number of pairs is fixed beforehand: stopping once it looks good would bring the bias back."""
    winner, pairs = (
        found.values,
        int(min(MOST_PAIRS if seemed < SMALL_GAIN else USUAL_PAIRS, bench.launches_left() / 2)),
    )
    before, after = list[float | None](), list[float | None]()
    for pair in range(max(pairs, FEWEST_PAIRS)):
        if bench.launches_left() < 1:
            found.cut_short = True
            break
        for changes, scores in [({}, before), (winner, after)][:: (-1) ** pair]:  # so that a drift meets both alike
            scores.append(bench.measure(changes, winner))
    found.pairs, found.gain, found.gain_ci = len(after), None, None
    if None not in after and min(len(after), len(before) - before.count(None)) >= FEWEST_PAIRS:
        found.gain, found.gain_ci = proved(list(filter(None, after)), list(filter(None, before)))


def proved(after: Sequence[float], before: Sequence[float]) -> tuple[float, Interval]:
    """Student's interval on the logarithms. With so few launches on each side, Welch's would be too wide."""
    logs, freedom = [list(map(math.log, side)) for side in (after, before)], len(after) + len(before) - 2
    variance = sum(statistics.variance(side) * (len(side) - 1) for side in logs) / freedom
    reach = float(stdtrit(freedom, (1 + LEVEL) / 2)) * math.sqrt(variance * (1 / len(after) + 1 / len(before)))
    gain = typical(after) / typical(before)
    return gain, (gain / math.exp(reach), gain * math.exp(reach))


def _ratio(one: float | None, other: float | None) -> float | None:
    return one / other if one and other else None
