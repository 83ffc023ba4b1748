"""The launches of a search: each started within the budget, or taken from those that an interrupted one left."""

import dataclasses
import functools
import math
import signal
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from scaling.analysis.convergence.law import WorkLaw
from scaling.analysis.curves.figures import launch_figures, samples_per_s
from scaling.config.data import cache_audio, load_subset
from scaling.config.request import read_request
from scaling.config.specs import draft_of
from scaling.console import say
from scaling.data.subset import store_subset
from scaling.errors import Interrupted, UsageError
from scaling.execution import here as local
from scaling.execution.launch import launch
from scaling.execution.place import Place
from scaling.execution.progress import SweepProgress
from scaling.execution.signals import Stop
from scaling.execution.sweep import outcome_line
from scaling.record.result import Result
from scaling.record.rules import with_batches
from scaling.record.searches import Search
from scaling.record.spec import Spec, Trial
from scaling.record.store import Run, create_run, finish_run, load_runs
from scaling.report.templates import text_of
from scaling.tune.candidates import candidates, uncovers
from scaling.tune.changes import as_overrides, changed
from scaling.tune.early_stop import LOSER, Pace, seconds
from scaling.tune.search import FEWEST_PAIRS, Candidate, Changes, name_of
from scaling.tune.verdicts import Verdict, judge

OnProgress = Callable[[int], None]

CLOSING_S = 10.0  # for the report and MLflow
TRIAL_SHARE, LEAST_CAP_S = 1 / 100, 5.0  # of the budget, for a launch's steps under auto
FEWEST_STEPS = 4  # to which accumulation may shorten a stated window, so that it holds as many batches
FAILURES = ("failed", "oom", "timeout")
MAX_ATTEMPTS = 3  # at one launch, while it has to be done again
MAX_WINNER_FAILURES = 1  # in the proof. One may be an accident


