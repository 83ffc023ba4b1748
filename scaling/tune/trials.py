"""The launches of a search: each is started within the budget, or taken from those that an earlier command left."""

import dataclasses
import functools
import math
import signal
import statistics
import time
from collections.abc import Iterator

from scaling.analysis.convergence.law import WorkLaw
from scaling.analysis.curves.figures import samples_per_s
from scaling.config.compose import Config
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
from scaling.record.script_flags import as_words
from scaling.record.searches import Search
from scaling.record.spec import Spec, Trial
from scaling.record.store import Run, create_run, finish_run, load_runs
from scaling.tune.candidates import candidates, trades_one_wait_for_another
from scaling.tune.changes import as_overrides, changed, trial_config
from scaling.tune.early_stop import DropRule, Pace
from scaling.tune.notes import FlagIgnored
from scaling.tune.run_facts import seen_batch, trial_of, wall_time_s
from scaling.tune.script_flags import ScriptFlags, with_seen_workers
from scaling.tune.search import MIN_PAIRS, Candidate, Changes, launches_needed, name_of
from scaling.tune.verdicts import Verdict, judge

CLOSING_S = 10.0  # of the budget, kept for the report and MLflow
TRIAL_SHARE = 1 / 100  # of the budget, for a launch's steps under steps=auto. The user's time_cap_s still limits them
MIN_TIME_CAP_S = 5.0  # for those steps, however small the budget
MIN_STEPS = 4  # to which more accumulation may shorten a stated number of steps
FAILURES = ("failed", "oom", "timeout")
MAX_ATTEMPTS = 3  # at a launch that was disturbed, or that failed in the proof
MAX_WINNER_FAILURES = 1  # that the proof forgives, since one may be an accident
ALWAYS_ALLOWED_KINDS = ("same", "order")


