"""The rules of warmup=auto, steps=auto and batch_size=max, on simulated launches."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from scaling.analysis.curves.intervals import ratio_interval
from scaling.rank import stopping
from scaling.rank.probes.memory import largest_that_fits

STEP_S, CAP_S, STEPS = 0.1, 29.0, 400
# Step times with a mean of 1.
NOISES = {
    "steady": lambda rng: 1 + 0.01 * rng.standard_normal(STEPS),
    "5% noise": lambda rng: 1 + 0.05 * rng.standard_normal(STEPS),
    "correlated": lambda rng: 1 + lfilter([1], [1, -0.8], 0.04 * rng.standard_normal(STEPS + 50))[50:],
    "a double step in 20": lambda rng: (NOISES["steady"](rng) + (rng.random(STEPS) < 0.05)) / 1.05,
    "a fourfold step in 50": lambda rng: (NOISES["steady"](rng) + 3 * (rng.random(STEPS) < 0.02)) / 1.06,
}


def timed(times, tolerance=0.02, cap_s=CAP_S):
    steps = stopping.first_steps(STEP_S, cap_s)
    while more := stopping.more_steps(times[:steps], tolerance, cap_s - sum(times[:steps])):
        steps += more
    return times[:steps]


@pytest.mark.parametrize("noise", list(NOISES)[1:])
def test_the_interval_covers_about_as_often_as_with_a_fixed_number_of_steps(noise):
    rng, studies, covered, rates = np.random.default_rng(0), 600, {"auto": 0, "fixed": 0}, []
    for _ in range(studies):
        launches = [(STEP_S * NOISES[kind](rng)).tolist() for kind in [noise] * 3 + ["steady"] * 3]
        for rule, cut in (("fixed", lambda times: times[:50]), ("auto", timed)):
            own = [STEP_S / np.mean(cut(times)) for times in launches]
            low, high = ratio_interval(own[:3], own[3:])
            covered[rule] += low <= 1 <= high
        rates += own[:3]
    auto, fixed = covered["auto"] / studies, covered["fixed"] / studies
    print(
        f"{noise}: covers {auto:.1%}, against {fixed:.1%} with 50 steps; the rate is off by {np.mean(rates) - 1:+.1%}"
    )
    assert auto >= max(0.9, fixed - 0.03)


def test_noise_earns_more_steps_up_to_the_tolerance_or_the_cap():
    rng = np.random.default_rng(0)
    steady, noisy = ((STEP_S * (1 + spread * rng.standard_normal(9000))).tolist() for spread in (0.01, 0.2))
    assert len(timed(steady)) == 80
    assert len(timed(noisy, cap_s=900)) > 200 and stopping.uncertainty(timed(noisy, cap_s=900)) <= 0.02
    assert 0.9 * CAP_S < sum(timed(noisy, tolerance=0.001)) < 1.02 * CAP_S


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
    assert stopping.has_settled(stopping.without_shapes(shapes, shapes), 0.02)


@given(st.integers(0, 70_000), st.integers(1, 65_536))
def test_the_search_ends_within_a_32nd_of_the_largest_batch(limit, most):
    tried = []
    found = largest_that_fits(lambda size: tried.append(size) or size <= limit, most)
    assert 32 / 33 * min(limit, most) - 1e-9 <= found <= min(limit, most)
    assert len(tried) == len(set(tried)) <= 18 and max(tried) <= most
