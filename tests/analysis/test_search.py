"""The search and its proof, on made-up launches."""

import math
import random

import pytest

from scaling.analysis.tuning.search import Candidate, tune


class MadeUp:
    """Each key multiplies the rate by its factor. One with None crashes."""

    def __init__(self, factors, seed=0, noise=0.05, launches=60, most=math.inf):
        self.factors, self.random, self.noise, self.left, self.most = (
            factors,
            random.Random(seed),
            noise,
            launches,
            most,
        )

    def truth(self, changes):
        return min(self.most, math.prod(self.factors[key] for key in changes))

    def measure(self, changes, proves=None):
        self.left -= 1
        if all(self.factors[key] for key in changes):
            return self.truth(changes) * self.random.lognormvariate(0, self.noise)

    def candidates(self, changes):
        return [Candidate(key, True, "same") for key in self.factors]

    def launches_left(self):
        return self.left


def test_with_nothing_to_gain_it_claims_one_at_most_once_in_twenty():
    claims = [tune(MadeUp(dict.fromkeys("abcdefgh", 1.0), seed)).is_proved for seed in range(2000)]
    assert sum(claims) <= len(claims) / 20


@pytest.mark.parametrize("gain", [1.1, 1.3, 2.0])
def test_the_interval_covers_the_winners_true_gain(gain):
    benches = [MadeUp({"a": 1.0, "b": gain, "c": 0.9, "d": 1.0}, seed) for seed in range(2000)]
    found = [(tune(bench), bench) for bench in benches]
    held = [one.gain_ci[0] <= bench.truth(one.values) <= one.gain_ci[1] for one, bench in found if one.changes]
    assert 0.93 <= sum(held) / len(held) <= 0.97


def test_a_crash_is_passed_over_and_a_change_that_another_made_needless_is_taken_out():
    found = tune(MadeUp({"crashes": None, "small": 1.5, "large": 3.0}, noise=0.001, most=3.0))
    assert list(found.changes) == ["large"]
    assert found.gain == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize("launches", range(1, 16))
def test_it_ends_within_its_budget_and_one_launch(launches):
    bench = MadeUp(dict.fromkeys("abcdefghijkl", 1.3), launches=launches)
    found = tune(bench)
    assert bench.left >= -1 and found.cut_short
    assert found.is_proved == (launches > 7)