class Trials:
    """The search's `Bench` of real launches. It keeps their runs, and the verdicts on the changes that they tried.

    `law` gives the work to the target at each global batch, under --convergence. The budget counts from
    `start_unix_s`.
    """

    def __init__(
        self, search: Search, original: Spec, launcher: Launcher, law: WorkLaw | None, start_unix_s: float
    ) -> None:
        self._search = search
        self._original = original
        self._config = original.requested.as_config()
        self._launcher = launcher
        self._law = law
        self._load_subset = functools.cache(load_subset)
        self._candidates: dict[str, Candidate] = {}  # the changes that were offered to the search, by name
        self._best: Changes = {}  # the best setting so far, for which the search last asked for candidates
        self.runs: list[Run] = []  # the runs that this command has launched or reused
        # The launches of this search's earlier commands that have not been reused yet.
        self.unused_runs = [run for run in load_runs(launcher.study_dir).trials if trial_of(run).tuning == search.id]
        self.verdicts: dict[str, Verdict] = {}  # by the name of a candidate, from its last trial
        self.same_losses: dict[str, bool | None] = {}  # by the name of a run
        self.gave_up = False  # True once a setting goes unmeasured because its launches were disturbed
        self._overhead_s = time.time() - start_unix_s  # the part of the budget spent outside the launches

    @property
    def baseline(self) -> Run:
        """Return the first launch of the original that ended well."""
        return self.runs_of({})[0]

    @property
    def flags(self) -> ScriptFlags:
        """Return the script's own flags, as far as the launches so far have shown them."""
        return ScriptFlags([run for run in self.runs if run.result.status == "ok"])

    def candidates(self, changes: Changes) -> Iterator[Candidate]:
        """Yield the changes to try on top of the setting `changes`, and note that setting as the best so far.

        The user's own, from --try, come before those that the diagnosis suggests. Any that would leave the config as it
        is are skipped.
        """
        self._best = changes
        for candidate in self._tried_by_user() + self._suggested(changes):
            self._candidates[candidate.name] = candidate
            with_candidate = {**changes, candidate.key: candidate.value}
            if self.config_with(with_candidate) != self.config_with(changes):
                yield candidate

    def trades_one_wait_for_another(self, changes: Changes, over: Changes) -> bool:
        """Return whether the setting `changes` traded one wait of the setting `over` for another.

        The two waits are for input and for communication. The last launch of each setting is compared.
        """
        return trades_one_wait_for_another(self.runs_of(changes)[-1], self.runs_of(over)[-1])

    def launches_left(self) -> float:
        """Return how many more launches the time budget has room for.

        A launch is expected to take the mean time of the first launch and the last three. Launches that failed count
        only if none succeeded.
        """
        runs = [run for run in self.runs if run.result.status == "ok"] or self.runs
        typical_s = statistics.fmean(wall_time_s(run) for run in [runs[0], *runs[-3:]])
        return self._budget_left_s() / typical_s

    def measure(self, changes: Changes, proves: Changes | None = None) -> float | None:
        """Launch the user's setting with these changes, and return its score, where higher is better.

        The score is its samples a second, divided under --convergence by the work that its batch needs to reach the
        training target. Return None if the launch fails, or if the change alters the training in a way that is not
        allowed. A launch that was disturbed, or that failed in the proof, is tried again.

        The proof is the fresh launches that time the best setting at the end. For one of those, `proves` holds that
        setting's changes.
        """
        trial = Trial(self._search.id, dict(changes), None if proves is None else dict(proves))
        run = self._take_or_launch(trial)
        for _ in range(MAX_ATTEMPTS - 1):
            if not (_must_be_redone(run) and self._may_redo(trial)):
                break
            run = self._take_or_launch(trial)
        if run.result.status != "ok":
            if _was_disturbed(run):
                self.gave_up = True
            return None
        if not proves and not self._judge(run, changes):  # The changes in the proof were judged during the search.
            return None
        score = samples_per_s(run.result) / self._work_to_target(seen_batch(run))
        if score == 0:  # The target is never reached at this batch.
            return None
        return score

    def is_unreliable(self, winner: Changes) -> bool:
        """Return whether the winner ran out of memory in its proof, or failed there too often.

        The winner is the best setting of the search, and its proof is the fresh launches that time it at the end.
        """
        failures = self.failures_in_proof(winner)
        return len(failures) > MAX_WINNER_FAILURES or any(run.result.status == "oom" for run in failures)

    def failures_in_proof(self, winner: Changes) -> list[Run]:
        """Return the launches of the best setting, `winner`, that failed while its gain was being proved.

        They crashed, ran out of memory, hung or were killed.
        """
        proof = Trial(self._search.id, changes=dict(winner), proves=dict(winner))
        return [run for run in self.runs if trial_of(run) == proof and run.result.status in FAILURES]

    def runs_of(self, changes: Changes, *, proof: bool = False) -> list[Run]:
        """Return the launches with exactly these changes that ended well: those of the search, or of the proof."""
        runs = []
        for run in self.runs:
            trial = trial_of(run)
            is_wanted = trial.changes == changes and bool(trial.proves) == proof
            if is_wanted and run.result.status == "ok":
                runs.append(run)
        return runs

    def overrides(self, changes: Changes) -> list[str]:
        """Return the command-line overrides that make these changes to the original."""
        return as_overrides(self._config, self.flags.as_config_changes(changes))

    def config_with(self, changes: Changes) -> Config:
        """Return the original's config with these changes."""
        return changed(self._config, self.flags.as_config_changes(changes))

    def in_words(self, changes: Changes) -> list[str]:
        """Return the changes as they are shown: the script's own flags where it has them, and otherwise overrides."""
        flags = self.flags
        by_key = {key: value for key, value in changes.items() if not flags.of({key: value})}
        by_flag = [f"{flag} {value}" for flag, value in flags.of(changes).items()]
        return [*by_flag, *as_overrides(self._config, by_key)]

    def _tried_by_user(self) -> list[Candidate]:
        """Return a candidate for each value that the user gave to --try."""
        tried = []
        for key, values in self._search.also.items():
            tried += [Candidate(key, value, "yours") for value in values]
        return tried

    def _suggested(self, changes: Changes) -> list[Candidate]:
        """Return the candidates of an allowed kind that the diagnosis of a setting suggests.

        Keys that the user gave to --try are left out, since the user's values replace the search's own.
        """
        allowed_kinds = (*ALWAYS_ALLOWED_KINDS, *self._search.allowed)
        work_to_target = self._work_to_target if self._law else None
        run = with_seen_workers(self.runs_of(changes)[-1])
        suggested = []
        for candidate in candidates(run, with_seen_workers(self.baseline).spec, work_to_target):
            is_the_users = candidate.key in self._search.also or self.flags.is_among(candidate, self._search.also)
            if candidate.kind in allowed_kinds and not is_the_users:
                suggested.append(candidate)
        return suggested

    def _work_to_target(self, batch: float) -> float:
        """Return the work that training to the target takes at a global batch, or 1 without --convergence.

        It is infinite at a batch that is above the original's and at which the target is not reached.
        """
        if not self._law:
            return 1.0
        if batch > seen_batch(self.baseline) and batch >= self._law.unreached_from:
            return math.inf
        work, _ = self._law.work(batch)
        return work

    def _take_or_launch(self, trial: Trial) -> Run:
        """Add a run of the trial to `runs` and return it: one that an earlier command left, or else a new launch."""
        run = self._take_unused(trial)
        if run is None:
            phase = "Proof" if trial.proves else "Trial"
            setting = " ".join(self.in_words(trial.changes)) or "as it is"
            run = self._launch(trial, f"{phase} {len(self.runs) + 1}, {setting}")
        self.runs.append(run)
        return run

    def _take_unused(self, trial: Trial) -> Run | None:
        """Take a run of this trial out of `unused_runs` and return it, or return None if none is usable.

        Those runs were left by an earlier command of the same search. One that was interrupted, or that has to be done
        again, is not usable.
        """
        for run in self.unused_runs:
            ran_to_an_end = run.result.status in ("ok", *FAILURES)
            if trial_of(run) == trial and ran_to_an_end and not _must_be_redone(run):
                self.unused_runs.remove(run)
                return run
        return None

    def _may_redo(self, trial: Trial) -> bool:
        """Return whether to launch a trial again, after an attempt that was disturbed or failed.

        A launch of the final proof needs time for itself, and a best setting that has not already failed too often. A
        trial of the search must also leave time for the shortest proof.
        """
        if trial.proves:
            return self.launches_left() >= 1 and not self.is_unreliable(trial.proves)
        if not self.runs_of({}):  # Without a launch of the unchanged setting, the search has no result at all.
            return self._budget_left_s() > 0
        return self.launches_left() >= launches_needed(MIN_PAIRS)

    def _added_candidate(self, changes: Changes) -> Candidate | None:
        """Return the candidate that these changes add to the best setting so far, or None if they add nothing."""
        for key, value in changes.items():
            if key not in self._best or self._best[key] != value:
                return self._candidates[name_of({key: value})]
        return None

    def _judge(self, run: Run, changes: Changes) -> bool:
        """Check that the change which a trial adds to the best setting so far alters the training only as allowed.

        Store the verdict, and return whether the change passed. A trial that adds no change passes.
        """
        change = self._added_candidate(changes)
        if change is None:
            return True
        if self.flags.was_ignored(change, run):
            verdict = Verdict(change.kind, refusal=FlagIgnored(as_words(self.flags.of({change.key: change.value}))))
        else:
            verdict = judge(change, run, self.runs_of(self._best)[-1], self._search.allowed)
        self.same_losses[run.name] = verdict.same_loss
        if verdict.kind == "same" and change.key in self._best:
            # "same" only says that it trains like the best setting, which has already changed this key. So it differs
            # from the user's setting as much as that earlier change did, and takes over its verdict.
            replaced = self.verdicts[name_of({change.key: self._best[change.key]})]
            verdict = dataclasses.replace(verdict, kind=replaced.kind, same_loss=replaced.same_loss)
        self.verdicts[change.name] = verdict
        if verdict.refusal:
            say(f"  Dropped: {verdict.refusal.text()}.")
        return verdict.refusal is None

    def _budget_left_s(self) -> float:
        """Return the seconds of the budget that are left for launches."""
        launches_s = sum(wall_time_s(run) for run in self.runs)
        return self._search.budget_s - CLOSING_S - self._overhead_s - launches_s

    def _launch(self, trial: Trial, title: str) -> Run:
        """Launch a trial and return its run. If its config is invalid, store it as failed without launching it."""
        start = time.time()
        try:
            spec = self._spec(trial)
        except UsageError as error:
            say(f"{title}: {error}")
            files, spec = create_run(self._launcher.study_dir, self._original.but(trial=trial))
            return finish_run(files, spec, Result("failed", str(error), time.time()))
        finally:
            self._overhead_s += time.time() - start  # Preparing the spec and its data counts against the budget.
        with SweepProgress([spec], title) as progress:
            progress.start(0)
            run = self._launcher.measure(spec, progress, self._drop_rule(spec, trial))
        self._launcher.raise_if_stopped()
        return run

    def _spec(self, trial: Trial) -> Spec:
        """Return the spec of a trial's launch, with each `auto` resolved for the machines at hand."""
        (spec,) = here.settle_all([self._draft(trial)], self._launcher.place, self._launcher.study_dir)
        if not self.runs_of({}):  # This is the original's first launch.
            return spec
        return _comparable_with(self.baseline.spec, spec)

    def _draft(self, trial: Trial) -> Spec:
        """Return the spec of a trial, with its `auto` values not yet resolved, and store any data that it needs.

        It is the user's setting with the trial's changes, on the same devices, and with its time for steps capped at a
        small share of the search's budget.
        """
        original = self._original
        budget_share_s = max(MIN_TIME_CAP_S, TRIAL_SHARE * self._search.budget_s)
        time_cap_s = min(original.timing.stopping.time_cap_s, budget_share_s)
        request = read_request(trial_config(self.config_with(trial.changes), time_cap_s), original.origin.command)
        subset = None
        if request.data:
            subset = self._load_subset(request.data)
            store_subset(subset, self._launcher.study_dir)
            cache_audio(request.data, subset)
        draft = draft_of(request, original.device, subset)
        return with_batches(draft.but(**vars(original.place), study_id=original.origin.study_id, trial=trial))

    def _drop_rule(self, spec: Spec, trial: Trial) -> DropRule | None:
        """Return the rule that ends a trial early if it is far too slow, or None if the launch must run to its end.

        The user's unchanged setting and the launches of the final proof always run to their end. A trial that adds a
        change has to keep pace with the best setting so far, and any other with the unchanged setting. The rule also
        ends a trial that would use up the time for the proof.
        """
        if not trial.changes or trial.proves:
            return None
        best_run = self.runs_of(self._best)[0]
        rival = best_run if self._added_candidate(trial.changes) else self.baseline
        # A `tune.*` switch, or a key of the user's choice, may compile or choose kernels before the first steps.
        may_compile = any(key.startswith("tune.") or key in self._search.also for key in trial.changes)
        proof_s = MIN_PAIRS * (wall_time_s(self.baseline) + wall_time_s(best_run))
        return DropRule(Pace(spec, rival, may_compile=may_compile), max_s=self._budget_left_s() - proof_s)


