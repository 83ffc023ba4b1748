"""The work at a hidden batch size, on published and simulated training runs, beside two plain rules.

The law's prior error, which sets only its intervals, is calibrated anew for each publisher, on the others' runs.
"""

import math
import os
import random
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from scaling.analysis.convergence.law import CONFIDENCE, PRIOR_ERROR, WorkLaw
from scaling.analysis.convergence.levels import levels_of
from scaling.importers.convergence import TrainingRun, read_runs

MIN_INSIDE = 0.85
MAX_FACTOR = 4  # A hidden batch is at most that many times the largest known one.
PRIOR_ERRORS = [percent / 100 for percent in range(1, 31)]


@dataclass(frozen=True)
class Case:
    """The runs that are known, and a batch size whose work is hidden."""

    known: Sequence[TrainingRun]
    batch: int
    truth: float


@dataclass(frozen=True)
class Score:
    """Means over cases: the absolute relative error of each rule, and how our intervals did."""

    error: float
    plain_fit_error: float
    unchanged_error: float
    inside: float
    width: float

    def __str__(self) -> str:
        return (
            f"{self.error:.1%} (plain fit {self.plain_fit_error:.1%}, work stays as it is {self.unchanged_error:.1%}); "
            f"{self.inside:.0%} inside intervals {self.width:.0%} wide"
        )


Series = Sequence[TrainingRun]


def run(bench: Bench) -> None:
    folder = Path(os.environ.get("SCALING_TEST_DATA", ""), "convergence")
    if folder.is_dir():
        _published(bench, {path.stem: read_runs(path)[0] for path in sorted(folder.glob("*.csv"))})
    else:
        print("Published runs are not measured: SCALING_TEST_DATA must name a folder that holds convergence/.")
    _simulated(bench)


def _published(bench: Bench, series: Mapping[str, Series]) -> None:
    """Score each kind of case. A series counts once, however many cases it has."""
    bench.figure(
        "The prior error, calibrated on all", f"{_calibrate(series.values()):.0%}; the law has {PRIOR_ERROR:.0%}"
    )
    prior_errors = {}
    for publisher in sorted({_publisher(name) for name in series}):
        prior_errors[publisher] = _calibrate(runs for name, runs in series.items() if _publisher(name) != publisher)
        bench.figure(f"The prior error, calibrated without {publisher}", f"{prior_errors[publisher]:.0%}")

    def scores_of(cases_of: Callable[[Series], list[Case]]) -> dict[str, Score]:
        return {name: score(cases_of(runs), prior_errors[_publisher(name)]) for name, runs in series.items()}

    largest = scores_of(largest_batch)
    for name, own_score in largest.items():
        bench.figure(name, str(own_score))
    _judge(bench, "The largest batch", largest)
    _judge(bench, "The next batch after each prefix", scores_of(next_batches))
    _judge(bench, f"Up to {MAX_FACTOR} times each prefix's largest", scores_of(larger_batches))
    _judge(bench, "A batch between two others", scores_of(inner_batches))
    bench.figure("The smallest batch, all series", str(_mean(list(scores_of(smallest_batch).values()))))


def _simulated(bench: Bench) -> None:
    """Score the law as shipped. Only its intervals are judged: without drift, the plain fit is the true model."""
    generator = random.Random(0)
    count = 10 if bench.quick else 300
    for drift, noise, seeds in [(0.0, 0.02, 3), (0.0, 0.05, 1), (0.05, 0.04, 3), (0.1, 0.08, 1)]:
        result = score([_simulate(generator, drift, noise, seeds) for _ in range(count)])
        what = f"Simulated: {drift:.0%} drift a doubling, {noise:.0%} noise, {seeds} seed(s)"
        bench.target(what, str(result), f"{MIN_INSIDE:.0%} inside", result.inside >= MIN_INSIDE)


def _simulate(generator: random.Random, drift: float, noise: float, seeds: int) -> Case:
    """Return three to seven doublings of the batch that drift off the law, with the next doubling hidden."""
    batches = [32 * 2**doublings for doublings in range(generator.randint(4, 8))]
    critical_batch = batches[-1] * 2 ** generator.uniform(-3, 2)
    offset = 0.0
    truths = {}
    for batch in batches:
        offset += generator.gauss(0, drift)
        truths[batch] = (1 + batch / critical_batch) * math.exp(offset)
    known = [
        TrainingRun(batch, truths[batch] * generator.lognormvariate(0, noise), True)
        for batch in batches[:-1]
        for _ in range(seeds)
    ]
    return Case(known, batches[-1], truths[batches[-1]])


