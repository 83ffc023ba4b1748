"""The search and its proof, on made-up launches."""

import math
import random

import pytest

from scaling.record.model_kinds import SCRIPT_FUNCTION
from scaling.record.spec import ModelSpec
from scaling.record.store import load_runs
from scaling.tune.candidates import candidates
from scaling.tune.early_stop import Pace
from scaling.tune.larger_batches import LargerBatches
from scaling.tune.search import Candidate, find_winner
from tests.support import SPEC, add_launch


class MadeUp:
    """Each key multiplies the rate by its factor. One with None crashes."""

    def __init__(self, factors, seed=0, noise=0.05, launches=60, most=math.inf):
        self.factors = factors
        self.random = random.Random(seed)
        self.noise = noise
        self.left = launches
        self.most = most

    def truth(self, changes):
        return min(self.most, math.prod(self.factors[key] for key in changes))

    def measure(self, changes, proves=None):
        self.left -= 1
        if all(self.factors[key] for key in changes):
            return self.truth(changes) * self.random.lognormvariate(0, self.noise)

    def candidates(self, changes):
        return [Candidate(key, True, "same") for key in self.factors]

    def trades_one_wait_for_another(self, changes, over):
        return False

    def is_unreliable(self, winner):
        return False

    def launches_left(self):
        return self.left


def test_with_nothing_to_gain_it_claims_one_at_most_once_in_twenty():
    claims = [find_winner(MadeUp(dict.fromkeys("abcdefgh", 1.0), seed)).is_proved for seed in range(2000)]
    assert sum(claims) <= len(claims) / 20


@pytest.mark.parametrize("gain", [1.1, 1.3, 2.0])
def test_the_interval_covers_the_winners_true_gain(gain):
    benches = [MadeUp({"a": 1.0, "b": gain, "c": 0.9, "d": 1.0}, seed) for seed in range(2000)]
    held = []
    for bench in benches:
        winner = find_winner(bench)
        if winner.kept:
            low, high = winner.gain_ci
            held.append(low <= bench.truth(winner.changes) <= high)
    assert 0.93 <= sum(held) / len(held) <= 0.97


def test_a_crash_is_passed_over_and_a_change_that_another_made_needless_is_taken_out():
    winner = find_winner(MadeUp({"crashes": None, "small": 1.5, "large": 3.0}, noise=0.001, most=3.0))
    assert list(winner.kept) == ["large"]
    assert winner.gain == pytest.approx(3, rel=0.01)


@pytest.mark.parametrize("launches", range(1, 16))
def test_it_ends_within_its_budget_and_one_launch(launches):
    bench = MadeUp(dict.fromkeys("abcdefghijkl", 1.3), launches=launches)
    winner = find_winner(bench)
    assert bench.left >= -1 and winner.cut_short
    assert winner.is_proved == (launches > 7)


def test_changes_that_add_nothing_seldom_ride_along_with_one_that_helps():
    factors = {"helps": 2.0, **dict.fromkeys("abcd", 1.0)}
    winners = [find_winner(MadeUp(factors, seed)).kept for seed in range(1000)]
    assert all("helps" in winner for winner in winners)
    assert sum(len(winner) - 1 for winner in winners) / (4 * len(winners)) < 0.1


class TwoWaits(MadeUp):
    """A loader that works while the ranks compute for 1 and communicate. Each remedy removes its wait."""

    def __init__(self, loading, sending, **options):
        super().__init__({"workers": 1, "compression": 1}, noise=0.001, **options)
        self.loading = loading
        self.sending = sending

    def waits(self, changes):
        sending = self.sending * ("compression" not in changes)
        return {"workers": max(0, self.loading * ("workers" not in changes) - 1 - sending), "compression": sending}

    def truth(self, changes):
        return 1 / (1 + sum(self.waits(changes).values()))

    def candidates(self, changes):
        waits = sorted(self.waits(changes).items(), key=lambda item: -item[1])
        return [Candidate(key, True, "same", wait * self.truth(changes)) for key, wait in waits if wait]

    def trades_one_wait_for_another(self, changes, over):
        return self.waits(changes)["workers"] > self.waits(over)["workers"]


def test_a_remedy_that_only_uncovers_the_next_wait_is_kept_for_that():
    winner = find_winner(TwoWaits(loading=4, sending=3))  # neither remedy gains anything alone
    assert set(winner.kept) == {"workers", "compression"}
    assert winner.gain == pytest.approx(4, rel=0.01)


