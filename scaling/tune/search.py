"""The search for faster settings and the proof of its winner, over any way of measuring.

The best of many noisy trials looks better than it is. So the search only chooses, and fresh launches give the gain.
"""

import json
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from scipy.special import stdtrit

from scaling.analysis.curves.intervals import LEVEL, geometric_mean
from scaling.analysis.curves.summary import Interval

Changes = Mapping[str, Any]  # New values by dotted key. They name a setting: the original with these changes.

Kind = Literal[
    "same",  # It keeps the mathematics of the training.
    "order",  # It makes other batches from the same data.
    "batch",  # It raises the global batch, and needs `--allow batch`.
    "numerics",  # It changes the numerics, and needs `--allow numerics`.
    "yours",  # The user named it with `--try`.
]
SAME_MATHEMATICS: Kind = "same"
OPTIONAL_KINDS = ("batch", "numerics")  # that `--allow` takes

# A gain is a ratio of two scores.
MIN_GAIN = 1.03  # for a change to be kept
CLEAR_GAIN = 1.15  # is believed from one launch. A smaller one is measured again, until it stands out from the noise
STAND_OUT_LEVEL = 0.95  # the one-sided confidence level for standing out
MAX_REPEATS = 4  # the launches of each of the two settings that this may take

# The proof takes pairs of launches: one of the original, and one of the winner.
MIN_PAIRS = 2
DEFAULT_PAIRS = 3  # for which the search leaves room in the budget
MAX_PAIRS = 5
SMALL_GAIN = 1.25  # A gain below this gets MAX_PAIRS, since it needs a narrower interval.
LARGE_WAIT_SHARE = 0.2  # A remedy for a wait of this share of the step is worth more than the proof's third pair.


class Candidate(NamedTuple):
    """A change of one key that is worth a trial."""

    key: str
    value: Any
    kind: Kind
    wait_share: float = 0.0  # the share of the step that goes to the wait which it may remove

    @property
    def name(self) -> str:
        """Return a text that identifies the change, for use as a dict's key. Its value may be an unhashable list."""
        return name_of({self.key: self.value})


def name_of(changes: Changes) -> str:
    """Return a text that is the same for the same changes in any order."""
    return json.dumps(changes, sort_keys=True)


def launches_needed(proof_pairs: int) -> int:
    """Return the launches that one more trial and then the proof take, at two for each of `proof_pairs`.

    The proof times the best setting against the user's own, in pairs of fresh launches.
    """
    return 1 + 2 * proof_pairs


class Bench(Protocol):
    """What the search measures with: real launches, or made-up ones in a test."""

    def measure(self, changes: Changes, proves: Changes | None = None) -> float | None:
        """Launch the setting once and return its score, where higher is better.

        Return None if it failed or must not be used. `proves` is the winner, if the launch is part of the proof.
        """

    def candidates(self, changes: Changes) -> Iterable[Candidate]:
        """Return the changes that the diagnosis of that setting suggests, the most promising first."""

    def trades_one_wait_for_another(self, changes: Changes, over: Changes) -> bool:
        """Return whether `changes` waits less for input and more for communication than `over`, or the reverse."""

    def is_unreliable(self, winner: Changes) -> bool:
        """Return whether the winner has failed in its proof in a way that real training would meet too."""

    def launches_left(self) -> float:
        """Return how many more launches the budget has time for."""


@dataclass
class Winner:
    """The best setting that a search found, and what the proof showed of it. With no changes, it is the original."""

    kept: dict[str, Candidate] = field(default_factory=dict)  # by key
    gains: dict[str, float | None] = field(default_factory=dict)  # of each in the search, over the winner without it
    pairs: int = 0  # of the proof that were measured
    gain: float | None = 1.0  # over the original. None if the proof could not be finished
    gain_ci: Interval | None = (1.0, 1.0)
    cut_short: bool = False  # The budget ended the search or the proof early.

    @property
    def changes(self) -> dict[str, Any]:
        """Return the winner's new values, by key."""
        return {key: candidate.value for key, candidate in self.kept.items()}

    @property
    def is_proved(self) -> bool:
        """Return whether the whole confidence interval of the speedup over the original lies above 1."""
        if self.gain_ci is None:
            return False
        low, _ = self.gain_ci
        return low > 1