def largest_batch(runs: Series) -> list[Case]:
    """Return the one case that hides the largest batch size that reached the target."""
    return next_batches(runs)[-1:]


def next_batches(runs: Series) -> list[Case]:
    """Return a case for the batch size that follows each prefix of three or more sizes."""
    truths = _typical_work(runs)
    return [Case([run for run in runs if run.batch < batch], batch, truths[batch]) for batch in list(truths)[3:]]


def larger_batches(runs: Series) -> list[Case]:
    """Return a case for each prefix of three or more sizes, and each larger size up to MAX_FACTOR times its last."""
    truths = _typical_work(runs)
    return [
        Case([run for run in runs if run.batch <= last], batch, truths[batch])
        for last in list(truths)[2:]
        for batch in truths
        if last < batch <= MAX_FACTOR * last
    ]


def inner_batches(runs: Series) -> list[Case]:
    """Return a case for each batch size but the smallest and the largest, with all the others known."""
    truths = _typical_work(runs)
    return [Case([run for run in runs if run.batch != batch], batch, truths[batch]) for batch in list(truths)[1:-1]]


def smallest_batch(runs: Series) -> list[Case]:
    """Return the one case that hides the smallest batch size."""
    truths = _typical_work(runs)
    smallest = min(truths)
    return [Case([run for run in runs if run.batch > smallest], smallest, truths[smallest])]


def score(cases: Sequence[Case], prior_error: float = PRIOR_ERROR) -> Score:
    """Return the mean score of the law and of the plain rules over the cases."""
    scores = []
    for case in cases:
        work, (low, high) = WorkLaw(levels_of(case.known), prior_error).work(case.batch)
        known = _typical_work(case.known)
        nearest = min(known, key=lambda batch: abs(math.log(batch / case.batch)))
        scores.append(
            Score(
                error=abs(work / case.truth - 1),
                plain_fit_error=abs(_plain_fit(known, case.batch) / case.truth - 1),
                unchanged_error=abs(known[nearest] / case.truth - 1),
                inside=low <= case.truth <= high,
                width=(high - low) / work,
            )
        )
    return _mean(scores)


def _typical_work(runs: Series) -> dict[int, float]:
    """Return the mean work of the runs that arrived, by rising batch size. Where one is an outlier, the median."""
    typical = {}
    for batch in sorted({run.batch for run in runs if run.reached}):
        works = [run.work for run in runs if run.batch == batch and run.reached and run.work]
        median = statistics.median(works)
        typical[batch] = median if max(works) > 2 * median else statistics.fmean(works)
    return typical


def _plain_fit(known: Mapping[int, float], batch: int) -> float:
    """Return the work at that batch size by a straight line, fitted by least squares on relative errors."""
    works = np.array(list(known.values()))
    return float(np.polyval(np.polyfit(list(known), works, 1, w=1 / works), batch))


def _calibrate(series: Iterable[Series]) -> float:
    """Return the smallest prior error at which the intervals of larger batches hold as often as they are meant to."""
    cases = [larger_batches(runs) for runs in series]
    for prior_error in PRIOR_ERRORS:
        if statistics.fmean(score(own_cases, prior_error).inside for own_cases in cases) >= CONFIDENCE:
            return prior_error
    return PRIOR_ERRORS[-1]


def _publisher(name: str) -> str:
    return name.partition("-")[0]


def _mean(scores: Sequence[Score]) -> Score:
    return Score(**{name: statistics.fmean(getattr(score, name) for score in scores) for name in vars(scores[0])})


def _judge(bench: Bench, what: str, scores: Mapping[str, Score]) -> None:
    """Hold the mean score to the target, over MLPerf's series and over all."""
    mlperf = [score for name, score in scores.items() if _publisher(name) == "mlperf"]
    for group, result in [("MLPerf", _mean(mlperf)), ("all series", _mean(list(scores.values())))]:
        met = result.error <= result.plain_fit_error and result.inside >= MIN_INSIDE
        bench.target(f"{what}, {group}", str(result), f"no worse than the plain fit, {MIN_INSIDE:.0%} inside", met)
