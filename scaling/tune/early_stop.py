"""Telling from its progress that a trial has clearly lost."""

from scaling.analysis.curves.figures import launch_figures
from scaling.record.spec import Spec
from scaling.record.store import Run

LOSER = 3.0  # times as long, for a sample
FEWEST_STEPS, MOST_STEPS = 3, 12  # past the warm-up, on which it is judged
BEAT_S, START_S = 1.0, 10.0  # by which news of a step, and a launch's start, may be late


class Pace:
    """A trial's, against that of a launch that has ended. Times count from the trial's start."""

    def __init__(self, spec: Spec, rival: Run, *, may_compile: bool) -> None:
        figures, timing = launch_figures(rival.result), rival.spec.timing
        self._warmup, self._may_compile = spec.timing.warmup, may_compile
        # An argument of the user's own may change the samples in a step, which progress does not tell.
        self._can_tell = spec.model.args == rival.spec.model.args
        self._step_s = figures.step_s * _batch_ratio(spec, rival.spec)
        self._pause_s = max(figures.step_times_s) - figures.step_s
        self._start_s = max(0.0, seconds(rival) - (timing.warmup + timing.steps) * figures.step_s)
        self._ends_s = {0: 0.0}

    def note(self, steps: int, now_s: float) -> None:
        self._ends_s.setdefault(steps, now_s)

    def has_lost(self, now_s: float) -> bool:
        if not self._can_tell:
            return False
        done = max(self._ends_s)
        first = min((steps for steps in self._ends_s if steps > self._warmup), default=done)
        late_s = self._ends_s[done] - self._ends_s[first] - self._pause_s - BEAT_S
        if FEWEST_STEPS <= done - first <= MOST_STEPS and late_s > LOSER * self._step_s * (done - first):
            return True
        # Slow steps can take minutes to get past the warm-up.
        due_s = self._start_s + self._pause_s + (done + 1) * self._step_s
        return not self._may_compile and now_s > LOSER * due_s + START_S


def _batch_ratio(spec: Spec, rival: Spec) -> float:
    """Return how many times the rival's samples a step of the trial may hold."""
    ratio = _asked_batch(spec) / _asked_batch(rival)
    if spec.model.is_script:  # Given smaller batches, it may accumulate more of them.
        return max(1.0, ratio)
    return ratio


def _asked_batch(spec: Spec) -> int:
    """Return the global batch that a launch was asked for.

    Once a script has ended, its spec holds the accumulation that was seen, which a running trial's does not yet.
    """
    training = spec.training
    accumulation = spec.origin.config.get("accumulation", training.accumulation)
    return training.global_batch_size or training.batch_size * int(accumulation) * spec.gpus


def seconds(run: Run) -> float:
    return run.result.finished_unix_s - run.spec.origin.created_unix_s