class _Scores:
    """The scores of the search's launches, by setting. It launches more where a comparison needs them."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._by_setting: dict[str, list[float | None]] = {}  # with None for a launch that failed
        self.budget_ran_out = False  # A launch was left out, to keep enough of the budget for the proof.

    def of(self, changes: Changes) -> list[float]:
        """Return a setting's scores so far, or an empty list if any of its launches failed."""
        scores = self._by_setting.get(name_of(changes), [])
        if None in scores:
            return []
        return [score for score in scores if score]

    def measure_up_to(self, changes: Changes, launches: int, proof_pairs: int = DEFAULT_PAIRS) -> None:
        """Launch a setting until it has had that many launches in all.

        Stop early if one fails, or if the time budget would no longer hold the proof: the `proof_pairs` pairs of
        launches that time the best setting at the end. In that case, set `budget_ran_out`.
        """
        scores = self._by_setting.setdefault(name_of(changes), [])
        while len(scores) < launches and None not in scores:
            # The first launch of the unchanged setting runs whatever the budget.
            is_first_of_search = not changes and not scores
            if not is_first_of_search and self._bench.launches_left() < launches_needed(proof_pairs):
                self.budget_ran_out = True
                return
            scores.append(self._bench.measure(changes))

    def gain(self, changes: Changes, over: Changes) -> float | None:
        """Return the typical score of the setting `changes` divided by that of `over`, or None if either has none."""
        scores = self.of(changes)
        base_scores = self.of(over)
        if not scores or not base_scores:
            return None
        return geometric_mean(scores) / geometric_mean(base_scores)

    def helps(self, changes: Changes, over: Changes) -> bool | None:
        """Return whether the setting `changes` is faster than `over`, or None if either cannot be measured.

        Both are launched again, up to MAX_REPEATS times in all, while the gain is worth keeping but may be noise.
        """
        for launches in range(1, MAX_REPEATS + 1):
            self.measure_up_to(changes, launches)
            self.measure_up_to(over, launches)
            gain = self.gain(changes, over)
            if gain is None:
                return None
            if gain < MIN_GAIN:
                return False
            if launches == 1 and gain >= CLEAR_GAIN:
                return True
            if self._stands_out(gain, changes, over):
                return True
        # The gain may still be noise. Accept it only if the time budget cut the repeats short, since the final proof on
        # fresh launches will test it.
        return self.budget_ran_out

    def _stands_out(self, gain: float, changes: Changes, over: Changes) -> bool:
        """Return whether the gain of one setting over another is more than noise, by a one-sided t-test.

        Both must have been repeated. The noise is estimated from the repeats of all settings.
        """
        counts = (len(self.of(changes)), len(self.of(over)))
        if min(counts) < 2:
            return False
        samples = []
        for scores in self._by_setting.values():
            samples.append([score for score in scores if score])
        return math.log(gain) > _log_ratio_margin(samples, counts, STAND_OUT_LEVEL)


def find_winner(bench: Bench) -> Winner | None:
    """Search for the fastest setting, prove its gain on fresh launches, and return it.

    Return None if the original setting itself fails.
    """
    scores = _Scores(bench)
    scores.measure_up_to({}, launches=1)
    if not scores.of({}):
        return None
    winner = Winner()
    _add_helpful_changes(winner, bench, scores)
    _remove_needless_changes(winner, scores)
    winner.cut_short = scores.budget_ran_out
    if winner.kept:
        _prove(winner, bench, apparent_gain=scores.gain(winner.changes, {}) or 1.0)
    return winner


def _add_helpful_changes(winner: Winner, bench: Bench, scores: _Scores) -> None:
    """Try each candidate change on top of `winner`, the best setting so far, and add those that help to it.

    Stop when no candidate is left, or when the time budget only holds the proof, the pairs of launches that time the
    winner at the end. A change that only trades one wait for another, such as for input and for communication, is added
    too, since the next candidate may remove the second wait.
    """
    tried_at_share: dict[str, float] = {}  # For each tried candidate, the share of the step that its wait took then.
    while True:
        base = winner.changes
        candidate = _next_to_try(bench.candidates(base), tried_at_share)
        if candidate is None:
            return
        tried_at_share[candidate.name] = candidate.wait_share
        # A remedy for a large wait is worth trying even if that leaves time for only the shortest proof.
        proof_pairs = MIN_PAIRS if candidate.wait_share >= LARGE_WAIT_SHARE else DEFAULT_PAIRS
        if bench.launches_left() < launches_needed(proof_pairs):
            scores.budget_ran_out = True
            return
        changes = base | {candidate.key: candidate.value}
        scores.measure_up_to(changes, launches=1, proof_pairs=proof_pairs)
        if not scores.of(changes):  # It failed.
            continue
        is_a_trade = bench.trades_one_wait_for_another(changes, base)
        if is_a_trade or scores.helps(changes, base):
            winner.kept[candidate.key] = candidate


