import numpy as np
import pytest
import scipy.signal
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from scaling.analysis.curves.intervals import geometric_mean, rate_interval, ratio_interval
from scaling.analysis.curves.speedup import speedup_points, superlinear

rates = st.lists(st.floats(0.01, 1e6), min_size=2, max_size=6)


def simulated_launches(random, launches, true_rate, noise):
    """Each launch has a level of its own, and 50 steps that are correlated with one another."""
    level = random.normal(0, noise, (launches, 1))
    wander = scipy.signal.lfilter([1], [1, -0.8], random.normal(0, noise / 2, (launches, 50)))
    return (true_rate / (1 + level + wander).mean(axis=1)).tolist()


@pytest.mark.parametrize(
    ("launches", "baseline_noise", "noise"),
    [(3, 0.02, 0.02), (3, 0.01, 0.03), (3, 0.05, 0.01), (5, 0.02, 0.04), (10, 0.03, 0.03)],
)
def test_the_interval_covers_the_true_speedup_93_to_97_percent_of_the_time(launches, baseline_noise, noise):
    random, studies, covered = np.random.default_rng(0), 6000, 0
    for _ in range(studies):
        measured = {
            1: simulated_launches(random, launches, 100, baseline_noise),
            8: simulated_launches(random, launches, 700, noise),
        }
        low, high = speedup_points(measured)[1].speedup_ci
        covered += low <= 7 <= high
    print(f"coverage {covered / studies:.1%}")
    assert 0.93 <= covered / studies <= 0.97


def test_the_intervals_equal_scipys():
    ours, baseline = [190.0, 201.0, 187.0, 195.0], [100.0, 103.0, 99.0]
    welch = scipy.stats.ttest_ind(np.log(ours), np.log(baseline), equal_var=False).confidence_interval(0.95)
    assert ratio_interval(ours, baseline) == pytest.approx(np.exp(welch))
    assert rate_interval(ours) == pytest.approx(np.exp(scipy.stats.ttest_1samp(np.log(ours), 0).confidence_interval()))


@given(rates, rates, st.floats(0.001, 1000))
def test_an_interval_holds_its_estimate_in_any_unit_and_either_way_round(ours, baseline, unit):
    low, high = ratio_interval(ours, baseline)
    assert 0 < low <= geometric_mean(ours) / geometric_mean(baseline) <= high
    assert ratio_interval(baseline, ours) == pytest.approx((1 / high, 1 / low))
    assert ratio_interval([r * unit for r in ours], [r * unit for r in baseline]) == pytest.approx(
        (low, high), rel=1e-5
    )


def test_one_launch_on_either_side_gives_no_interval():
    assert ratio_interval([2.0], [1.0, 1.1]) is None
    assert ratio_interval([2.0, 2.1], [1.0]) is None
    assert rate_interval([2.0]) is None


def test_the_baseline_is_the_smallest_count():
    baseline, point = speedup_points({8: [300.0], 2: [100.0]})
    assert (baseline.gpus, baseline.speedup, baseline.efficiency) == (2, 1, 1)
    assert (point.speedup, point.efficiency) == (3, 0.75)


def test_superlinear_is_a_finding_unless_noise_explains_it():
    (finding,) = superlinear(speedup_points({1: [99, 101, 100], 2: [239, 240, 241]}), "cuda")
    assert (finding.code, finding.gpus) == ("superlinear", 2)
    assert superlinear(speedup_points({1: [80, 100, 120], 2: [200, 220, 240]}), "cuda") == []
