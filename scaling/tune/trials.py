"""The launches of a search: each started within the budget, or taken from those that an interrupted one left."""

import dataclasses
import functools
import math
import signal
import statistics
import time
from collections.abc import Iterator

from scaling.analysis.convergence.law import WorkLaw
from scaling.analysis.curves.figures import launch_figures, samples_per_s
from scaling.config.data import cache_audio, load_subset
from scaling.config.request import read_request
from scaling.config.specs import draft_of
from scaling.console import say
from scaling.data.subset import store_subset
from scaling.errors import UsageError
from scaling.execution import here
from scaling.execution.launcher import Launcher
from scaling.execution.progress import SweepProgress
from scaling.record.result import Result
from scaling.record.rules import with_batches
from scaling.record.searches import Search
from scaling.record.spec import Spec, Trial
from scaling.record.store import Run, create_run, finish_run, load_runs
from scaling.tune.candidates import candidates, uncovers
from scaling.tune.changes import as_overrides, changed
from scaling.tune.early_stop import LOSER, Pace, seconds
from scaling.tune.search import FEWEST_PAIRS, Candidate, Changes, name_of
from scaling.tune.verdicts import Verdict, judge

CLOSING_S = 10.0  # for the report and MLflow
TRIAL_SHARE = 1 / 100  # of the budget, for a launch's steps under auto
MIN_CAP_S = 5.0
MIN_STEPS = 4  # to which accumulation may shorten a stated window, so that it holds as many batches
FAILURES = ("failed", "oom", "timeout")
MAX_ATTEMPTS = 3  # at one launch, while it has to be done again
MAX_WINNER_FAILURES = 1  # in the proof. One may be an accident


class DropRule:
    """Ends a trial that is clearly slower than its rival, or that is taking the time which the proof needs."""

    def __init__(self, pace: Pace, max_s: float) -> None:
        self._pace = pace
        self._max_s = max_s
        self._start = time.monotonic()

    def observe(self, steps_done: int) -> None:
        self._pace.note(steps_done, time.monotonic() - self._start)

    def verdict(self) -> Result | None:
        """Return the result to end the trial with now, or None to let it go on."""
        elapsed_s = time.monotonic() - self._start
        if self._pace.has_lost(elapsed_s):
            return Result("timeout", f"dropped, since its steps took over {LOSER:g} times as long", time.time())
        if elapsed_s > self._max_s:  # A search that is resumed with more time runs it again.
            return Result("interrupted", "dropped, since it was taking the time that the proof needs", time.time())
        return None


