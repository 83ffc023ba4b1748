"""The rules of warmup=auto, steps=auto and batch_size=max, on simulated launches."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.rank import stopping
from scaling.rank.probes.memory import largest_that_fits
from scaling.record.pauses import find_pauses
from scaling.record.spec import Stopping
from tests.simulation import PARTS, Scene, simulate, window_in

STEP_S, CAP_S = 0.1, 29.0


def timed(times, tolerance=0.02, cap_s=CAP_S):
    _, start, end = window_in(times, rule=Stopping(tolerance=tolerance, time_cap_s=cap_s))
    return times[start:end]


def test_intervals_cover_93_to_97_percent_and_a_healthy_study_seldom_draws_a_finding():
    found = simulate(Scene(jitter=0.03, drift=0.01), studies=600)
    held = [found[name] for name in ("speedup", *PARTS)]
    mean = round(np.mean(held), 9)  # of whole counts, which floats don't add exactly
    assert min(held) >= 0.93 and mean <= 0.97, found  # each has a sampling error of nearly a point
    assert found["any finding"] < 0.05


@pytest.mark.parametrize("pauses", [{"every": 45}, {"every": 20, "at_random": True}])
def test_with_rare_pauses_the_interval_holds_or_the_window_is_called_too_short(pauses):
    found = simulate(Scene(step_s=0.4, pause=12, **pauses), studies=40)
    assert min(found[name] for name in ("speedup", *PARTS)) >= 0.93, found


@given(st.integers(8, 30), st.integers(0, 29), st.floats(4, 15), st.integers(1, 8))
def test_a_window_holds_its_fair_share_of_regular_pauses_wherever_they_fall(every, at, pause, repeat):
    times = [0.3 * (1 + pause * (step % every == at % every)) for step in range(2000)]
    _, start, end = window_in(times, repeat)
    assert np.mean(times[start:end]) == pytest.approx(0.3 * (1 + pause / every), rel=0.04)
    assert sum(times[:end]) < 2.4 * 30


def test_a_late_cost_of_starting_is_no_pause_once_it_has_long_not_come_again():
    assert find_pauses([0.1, 3.0, *[0.1] * 8]).excess_s == {-9: 2.9}
    assert find_pauses([0.1, 3.0, *[0.1] * 8], [0.1] * 80).excess_s == {}


def test_noise_earns_more_steps_up_to_the_tolerance_or_the_cap():
    rng = np.random.default_rng(0)
    steady, noisy = ((STEP_S * (1 + spread * rng.standard_normal(9000))).tolist() for spread in (0.01, 0.2))
    assert 78 <= len(timed(steady)) <= 82
    assert len(timed(noisy, cap_s=900)) > 200 and stopping.uncertainty(timed(noisy, cap_s=900)) <= 0.02
    assert 0.6 * CAP_S < sum(timed(noisy, tolerance=0.001)) < CAP_S


@given(st.lists(st.floats(1e-4, 10), min_size=1, max_size=80), st.floats(-10, 100), st.sampled_from([0.25, 4, 64]))
def test_more_steps_heeds_the_cap_and_the_spread_but_not_the_speed(times, left_s, factor):
    more = stopping.more_steps(times, 0.02, left_s)
    assert 0 <= more * np.mean(times) <= max(0, left_s) + 1e-6
    assert stopping.more_steps([factor * time for time in times], 0.02, factor * left_s) == more


@given(st.floats(0.2, 5), st.floats(2, 40), st.integers(0, 100))
def test_warmup_outlasts_a_start_that_fades(excess, fading_steps, seed):
    slowdown = excess * np.exp(-np.arange(5000) / fading_steps)
    times, done = (1 + slowdown + 0.005 * np.random.default_rng(seed).standard_normal(5000)).tolist(), 0
    while more := stopping.more_warmup(times[:done], 1, 0.02, 0.02, 1000):
        done += more
    assert slowdown[done] < 0.04 and done <= max(80, 20 * fading_steps)


def test_longer_batches_are_not_taken_for_a_trend():
    shapes = [1, 2, 3] * 4 + [3] * 6
    assert not stopping.has_settled(shapes, 0.02)
    assert stopping.has_settled(stopping.relative_to_shape(shapes, shapes), 0.02)


@given(st.integers(0, 70_000), st.integers(1, 65_536))
def test_the_search_ends_within_a_32nd_of_the_largest_batch(limit, most):
    tried = []
    found = largest_that_fits(lambda size: tried.append(size) or size <= limit, most)
    assert 32 / 33 * min(limit, most) - 1e-9 <= found <= min(limit, most)
    assert len(tried) == len(set(tried)) <= 18 and max(tried) <= most
