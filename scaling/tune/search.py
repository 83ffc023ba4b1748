"""The search and its proof, over any way of measuring.

The best of many noisy trials looks better than it is. So the search only chooses, and fresh launches give the gain.
"""

import json
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from scipy.special import stdtrit

from scaling.analysis.curves.intervals import LEVEL, typical
from scaling.analysis.curves.summary import Interval

Changes = Mapping[str, Any]
Kind = Literal["same", "order", "batch", "numerics", "yours"]

WORTH = 1.03  # the least gain for which a change is kept
CLEAR = 1.15  # a smaller one is measured again, until it stands out from the noise
STANDS_OUT, MOST_REPEATS = 0.95, 4  # the one-sided level for that, and the launches on each side that it may take
LARGE_WAIT = 0.2  # of the step: its remedy is worth more than the proof's third pair
FEWEST_PAIRS, USUAL_PAIRS, MOST_PAIRS = 2, 3, 5  # of launches in the proof
SMALL_GAIN = 1.25  # which takes the most pairs to prove


class Candidate(NamedTuple):
    key: str
    value: Any
    kind: Kind  # "same", "order", "batch", "numerics" or "yours"
    wait: float = 0.0  # the share of the step in the wait that it may mend

    @property
    def name(self) -> str:
        """Return a text that tells it from any other change. Its value may be a list, which has no hash."""
        return name_of({self.key: self.value})


def name_of(changes: Changes) -> str:
    """Return a text that is the same for the same changes in any order."""
    return json.dumps(changes, sort_keys=True)


class Bench(Protocol):
    def measure(self, changes: Changes, proves: Changes | None = None) -> float | None:
        """One more launch's score, higher being better. None for one that failed, or must not be used."""

    def candidates(self, changes: Changes) -> Iterable[Candidate]:
        """What the diagnosis of that setting suggests, the most promising first."""

    def uncovers(self, changes: Changes, over: Changes) -> bool:
        """Whether they mended one wait, and another took its place."""

    def is_unreliable(self, winner: Changes) -> bool:
        """Return whether the winner has failed in its proof in a way that real training would meet too."""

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


class _Scores:
    """The search's launches of each setting."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._all = bench, dict[str, list[float | None]]()
        self.ran_out = False

    def of(self, changes: Changes, launches: int = 1, pairs_kept: int = USUAL_PAIRS) -> list[float]:
        """Those that it has had, and as many more as the proof can spare. Empty if one of them failed."""
        own = self._all.setdefault(name_of(changes), [])
        while len(own) < launches and None not in own:
            if (changes or own) and self._bench.launches_left() < 1 + 2 * pairs_kept:
                self.ran_out = True
                break
            own.append(self._bench.measure(changes))
        return [] if None in own else list(filter(None, own))

    def ratio(self, changes: Changes, over: Changes, launches: int = 0) -> float | None:
        ours, theirs = self.of(changes, launches), self.of(over, launches)
        return typical(ours) / typical(theirs) if ours and theirs else None

    def helps(self, changes: Changes, over: Changes) -> bool | None:
        """None if either could not be measured."""
        for launches in range(1, MOST_REPEATS + 1):
            if (ratio := self.ratio(changes, over, launches)) is None:
                return None
            if not WORTH <= ratio < (CLEAR if launches == 1 else math.inf):
                return ratio >= WORTH
            if (noise := self._noise(changes, over)) is not None and math.log(ratio) > noise:
                return True
        return self.ran_out  # the proof will tell

    def _noise(self, changes: Changes, over: Changes) -> float | None:
        """What the logarithm of their ratio reaches by chance, from the repeats of all settings."""
        counts = len(self.of(changes, 0)), len(self.of(over, 0))
        sides = [list(filter(None, own)) for own in self._all.values()]
        return _reach(sides, counts, STANDS_OUT) if min(counts) > 1 else None


def tune(bench: Bench) -> Found | None:
    """None if the original itself fails."""
    found, scores, tried = Found(), _Scores(bench), dict[str, float]()

    def is_new(one: Candidate) -> bool:
        """A remedy that failed gets another trial once its wait has doubled."""
        return one.name not in tried or one.wait > 2 * tried[one.name]

    if not scores.of({}):
        return None
    while one := next(filter(is_new, bench.candidates(base := found.values)), None):
        tried[one.name] = one.wait
        changes = base | {one.key: one.value}
        if bench.launches_left() < 1 + 2 * (pairs_kept := FEWEST_PAIRS if one.wait >= LARGE_WAIT else USUAL_PAIRS):
            scores.ran_out = True
            break
        if scores.of(changes, 1, pairs_kept) and (bench.uncovers(changes, base) or scores.helps(changes, base)):
            found.changes[one.key] = one
    for key in list(found.changes):  # a later change may have made an earlier one needless
        others = {name: value for name, value in found.values.items() if name != key}
        if scores.helps(found.values, others) is False:
            del found.changes[key]
        else:
            found.gains[key] = scores.ratio(found.values, others)
    found.cut_short = scores.ran_out
    if found.changes:
        _prove(bench, found, scores.ratio(found.values, {}) or 1.0)
    return found


def _prove(bench: Bench, found: Found, seemed: float) -> None:
    """Set the gain from fresh launches of the original and the winner. A launch without a score is left out.

    The number of pairs is fixed beforehand: stopping once it looks good would bring the bias back.
    """
    winner = found.values
    wanted = MOST_PAIRS if seemed < SMALL_GAIN else USUAL_PAIRS
    pairs = max(FEWEST_PAIRS, int(min(wanted, bench.launches_left() / 2)))
    before: list[float] = []
    after: list[float] = []
    found.gain = found.gain_ci = None
    for pair in range(pairs):
        if bench.launches_left() < 1:
            found.cut_short = True
            break
        launches = [({}, before), (winner, after)]
        if pair % 2:  # Alternate the order, so that a drift affects both alike.
            launches.reverse()
        for changes, scores in launches:
            score = bench.measure(changes, winner)
            if score:
                scores.append(score)
        if bench.is_unreliable(winner):
            return
    found.pairs = min(len(before), len(after))
    if found.pairs >= FEWEST_PAIRS:
        found.gain, found.gain_ci = proved(after, before)


def proved(after: Sequence[float], before: Sequence[float]) -> tuple[float, Interval]:
    """With so few launches on each side, Welch's interval would be too wide."""
    gain, reach = typical(after) / typical(before), _reach([after, before], (len(after), len(before)), (1 + LEVEL) / 2)
    return gain, (gain / math.exp(reach), gain * math.exp(reach))


def _reach(samples: Sequence[Sequence[float]], counts: tuple[int, int], level: float) -> float:
    """Student's t for the logarithm of a ratio of two means, of that many launches, with the samples' pooled spread."""
    logs = [list(map(math.log, sample)) for sample in samples if len(sample) > 1]
    freedom = sum(len(one) - 1 for one in logs)
    variance = sum(statistics.variance(one) * (len(one) - 1) for one in logs) / freedom
    return float(stdtrit(freedom, level)) * math.sqrt(variance * (1 / counts[0] + 1 / counts[1]))
