"""The launches of a search: each started within the budget, or taken from those that an interrupted one left."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from scaling.analysis.convergence.law import WorkLaw
from scaling.analysis.curves.figures import launch_figures, samples_per_s
from scaling.analysis.tuning.candidates import candidates, uncovers
from scaling.analysis.tuning.losers import LOSER, Pace, seconds
from scaling.analysis.tuning.search import FEWEST_PAIRS, Candidate, Changes
from scaling.analysis.tuning.summary import same_loss
from scaling.config.changes import as_overrides, changed
from scaling.config.data import cache_audio, load_subset
from scaling.config.request import read_request
from scaling.config.specs import draft_of
from scaling.console import say
from scaling.data.subset import store_subset
from scaling.errors import Interrupted, UsageError
from scaling.execution import local
from scaling.execution.launch import launch
from scaling.execution.place import Place
from scaling.execution.progress import SweepProgress
from scaling.execution.signals import Stop
from scaling.execution.sweep import outcome_line
from scaling.record.result import Result
from scaling.record.rules import with_batches
from scaling.record.spec import Spec, Trial
from scaling.record.store import Run, create_run, finish_run, load_runs
from scaling.record.tuning import Search

OnProgress = Callable[[int], None]

CLOSING_S = 10.0  # for the report and MLflow
TRIAL_SHARE, LEAST_CAP_S = 1 / 100, 5.0  # of the budget, for a launch's steps under auto
FEWEST_STEPS = 4  # to which accumulation may shorten a stated window, so that it holds as many batches


class Trials:
    def __init__(
        self, search: Search, original: Spec, folder: Path, place: Place, law: WorkLaw | None, stop: Stop
    ) -> None:
        self._search, self._original, self._folder, self._place = search, original, folder, place
        self._law, self._stop, self._subset = law, stop, functools.cache(load_subset)
        stored = (
            run
            for run in load_runs(folder).trials
            if run.spec.origin.trial and run.spec.origin.trial.tuning == search.id
        )
        self._stored = [run for run in stored if run.result.status in ("ok", "failed", "oom", "timeout")]
        self.runs: list[Run] = []  # so far
        self.same_losses: dict[str, bool | None] = {}  # by run
        self._kinds: list[Candidate] = []
        self._base: Changes = {}  # from which the candidates were last derived
        self.other_s = 0.0  # of the budget, outside the launches

    def candidates(self, changes: Changes) -> Iterator[Candidate]:
        self._base, allowed = changes, ("same", "order", *self._search.allowed)
        own = [Candidate(key, value, "yours") for key, values in self._search.also.items() for value in values]
        found = candidates(self.of(changes)[-1], self.runs[0].spec, self._work if self._law else None)
        for one in (*own, *(one for one in found if one.kind in allowed and one.key not in self._search.also)):
            self._kinds.append(one)
            if changed(self._original.origin.config, {**changes, one.key: one.value}) != self._config(changes):
                yield one

    def uncovers(self, changes: Changes, over: Changes) -> bool:
        return uncovers(self.of(changes)[-1], self.of(over)[-1])

    def launches_left(self) -> float:
        late = [run for run in self.runs if run.result.status == "ok"][-3:]
        return self._left_s() / statistics.fmean(map(seconds, [self.runs[0], *late]))

    def measure(self, changes: Changes, proves: Changes | None = None) -> float | None:
        trial = Trial(self._search.id, dict(changes), None if proves is None else dict(proves))
        if run := next((run for run in self._stored if run.spec.origin.trial == trial), None):
            self._stored.remove(run)
        title = (
            f"{'Proof' if proves else 'Trial'} {len(self.runs) + 1}, {' '.join(self.overrides(changes)) or 'as it is'}"
        )
        self.runs.append(run := run or self._launch(trial, title))
        if run.result.status != "ok" or not (proves or self._keeps_the_loss(run, changes)):
            return None
        return samples_per_s(run.result) / self._work(seen_batch(run)) or None

    def of(self, changes: Changes, *, proof: bool = False) -> list[Run]:
        trials = ((run, run.spec.origin.trial) for run in self.runs if run.result.status == "ok")
        return [run for run, its in trials if its and its.changes == changes and bool(its.proves) == proof]

    def overrides(self, changes: Changes) -> list[str]:
        return as_overrides(self._original.origin.config, changes)

    def _work(self, batch: float) -> float:
        if self._law and batch > seen_batch(self.runs[0]) and batch >= self._law.unreached_from:
            return math.inf
        return self._law.work(batch)[0] if self._law else 1.0

    def _config(self, changes: Changes) -> dict[str, object]:
        return changed(self._original.origin.config, changes)

    def _keeps_the_loss(self, run: Run, changes: Changes) -> bool:
        """A data set that draws random numbers gives other batches under other workers, which is no fault."""
        new = [one for one in self._kinds if changes.get(one.key) == one.value != self._base.get(one.key)]
        if new and all(one.kind == "same" for one in new):
            self.same_losses[run.name] = same_loss(run, self.of(self._base)[-1])
            if self.same_losses[run.name] is False and new[0].key != "loader_workers":
                say("  Its loss differs from the first steps on, though it should not.")
                return "numerics" in self._search.allowed
        return True

    def _left_s(self) -> float:
        return self._search.budget_s - CLOSING_S - self.other_s - sum(map(seconds, self.runs))

    def _launch(self, trial: Trial, title: str) -> Run:
        start = time.time()
        try:
            spec = self._spec(trial)
        except UsageError as error:
            say(f"{title}: {error}")
            return finish_run(
                *create_run(self._folder, self._original.but(trial=trial)), Result("failed", str(error), time.time())
            )
        finally:
            self.other_s += time.time() - start
        files, spec = create_run(self._folder, spec)
        with SweepProgress([spec], title) as progress:
            progress.start(0)
            dropped, on_progress = self._watch(spec, progress.update)
            result = launch(
                files, spec, self._place, lambda: self._stop.requested() or bool(dropped()), on_progress, progress.hear
            )
            if result.status == "interrupted" and not self._stop.requested():
                result = dropped() or result
            progress.finish(outcome_line(run := finish_run(files, spec, result)), ok=result.status == "ok")
        if self._stop.signal_number:
            say("Stopped. The trials are kept: run the same command to go on.")
            raise Interrupted(self._stop.signal_number)
        return run

    def _spec(self, trial: Trial) -> Spec:
        """With the original's settled threads, workers and precision, so that a change is the only difference."""
        original, config = self._original, changed(self._original.origin.config, trial.changes)
        cap_s = min(original.timing.stopping.time_cap_s, max(LEAST_CAP_S, TRIAL_SHARE * self._search.budget_s))
        data = config["data"] or {"name": "synthetic"}
        request = read_request(config | {"data": data, "time_cap_s": cap_s, "diagnose": True}, original.origin.command)
        if subset := self._subset(request.data) if request.data else None:
            store_subset(subset, self._folder)
            assert request.data
            cache_audio(request.data, subset)
        draft = draft_of(request, original.device, subset).but(
            **vars(original.place), study_id=original.origin.study_id, trial=trial
        )
        (spec,) = local.settle_all([with_batches(draft)], self._place, self._folder)
        first = self.runs[0].spec.training if self.runs else spec.training
        same = {key: getattr(first, key) for key in ("threads", "loader_workers") if spec.says(key, "auto")}
        if not (spec.model.is_script or spec.says("steps", "auto")):  # a script's pauses come every so many steps
            steps = math.ceil(spec.timing.steps * first.accumulation / spec.training.accumulation)
            same["steps"] = min(spec.timing.steps, max(steps, FEWEST_STEPS))
        return spec.but(**same)

    def _watch(self, spec: Spec, shown: OnProgress) -> tuple[Callable[[], Result | None], OnProgress]:
        """The result of a trial that should be dropped, and what to tell of its progress."""
        trial = spec.origin.trial
        if not trial or not trial.changes or trial.proves:
            return lambda: None, shown
        adds, base = trial.changes.items() - self._base.items(), self.of(self._base)[0]
        may_compile = any(key.startswith("tune.") or key in self._search.also for key in trial.changes)
        pace, start = Pace(spec, base if adds else self.runs[0], may_compile=may_compile), time.monotonic()
        most_s = self._left_s() - FEWEST_PAIRS * (seconds(self.runs[0]) + seconds(base))

        def on_progress(steps: int) -> None:
            pace.note(steps, time.monotonic() - start)
            shown(steps)

        def dropped() -> Result | None:
            if pace.has_lost(time.monotonic() - start):
                return Result("timeout", f"dropped, since its steps took over {LOSER:g} times as long", time.time())
            if time.monotonic() - start > most_s:  # a search that is resumed with more time runs it again
                return Result("interrupted", "dropped, since it was taking the time that the proof needs", time.time())
            return None

        return dropped, on_progress


def seen_batch(run: Run) -> float:
    """A script's own argument may have changed it."""
    return launch_figures(run.result).samples_per_step
