"""The launches of a search: each started within the budget, or taken from those that an interrupted one left."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from scaling.analysis.convergence.law import WorkLaw
from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.tuning.candidates import candidates, global_batch
from scaling.analysis.tuning.search import USUAL_PAIRS, Candidate, Changes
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

CLOSING_S = 10.0  # for the report and MLflow
TRIAL_SHARE, LEAST_CAP_S = 1 / 100, 5.0  # of the budget, for a launch's steps under auto
LOSER, LOSER_STEPS = 3.0, 3  # a trial whose steps take that many times as long for a sample is dropped after that many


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
        found = [one for one in candidates(self.of(changes)[-1], self.runs[0].spec) if one.kind in allowed]
        for one in (*own, *(one for one in found if one.key not in self._search.also)):
            self._kinds.append(one)
            if changed(self._original.origin.config, {**changes, one.key: one.value}) != self._config(changes):
                yield one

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
        batch = global_batch(run.spec)
        if self._law and batch > global_batch(self.runs[0].spec) and batch >= self._law.unreached_from:
            return None
        return samples_per_s(run.result) / (self._law.work(batch)[0] if self._law else 1)

    def of(self, changes: Changes, *, proof: bool = False) -> list[Run]:
        trials = ((run, run.spec.origin.trial) for run in self.runs if run.result.status == "ok")
        return [run for run, its in trials if its and its.changes == changes and bool(its.proves) == proof]

    def overrides(self, changes: Changes) -> list[str]:
        return as_overrides(self._original.origin.config, changes)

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
                result = Result("timeout", f"dropped, since {dropped()}", time.time())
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
        return spec.but(**{key: getattr(first, key) for key in ("threads", "loader_workers") if spec.says(key, "auto")})

    def _watch(self, spec: Spec, shown: Callable[[int], None]) -> tuple[Callable[[], str], Callable[[int], None]]:
        """Why a trial of the search should be dropped, if it should, and what to tell of its progress."""
        is_trial = spec.origin.trial and spec.origin.trial.changes and not spec.origin.trial.proves
        if not is_trial:
            return lambda: "", shown
        deadline = time.monotonic() + self._left_s() - 2 * USUAL_PAIRS * seconds(self.runs[0])
        slow_s = LOSER * global_batch(spec) / samples_per_s(self.of(self._base)[-1].result)
        ends: dict[int, float] = {}

        def on_progress(steps: int) -> None:
            if steps > spec.timing.warmup:  # past compiling and the loader's start
                ends.setdefault(steps, time.monotonic())
            shown(steps)

        def dropped() -> str:
            steps = max(ends) - min(ends) if ends else 0
            if LOSER_STEPS <= steps <= 4 * LOSER_STEPS and max(ends.values()) - min(ends.values()) > slow_s * steps + 1:
                return f"its steps took over {LOSER:g} times as long"
            return "it was taking the time that the proof needs" * (time.monotonic() > deadline)

        return dropped, on_progress


def seconds(run: Run) -> float:
    return run.result.finished_unix_s - run.spec.origin.created_unix_s