def _comparable_with(baseline: Spec, spec: Spec) -> Spec:
    """Return a trial's spec, adjusted so that only its changes set it apart from `baseline`, the unchanged launch.

    It keeps what `auto` chose for the baseline's threads and loader workers. If the user stated `steps`, a trial with
    more gradient accumulation gets fewer steps, so that it trains on about as many batches.
    """
    if spec.requested.is_auto("threads"):
        spec = spec.but(threads=baseline.training.threads)
    if spec.requested.is_auto("loader_workers"):
        spec = spec.but(loader_workers=baseline.training.loader_workers)
    # A script keeps its steps, since its pauses (such as checkpoints) come every so many of them.
    if spec.requested.is_auto("steps") or spec.model.kind.may_pause:
        return spec
    steps = math.ceil(spec.timing.steps * baseline.training.accumulation / spec.training.accumulation)
    return spec.but(steps=min(spec.timing.steps, max(steps, MIN_STEPS)))


def _was_disturbed(run: Run) -> bool:
    """Return whether a launch shared its devices or was ended from outside, which says nothing of its setting."""
    if run.result.status == "failed":
        was_terminated = f"was ended by signal {signal.SIGTERM:d} " in (run.result.reason or "")
        return run.result.killed or was_terminated
    return run.result.status == "spoilt"  # That is the status of a launch that shared its devices.


def _must_be_redone(run: Run) -> bool:
    """Return whether a launch's result should be replaced by another attempt.

    That is so if it was disturbed from outside. It is also so if it failed in the final proof, since its setting ran
    well during the search and the failure may be an accident.
    """
    failed_in_proof = trial_of(run).proves is not None and run.result.status in FAILURES
    return _was_disturbed(run) or failed_in_proof
