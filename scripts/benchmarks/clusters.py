"""The law's errors on published series, beside two plain rules. SCALING_TEST_DATA names the folder with the series."""

import math
import os
import statistics
from pathlib import Path
from unittest import mock

from benchmarks.bench import Bench
from scaling.analysis.forecast import law
from scaling.analysis.forecast.margins import CALIBRATED
from tests import clusters

# Each rule of the law, with the name in it and the stand-in that leaves the rule out.
RULES = {
    "a jump is no trend": ("JUMP", math.inf),
    "a single gain does not last": ("_cost_after_a_single_gain", lambda series: 0.0),
    "a downturn does not recover": ("_cost_after_a_downturn", lambda series, gpus: 0.0),
    "the power is fitted": ("_fitted_power", lambda observations: 0.0),
    "unstated scaling is not weak": ("_power_of_unstated_scaling", lambda series: 0.0),
}


def run(bench: Bench) -> None:
    if not os.environ.get("SCALING_TEST_DATA"):
        print("Not measured: SCALING_TEST_DATA must name a folder with clusters/ and tables/.")
        return
    shared = Path(os.environ["SCALING_TEST_DATA"])
    everything = clusters.all_cases(shared)
    bench.figure("Fitted to all sources", f"{clusters.calibrate(everything)}; in use: {CALIBRATED}")
    calibrations = clusters.calibrations_without_each_source(everything)

    def compare(name: str, cases: list, average: str, limit: float | None = None) -> clusters.Score:
        score = clusters.score(cases, calibrations)
        ours = getattr(score, f"{average}_error")
        stays, plain = (
            getattr(statistics, average)(clusters.errors_of(rule, cases))
            for rule in (clusters.efficiency_stays, clusters.plain_rule)
        )
        figure = (
            f"{average} error {ours:.1%} (efficiency stays {stays:.1%}, plain rule {plain:.1%}); "
            f"{score.held:.0%} of {score.cases} held, median width {score.median_width:.0%}"
        )
        goal = "within a point of the plain rule" + (f", and {limit:.0%}" if limit else "")
        bench.target(name, figure, goal, ours <= min(plain + 0.01, limit or 1))
        return score

    published = _largest(clusters.published_series(shared))
    weak = compare("Published, weak", [case for case in published if case.curve.scaling == "weak"], "mean", 0.03)
    bench.target("  its median width", f"{weak.median_width:.1%}", "20%", weak.median_width < 0.2)
    compare("Published, strong", [case for case in published if case.curve.scaling == "strong"], "mean", 0.1)
    smooth = _largest(clusters.smooth_tables(shared))
    compare("Smooth tables", smooth, "mean", 0.05)
    compare("  with their scaling not stated", [case.without("scaling") for case in smooth], "mean", 0.05)

    steps = clusters.step_times(shared)
    compare("Step times, the largest count", _largest(steps), "median", 0.13)
    compare("Step times, 1.5 to 4 times ahead", _ahead(steps), "median", 0.13)
    for cluster in dict.fromkeys(case.source for case in steps):
        compare(f"  {cluster}", [case for case in _ahead(steps) if case.source == cluster], "median")
    compare("  with all batch sizes", _ahead(clusters.step_times(shared, all_batch_sizes=True)), "median", 0.13)
    compare("  with a node's size not stated", _ahead([case.without("gpus_per_node") for case in steps]), "median")

    overall = clusters.score(clusters.predictable(everything), calibrations)
    bench.target("All cases", f"{overall.held:.1%} of {overall.cases} held", "85%", overall.held >= 0.85)
    _leave_out_each_rule(bench, clusters.predictable(everything))


def _largest(cases: list) -> list:
    return [case for case in clusters.predictable(cases) if case.is_largest]


def _ahead(cases: list) -> list:
    return [case for case in clusters.predictable(cases) if case.gpus >= 1.5 * case.curve.points[-1].gpus]


def _leave_out_each_rule(bench: Bench, cases: list) -> None:
    """Print what each rule gains, on each case with and without its scaling stated. Sources weigh the same."""
    cases = [*cases, *(case.without("scaling") for case in cases)]
    whole = _error_by_source(cases)
    for rule, (name, stand_in) in RULES.items():
        with mock.patch.object(law, name, stand_in):
            without = _error_by_source(cases)
        gains = [without[source] - whole[source] for source in whole]
        worst = (sum(gains) - max(gains)) / (len(gains) - 1)
        figure = f"{100 * statistics.fmean(gains):+.2f} points, and {100 * worst:+.2f} without its best source"
        bench.figure(f"Error without “{rule}”", figure)


def _error_by_source(cases: list) -> dict[str, float]:
    """Return each source's mean error, as a logarithm so that too high and too low count alike."""
    errors: dict[str, list[float]] = {}
    for case in cases:
        errors.setdefault(case.source, []).append(abs(math.log(case.predict().speedup / case.speedup)))
    return {source: statistics.fmean(values) for source, values in errors.items()}
