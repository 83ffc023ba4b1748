"""The pauses that a point's launches met, and whether their windows were long enough to weigh them."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Point
from scaling.analysis.findings.losses import Loss
from scaling.analysis.findings.remedies import ByCount, remedies
from scaling.analysis.phrases import counted, up_to, with_remedies
from scaling.analysis.remarks import Cause, Finding
from scaling.analysis.units import duration
from scaling.record.pauses import IRREGULARITY, Pauses, find_pauses
from scaling.record.spec import count_of
from scaling.record.store import Run
from scaling.record.watched.facts import JobFacts

# The fraction by which pauses may have moved a rate gets a finding above the maximum, and none below the minimum.
# Between the two, it gets one if it is beyond the rate's interval.
MIN_UNCERTAINTY = 0.02
MAX_UNCERTAINTY = 0.06
# What the longer window that we advise should hold.
ENOUGH_PAUSES = 20
ENOUGH_PERIODS = 2
MAX_ADVISED_STEPS = 1_000_000


@dataclass(frozen=True)
class PauseFigures:
    """The pauses in the launches of one count, such as those for a checkpoint or an evaluation."""

    count: int
    steps: int  # All that were seen, with those of the warm-up.
    pause_s: float  # The mean length of one.
    period: int | None  # In steps, if the launches agree on one.
    per_step_s: float  # What the pauses added to a timed step.
    uncertainty: float  # The share by which the rate may be off, for a window that held too many or too few.


@dataclass(frozen=True)
class LongPauses(Cause):
    """Much of the lost efficiency goes to pauses, such as checkpoints."""

    code = "pauses"

    loss: Loss
    pauses: PauseFigures
    rank: int | None  # The rank that pauses, if it is always the same.
    gain: float

    def cause(self) -> str:
        text = f"{self.loss.amount()} go to pauses of {duration(self.pauses.pause_s)}"
        if self.rank is not None:
            text += f" on rank {self.rank}"
        if self.pauses.period:
            text += f", every {self.pauses.period} steps"
        return f"{text}, as for a checkpoint or an evaluation."

    def remedy(self) -> str:
        return f"Do that in the background, or half as often ({up_to(self.gain)})."


@dataclass(frozen=True)
class ShortWindow(Finding):
    """The timed steps held too few pauses to show what pauses cost in a long run."""

    code = "short_window"

    gpus: int
    device: str | None
    pauses: PauseFigures

    def text(self) -> str:
        pauses = self.pauses
        text = (
            f"On {count_of(self.gpus, self.device)}, the window is too short to tell the rate: "
            f"{counted(pauses.count, 'pause')} of {duration(pauses.pause_s)} came in {pauses.steps:,} steps"
        )
        if pauses.period:
            text += f", one every {pauses.period}"
        text += f", so the rate may be off by {pauses.uncertainty:.0%}, whatever its interval says."
        return with_remedies(text, self.remedies)


def pause_figures(runs: Sequence[Run]) -> PauseFigures | None:
    """Return the number, length and period of the pauses in those launches, or None if they had none.

    A pause is a step that takes far longer than the usual ones, as for a checkpoint.
    """
    if runs[0].job:
        return _pause_figures_of_jobs([run.job for run in runs if run.job])
    windows = [run.result.ranks[0].window for run in runs]  # Ranks wait for one another, so each sees all pauses.
    by_launch = _without_minor_pauses([find_pauses(window.earlier_step_s, window.step_s) for window in windows])
    lengths_s = [seconds for pauses in by_launch for seconds in pauses.excess_s.values()]
    if not lengths_s:
        return None
    pause_s = statistics.fmean(lengths_s)
    period = _period(by_launch, runs[-1])

    added_per_step_s = []
    errors = []  # By launch, the fraction by which its time is off because it met too many or too few pauses.
    for window, pauses in zip(windows, by_launch, strict=True):
        timed_pauses_s = [seconds for step, seconds in pauses.excess_s.items() if step >= 0]  # Warm-up is below 0.
        added_per_step_s.append(sum(timed_pauses_s) / len(window.step_s))
        if period:
            expected_pauses = len(window.step_s) / period
            errors.append(abs(expected_pauses - len(timed_pauses_s)) * pause_s / window.window_s)
    steps_s = [seconds for window in windows for seconds in (*window.earlier_step_s, *window.step_s)]
    # Two standard deviations of the total time of pauses that come at random, as a fraction of all the time.
    root_sum_of_squares_s = math.hypot(*lengths_s)
    error_if_random = 2 * root_sum_of_squares_s / sum(steps_s)
    return PauseFigures(
        count=len(lengths_s),
        steps=len(steps_s),
        pause_s=pause_s,
        period=period,
        per_step_s=statistics.fmean(added_per_step_s),
        uncertainty=max(errors) if period else error_if_random,
    )


def _pause_figures_of_jobs(jobs: Sequence[JobFacts]) -> PauseFigures | None:
    """Return the pauses of watched jobs, with the length and the period of the costliest kind, or None for none."""
    kinds = [kind for job in jobs for kind in job.pauses]
    if not kinds:
        return None
    costliest = max(kinds, key=lambda kind: (bool(kind.period), kind.count * kind.pause_s))
    errors = []  # By job, the fraction by which its time is off because it met too many or too few pauses.
    for job in jobs:
        errors_s = []
        for kind in job.pauses:
            # Of pauses that come at random, the count is within two standard deviations.
            miscount = abs(job.counted_steps / kind.period - kind.count) if kind.period else 2 * math.sqrt(kind.count)
            errors_s.append(miscount * kind.pause_s)
        errors.append(math.hypot(*errors_s) / job.counted_s)
    steps = sum(job.counted_steps for job in jobs)
    return PauseFigures(
        count=sum(kind.count for kind in kinds if kind.cause == costliest.cause),
        steps=steps,
        pause_s=costliest.pause_s,
        period=costliest.period,
        per_step_s=sum(kind.count * kind.pause_s for kind in kinds) / steps,
        uncertainty=max(errors),
    )


def _without_minor_pauses(by_launch: Sequence[Pauses]) -> list[Pauses]:
    """Return each launch's pauses, emptied if its longest is at most a third of the longest in any launch.

    Beside the pauses of another launch, such short ones are only noise.
    """
    longest_s = max(pauses.longest_s for pauses in by_launch)
    no_pauses = find_pauses(earlier_s=[], timed_s=[])
    return [pauses if pauses.longest_s > longest_s / 3 else no_pauses for pauses in by_launch]


def _period(by_launch: Sequence[Pauses], newest: Run) -> int | None:
    """Return the number of steps from one pause, such as a checkpoint, to the next. None if they are not regular.

    It is the one that the launches agree on, or else the one that an earlier search for pauses gave the newest launch.
    """
    periods = []  # One for each gap between two pauses.
    for pauses in by_launch:
        if pauses.period:
            gaps = len(pauses.excess_s) - 1
            periods += [pauses.period] * gaps
    # One gap does not show that pauses are regular. That takes at least two gaps of nearly the same length.
    if len(periods) > 1 and max(periods) <= (1 + IRREGULARITY) * min(periods):
        return statistics.median_low(periods)
    cycle = newest.spec.timing.stopping.cycle  # The repeating pattern of pauses that the search found.
    if cycle and cycle.pauses == 1:  # It is regular, though no launch held enough pauses to show that.
        return cycle.steps
    return None


def short_window(
    points: Sequence[Point], by_count: ByCount, pauses_by_count: Mapping[int, PauseFigures | None]
) -> list[Finding]:
    """Return a finding for the largest count whose rate is uncertain because its timed steps held too few pauses.

    A pause is a long step, as for a checkpoint. In a short run, one more or less moves the rate. The list is empty if
    no count has that problem.
    """
    for point in reversed(points):
        runs = by_count[point.gpus]
        if runs[0].spec.timing.stopping.epochs:  # A whole pass over the data holds just the pauses that it should.
            continue
        pauses = pauses_by_count[point.gpus]
        if pauses and pauses.uncertainty > _tolerated_uncertainty(point):
            # Advise a new study, since in this one the short launches would be averaged with the longer ones.
            longer = {"steps": _enough_steps(pauses, point), "study": f"{runs[0].files.study_dir.name}-long"}
            return [ShortWindow(point.gpus, runs[0].spec.device, pauses, remedies=remedies(by_count, longer))]
    return []


def _tolerated_uncertainty(point: Point) -> float:
    """Return the fraction by which pauses may have moved the point's rate before that gets a finding.

    It is the half-width of the rate's confidence interval, kept within fixed limits.
    """
    if not point.samples_per_s_ci:
        return MAX_UNCERTAINTY
    low, high = point.samples_per_s_ci
    half_width = math.sqrt(high / low) - 1
    return min(MAX_UNCERTAINTY, max(MIN_UNCERTAINTY, half_width))


def _enough_steps(pauses: PauseFigures, point: Point) -> int:
    """Return how many steps to time so that pauses, such as checkpoints, are fairly represented in the rate.

    For regular pauses it is a whole number of their periods. Otherwise it is enough steps to expect ENOUGH_PAUSES.
    """
    if pauses.period:
        periods = max(ENOUGH_PERIODS, math.ceil(max(point.timed_steps) / pauses.period))
        steps = periods * pauses.period
    else:
        steps = int(round(ENOUGH_PAUSES * pauses.steps / pauses.count, ndigits=-1))  # To the nearest ten.
    return min(steps, MAX_ADVISED_STEPS)