class Trials:
    def __init__(
        self, search: Search, original: Spec, folder: Path, place: Place, law: WorkLaw | None, stop: Stop
    ) -> None:
        self._search, self._original, self._folder, self._place = search, original, folder, place
        self._law, self._stop, self._subset = law, stop, functools.cache(load_subset)
        # The launches of this search's earlier commands that it has not taken up again.
        self.stored = [run for run in load_runs(folder).trials if _trial_of(run).tuning == search.id]
        self.runs: list[Run] = []  # so far
        self.verdicts: dict[str, Verdict] = {}  # by the name of a candidate, from its last trial
        self.same_losses: dict[str, bool | None] = {}  # by run
        self.gave_up = False  # on a launch that was killed or spoilt
        self._candidates: dict[str, Candidate] = {}  # by name
        self._base: Changes = {}  # from which the candidates were last derived
        self.other_s = 0.0  # of the budget, outside the launches

    @property
    def first(self) -> Run:
        """Return the first launch of the original that ended well."""
        return self.of({})[0]

    def candidates(self, changes: Changes) -> Iterator[Candidate]:
        self._base, allowed = changes, ("same", "order", *self._search.allowed)
        own = [Candidate(key, value, "yours") for key, values in self._search.also.items() for value in values]
        found = candidates(self.of(changes)[-1], self.first.spec, self._work if self._law else None)
        for one in (*own, *(one for one in found if one.kind in allowed and one.key not in self._search.also)):
            self._candidates[one.name] = one
            if changed(self._original.origin.config, {**changes, one.key: one.value}) != self._config(changes):
                yield one

    def uncovers(self, changes: Changes, over: Changes) -> bool:
        return uncovers(self.of(changes)[-1], self.of(over)[-1])

    def launches_left(self) -> float:
        whole = [run for run in self.runs if run.result.status == "ok"] or self.runs
        return self._left_s() / statistics.fmean(map(seconds, [whole[0], *whole[-3:]]))

    def measure(self, changes: Changes, proves: Changes | None = None) -> float | None:
        trial = Trial(self._search.id, dict(changes), None if proves is None else dict(proves))
        run = self._run(trial)
        for _ in range(MAX_ATTEMPTS - 1):
            if not (_must_be_redone(run) and self._may_redo(trial)):
                break
            run = self._run(trial)
        if run.result.status != "ok":
            self.gave_up = self.gave_up or _was_disturbed(run)
            return None
        if not proves and not self._may_be_offered(run, changes):
            return None
        return samples_per_s(run.result) / self._work(seen_batch(run)) or None

    def is_unreliable(self, winner: Changes) -> bool:
        failures = self.failures_in_proof(winner)
        return len(failures) > MAX_WINNER_FAILURES or any(run.result.status == "oom" for run in failures)

    def failures_in_proof(self, winner: Changes) -> list[Run]:
        """Return the winner's launches in its proof that crashed, hung or were killed."""
        proof = Trial(self._search.id, dict(winner), dict(winner))
        return [run for run in self.runs if _trial_of(run) == proof and run.result.status in FAILURES]

    def of(self, changes: Changes, *, proof: bool = False) -> list[Run]:
        trials = ((run, run.spec.origin.trial) for run in self.runs if run.result.status == "ok")
        return [run for run, its in trials if its and its.changes == changes and bool(its.proves) == proof]

    def overrides(self, changes: Changes) -> list[str]:
        return as_overrides(self._original.origin.config, changes)

    def _work(self, batch: float) -> float:
        if self._law and batch > seen_batch(self.first) and batch >= self._law.unreached_from:
            return math.inf
        return self._law.work(batch)[0] if self._law else 1.0

    def _config(self, changes: Changes) -> dict[str, object]:
        return changed(self._original.origin.config, changes)

    def _run(self, trial: Trial) -> Run:
        """Return a stored launch of the trial that still counts, or else a new one."""
        for run in self.stored:
            if _trial_of(run) == trial and run.result.status in ("ok", *FAILURES) and not _must_be_redone(run):
                self.stored.remove(run)
                break
        else:
            phase = "Proof" if trial.proves else "Trial"
            setting = " ".join(self.overrides(trial.changes)) or "as it is"
            run = self._launch(trial, f"{phase} {len(self.runs) + 1}, {setting}")
        self.runs.append(run)
        return run

    def _may_redo(self, trial: Trial) -> bool:
        if trial.proves:
            return self.launches_left() >= 1 and not self.is_unreliable(trial.proves)
        if not self.of({}):  # Without the original there is no result at all.
            return self._left_s() > 0
        return self.launches_left() >= 1 + 2 * FEWEST_PAIRS

    def _added(self, changes: Changes) -> Candidate | None:
        """Return the candidate that these changes add to the best setting so far. A repeat of that adds none."""
        for key, value in changes.items():
            if key not in self._base or self._base[key] != value:
                return self._candidates[name_of({key: value})]
        return None

    def _may_be_offered(self, run: Run, changes: Changes) -> bool:
        """Judge the change that a trial adds, keep the verdict, and return whether it allows the change."""
        change = self._added(changes)
        if change is None:
            return True
        verdict = judge(change, run, self.of(self._base)[-1], self._search.allowed)
        self.same_losses[run.name] = verdict.same_loss
        if verdict.kind == "same" and change.key in self._base:  # It is only the same as the value that it replaces.
            replaced = self.verdicts[name_of({change.key: self._base[change.key]})]
            verdict = dataclasses.replace(verdict, kind=replaced.kind, same_loss=replaced.same_loss)
        self.verdicts[change.name] = verdict
        if verdict.refusal:
            say(f"  Dropped: {text_of(verdict.refusal)}.")
        return verdict.refusal is None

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
        first = self.first.spec.training if self.of({}) else spec.training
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
        base = self.of(self._base)[0]
        rival = base if self._added(trial.changes) else self.first
        may_compile = any(key.startswith("tune.") or key in self._search.also for key in trial.changes)
        pace, start = Pace(spec, rival, may_compile=may_compile), time.monotonic()
        most_s = self._left_s() - FEWEST_PAIRS * (seconds(self.first) + seconds(base))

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


def _trial_of(run: Run) -> Trial:
    assert run.spec.origin.trial
    return run.spec.origin.trial


def _was_disturbed(run: Run) -> bool:
    """Return whether a launch shared its devices or was ended from outside, which says nothing of its setting."""
    if run.result.status == "failed":
        return run.result.killed or f"was ended by signal {signal.SIGTERM:d} " in (run.result.reason or "")
    return run.result.status == "spoilt"


def _must_be_redone(run: Run) -> bool:
    """Return whether a launch was disturbed, or failed in the proof, where its setting is known to have run before."""
    return _was_disturbed(run) or (_trial_of(run).proves is not None and run.result.status in FAILURES)


def seen_batch(run: Run) -> float:
    """A script's own argument may have changed it."""
    return launch_figures(run.result).samples_per_step