def test_a_remedy_is_tried_again_once_its_wait_has_doubled():
    class Masked(MadeUp):
        def truth(self, changes):
            return super().truth(changes) if "link" in changes else 1.0

        def candidates(self, changes):
            return [Candidate("workers", True, "same", 0.5 if changes else 0.05), Candidate("link", True, "same", 0.7)]

    assert set(find_winner(Masked({"workers": 2.0, "link": 1.5}, noise=0.001)).kept) == {"workers", "link"}


def test_a_large_wait_is_worth_a_trial_that_leaves_two_pairs_for_the_proof():
    winner = find_winner(TwoWaits(loading=4, sending=0, launches=6))
    assert winner.is_proved and winner.pairs == 2


@pytest.mark.parametrize(
    ("share", "work", "tried"),
    [
        (0.5, None, [16, 4]),
        (0.15, None, [4, 2]),
        (0.5, lambda batch: 1 + batch / 160, [4]),  # the time is least at the root of 160 / 10
        (0.1, lambda batch: 1 + batch / 10, []),
        (0.5, lambda batch: 1 if batch < 40 else math.inf, [2]),
    ],
)
def test_the_accumulation_to_try_follows_the_share_and_the_work(share, work, tried):
    assert [
        candidate.value for candidate in LargerBatches(SPEC, SPEC, work).to_spread_cost(share, "accumulation")
    ] == tried


@pytest.mark.parametrize(
    ("command", "keys"),
    [("a.py {batch_size} {accumulation}", {"accumulation"}), ("a.py {batch_size}", {"batch_size"}), ("a.py", set())],
)
def test_a_script_on_a_slow_link_gets_the_larger_batch_that_its_command_can_take(tmp_path, command, keys):
    add_launch(
        tmp_path,
        2,
        samples_per_s=20,
        own_s=0.1,
        model=ModelSpec("script", f"a:{SCRIPT_FUNCTION}", {"command": command}),
    )
    (run,) = load_runs(tmp_path).runs
    assert {candidate.key for candidate in candidates(run, run.spec) if candidate.kind == "batch"} == keys


@pytest.mark.parametrize(
    ("first_s", "step_s", "changes", "may_compile", "dropped_by_s"),
    [
        (10, 10, {}, False, None),
        (10, 150, {"accumulation": 16, "config": {"accumulation": 16}}, False, None),
        (200, 5, {}, True, None),  # it compiled
        (200, 200, {}, False, 45),
        (200, 40, {}, True, 400),
    ],
)
def test_a_clear_loser_is_dropped_early(tmp_path, first_s, step_s, changes, may_compile, dropped_by_s):
    add_launch(tmp_path, 1, samples_per_s=1)  # a step takes 10 s
    pace = Pace(SPEC.but(**changes), load_runs(tmp_path).runs[0], may_compile=may_compile)
    lost_s = []
    for now_s in range(first_s + 20 * step_s):
        pace.record(max(0, 1 + (now_s - first_s) // step_s), now_s)
        if pace.has_lost(now_s):
            lost_s.append(now_s)
    if dropped_by_s:
        assert lost_s[0] <= dropped_by_s
    else:
        assert not lost_s


@pytest.mark.parametrize(
    ("changes", "step_s", "is_dropped"),
    [
        ({"batch_size": 20}, 14, False),
        ({"batch_size": 20}, 100, True),
        ({"batch_size": 2}, 9, False),  # The script makes up the same step from more batches.
        ({"model": ModelSpec("script", f"a:{SCRIPT_FUNCTION}", {"command": "a.py --accumulate 64"})}, 60, False),
    ],
)
def test_a_script_that_accumulates_is_judged_by_its_whole_step(tmp_path, changes, step_s, is_dropped):
    asked = SPEC.but(model=ModelSpec("script", f"a:{SCRIPT_FUNCTION}", {"command": "a.py"}), config={"accumulation": 1})
    add_launch(tmp_path, 1, samples_per_s=8, spec=asked, accumulation=8)  # as it was seen to, in a step of 10 s
    pace = Pace(asked.but(**changes), load_runs(tmp_path).runs[0], may_compile=False)
    lost = []
    for now_s in range(20 * step_s):
        pace.record(now_s // step_s, now_s)
        lost.append(pace.has_lost(now_s))
    assert any(lost) == is_dropped