class Trials:
    """Measures the settings that a search asks for, and keeps their runs and the verdicts on them."""

    def __init__(self, search: Search, original: Spec, launcher: Launcher, law: WorkLaw | None) -> None:
        self._search = search
        self._original = original
        self._launcher = launcher
        self._law = law
        self._load_subset = functools.cache(load_subset)
        # The launches of this search's earlier commands that it has not taken up again.
        self.stored = [run for run in load_runs(launcher.study_dir).trials if _trial_of(run).tuning == search.id]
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
        """Yield the candidates to try on top of these changes: the user's own first, and then those allowed."""
        self._base = changes
        allowed_kinds = ("same", "order", *self._search.allowed)
        to_try: list[Candidate] = []
        for key, values in self._search.also.items():
            to_try += [Candidate(key, value, "yours") for value in values]
        for candidate in candidates(self.of(changes)[-1], self.first.spec, self._work if self._law else None):
            if candidate.kind in allowed_kinds and candidate.key not in self._search.also:
                to_try.append(candidate)
        for candidate in to_try:
            self._candidates[candidate.name] = candidate
            if self._config({**changes, candidate.key: candidate.value}) != self._config(changes):
                yield candidate

    def uncovers(self, changes: Changes, over: Changes) -> bool:
        """Return whether `changes`, set against `over`, only traded a wait for input and one for communication."""
        return uncovers(self.of(changes)[-1], self.of(over)[-1])

    def launches_left(self) -> float:
        """Return how many more launches the budget has time for, going by the first launch and the last three."""
        runs = [run for run in self.runs if run.result.status == "ok"] or self.runs
        typical_s = statistics.fmean(seconds(run) for run in [runs[0], *runs[-3:]])
        return self._left_s() / typical_s

    def measure(self, changes: Changes, proves: Changes | None = None) -> float | None:
        """Launch the original with these changes, and return its score: the rate over the work that its batch needs.

        Return None if it fails or may not be offered. `proves` is the winner whose proof the launch is part of.
        """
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
        score = samples_per_s(run.result) / self._work(seen_batch(run))
        return score if score else None

    def is_unreliable(self, winner: Changes) -> bool:
        """Return whether the winner ran out of memory in its proof, or failed there too often."""
        failures = self.failures_in_proof(winner)
        return len(failures) > MAX_WINNER_FAILURES or any(run.result.status == "oom" for run in failures)

    def failures_in_proof(self, winner: Changes) -> list[Run]:
        """Return the winner's launches in its proof that crashed, hung or were killed."""
        proof = Trial(self._search.id, dict(winner), dict(winner))
        return [run for run in self.runs if _trial_of(run) == proof and run.result.status in FAILURES]

    def of(self, changes: Changes, *, proof: bool = False) -> list[Run]:
        """Return the launches with exactly these changes that ended well: those of the search, or of the proof."""
        runs = []
        for run in self.runs:
            trial = _trial_of(run)
            if run.result.status == "ok" and trial.changes == changes and bool(trial.proves) == proof:
                runs.append(run)
        return runs

    def overrides(self, changes: Changes) -> list[str]:
        """Return the command-line overrides that make these changes to the original."""
        return as_overrides(self._original.origin.config, changes)

    def _work(self, batch: float) -> float:
        """Return the work to the target at a global batch: 1 with no law, and infinite where it is not reached."""
        if self._law and batch > seen_batch(self.first) and batch >= self._law.unreached_from:
            return math.inf
        return self._law.work(batch)[0] if self._law else 1.0

    def _config(self, changes: Changes) -> dict[str, object]:
        """Return the original's config with these changes."""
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
        """Return whether the budget allows another attempt at a trial, and it is worth one."""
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
            say(f"  Dropped: {verdict.refusal.text()}.")
        return verdict.refusal is None

    def _left_s(self) -> float:
        """Return the seconds of the budget that are left for launches."""
        return self._search.budget_s - CLOSING_S - self.other_s - sum(map(seconds, self.runs))

    def _launch(self, trial: Trial, title: str) -> Run:
        """Launch a trial and return its run. One whose keys are refused is stored as failed, without a launch."""
        start = time.time()
        try:
            spec = self._spec(trial)
        except UsageError as error:
            say(f"{title}: {error}")
            files, spec = create_run(self._launcher.study_dir, self._original.but(trial=trial))
            return finish_run(files, spec, Result("failed", str(error), time.time()))
        finally:
            self.other_s += time.time() - start
        with SweepProgress([spec], title) as progress:
            progress.start(0)
            run = self._launcher.measure(spec, progress, self._drop_rule(spec, trial))
        self._launcher.raise_if_stopped()
        return run

    def _spec(self, trial: Trial) -> Spec:
        """Return the spec of a trial's launch.

        What `auto` chose for the original's threads and workers is kept, so that the change is the only difference.
        """
        (spec,) = here.settle_all([self._draft(trial)], self._launcher.place, self._launcher.study_dir)
        first = self.first.spec.training if self.of({}) else spec.training
        kept = {key: getattr(first, key) for key in ("threads", "loader_workers") if spec.says(key, "auto")}
        if not (spec.model.is_script or spec.says("steps", "auto")):  # a script's pauses come every so many steps
            steps = math.ceil(spec.timing.steps * first.accumulation / spec.training.accumulation)
            kept["steps"] = min(spec.timing.steps, max(steps, MIN_STEPS))
        return spec.but(**kept)

    def _draft(self, trial: Trial) -> Spec:
        """Return the original with a trial's changes and its share of the budget, and store the data that it needs."""
        original = self._original
        config = changed(original.origin.config, trial.changes)
        budget_share_s = max(MIN_CAP_S, TRIAL_SHARE * self._search.budget_s)
        cap_s = min(original.timing.stopping.time_cap_s, budget_share_s)
        data = config["data"] or {"name": "synthetic"}
        request = read_request(config | {"data": data, "time_cap_s": cap_s, "diagnose": True}, original.origin.command)
        subset = None
        if request.data:
            subset = self._load_subset(request.data)
            store_subset(subset, self._launcher.study_dir)
            cache_audio(request.data, subset)
        draft = draft_of(request, original.device, subset)
        return with_batches(draft.but(**vars(original.place), study_id=original.origin.study_id, trial=trial))

    def _drop_rule(self, spec: Spec, trial: Trial) -> DropRule | None:
        """Return the rule that may end a trial early. The original and the launches of the proof have none."""
        if not trial.changes or trial.proves:
            return None
        base = self.of(self._base)[0]
        rival = base if self._added(trial.changes) else self.first
        may_compile = any(key.startswith("tune.") or key in self._search.also for key in trial.changes)
        proof_s = FEWEST_PAIRS * (seconds(self.first) + seconds(base))
        return DropRule(Pace(spec, rival, may_compile=may_compile), max_s=self._left_s() - proof_s)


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
    """Return the global batch that a launch was seen to take, which a script's own argument may have changed."""
    return launch_figures(run.result).samples_per_step