def _next_to_try(candidates: Iterable[Candidate], tried_at_share: Mapping[str, float]) -> Candidate | None:
    """Return the first candidate that has not been tried, or whose wait has more than doubled since its trial.

    A candidate is a change that may remove a wait, such as that for input. `tried_at_share` holds, by a candidate's
    name, the share of the step that its wait took when it was tried. Another wait may have hidden its effect then.
    Return None if there is no such candidate.
    """
    for candidate in candidates:
        earlier_share = tried_at_share.get(candidate.name)
        if earlier_share is None or candidate.wait_share > 2 * earlier_share:
            return candidate
    return None


def _remove_needless_changes(winner: Winner, scores: _Scores) -> None:
    """Take out each of the winner's changes without which it does as well, and record the gain of each that stays."""
    for key in list(winner.kept):
        others = {other_key: value for other_key, value in winner.changes.items() if other_key != key}
        if scores.helps(winner.changes, others) is False:  # With None, it could not be measured, and so it stays.
            del winner.kept[key]
        else:
            winner.gains[key] = scores.gain(winner.changes, others)


def _prove(winner: Winner, bench: Bench, apparent_gain: float) -> None:
    """Set the winner's gain and its interval from fresh pairs of launches of the original and the winner.

    Both are set to None if the winner is unreliable, or if too few launches give a score. The number of pairs is fixed
    beforehand from the search's `apparent_gain`: stopping once the result looks good would bias it.
    """
    changes = winner.changes
    # A small gain needs a narrower interval to be told from none.
    wanted_pairs = MAX_PAIRS if apparent_gain < SMALL_GAIN else DEFAULT_PAIRS
    affordable_pairs = int(min(wanted_pairs, bench.launches_left() / 2))
    before: list[float] = []  # The scores of the original, which is the setting with no changes.
    after: list[float] = []  # The scores of the winner.
    winner.gain = None
    winner.gain_ci = None
    for pair in range(max(MIN_PAIRS, affordable_pairs)):
        if bench.launches_left() < 1:
            winner.cut_short = True
            break
        launches = [({}, before), (changes, after)]
        if pair % 2:  # Alternate the order, so that a drift affects both alike.
            launches.reverse()
        for setting, scores in launches:
            score = bench.measure(setting, proves=changes)
            if score:
                scores.append(score)
        if bench.is_unreliable(changes):
            return
    winner.pairs = min(len(before), len(after))
    if winner.pairs >= MIN_PAIRS:
        winner.gain, winner.gain_ci = _gain_with_interval(after, before)


def _gain_with_interval(after: Sequence[float], before: Sequence[float]) -> tuple[float, Interval]:
    """Return the ratio of the typical scores `after` and `before`, and its two-sided confidence interval.

    The interval is Student's, with pooled variance. With so few launches on each side, Welch's would be too wide.
    """
    gain = geometric_mean(after) / geometric_mean(before)
    one_sided_level = (1 + LEVEL) / 2
    margin = _log_ratio_margin([after, before], (len(after), len(before)), one_sided_level)
    return gain, (gain / math.exp(margin), gain * math.exp(margin))


def _log_ratio_margin(samples: Sequence[Sequence[float]], counts: tuple[int, int], level: float) -> float:
    """Return the margin of error of the logarithm of a ratio of two mean scores, from Student's t.

    `counts` are the numbers of launches in the two means, and `level` is the one-sided confidence level. The variance
    is pooled over `samples`, each of which holds the scores of one setting.
    """
    log_samples = [list(map(math.log, sample)) for sample in samples if len(sample) > 1]
    degrees_of_freedom = sum(len(sample) - 1 for sample in log_samples)
    sum_of_squares = sum(statistics.variance(sample) * (len(sample) - 1) for sample in log_samples)
    variance = sum_of_squares / degrees_of_freedom
    first_count, second_count = counts
    standard_error = math.sqrt(variance * (1 / first_count + 1 / second_count))
    t_quantile = float(stdtrit(degrees_of_freedom, level))
    return t_quantile * standard_error
