"""What a search came to: the winner's changes and gain, what the search cost, and the notes on it."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path

from scaling.analysis.curves.build import summarize_study
from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.notes import NotExclusive
from scaling.analysis.curves.shares import mean_of_each
from scaling.analysis.curves.summary import Interval
from scaling.analysis.findings.caveats import MAIN_CAVEATS, RATE_CAVEATS
from scaling.analysis.findings.timing_notes import NoPauseSeen
from scaling.analysis.remarks import Finding, Remark, having
from scaling.config.compose import Config
from scaling.config.request import command_line
from scaling.record.durations import HOUR_S
from scaling.record.script_flags import as_words
from scaling.record.searches import Search
from scaling.record.serial import write_atomically
from scaling.record.spec import Spec
from scaling.record.store import Run, Study
from scaling.tune.changes import ARGUMENT, as_experiment, as_value
from scaling.tune.notes import (
    GainNotProved,
    GainProved,
    KindsNotAllowed,
    LargerGlobalBatch,
    NothingHelped,
    NothingMeasured,
    NothingTried,
    OtherNumerics,
    OutOfBudget,
    ProofUnfinished,
    SpoiltTrials,
    WinnerFails,
)
from scaling.tune.run_facts import seen_batch, step_shares, trial_of, wall_time_s
from scaling.tune.search import OPTIONAL_KINDS, Candidate, Winner
from scaling.tune.trials import Trials

SAME_BATCH_RATIO = 1.05  # A global batch up to this many times another is the same, since a script's batches may vary.


@dataclass(frozen=True, kw_only=True)
class TrialRow:
    """One launch of the search or of the proof."""

    phase: str  # "search" or "proof"
    overrides: list[str]
    status: str
    reason: str | None
    samples_per_s: float | None
    same_loss: bool | None  # as in the setting without its change. None where the losses were not compared
    seconds: float
    run: str


@dataclass(frozen=True, kw_only=True)
class ChangeRow:
    """One of the changes whose gain was proved."""

    override: str
    kind: str
    gain: float | None  # in the search, over the winner without it
    same_loss: bool | None


@dataclass(frozen=True, kw_only=True)
class SearchOutcome:
    """What a search came to. It is `tune --json`, field for field."""

    overrides: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)  # the same changes as words for a script's own command line
    gain: float | None = None  # with a convergence study, in speed to the target
    gain_ci: Interval | None = None
    message: Remark
    gpus: int | None = None
    device: str | None = None
    command: str | None = None
    config_file: str | None = None
    changes: list[ChangeRow] = field(default_factory=list)
    shares_before: dict[str, float] | None = None  # of the step
    shares_after: dict[str, float] | None = None
    launches: int = 0  # with those that an interrupt or a failure wasted before the search was resumed
    search_gpu_hours: float | None = None
    saved_gpu_hours_per_1000: float | None = None
    break_even_gpu_hours: float | None = None  # of the original training
    findings: list[Finding] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)
    trials: list[TrialRow] = field(default_factory=list)


def conclude(winner: Winner, trials: Trials, search: Search, original: Spec, study_dir: Path) -> SearchOutcome:
    """Return the outcome of a finished search, and write the winner's config file if its gain was proved.

    The winner is the best setting that the search found, and the original is the user's own. The proof is the fresh
    launches of both that measure the gain. Without a proved gain, the outcome offers no changes, and describes the
    search's launches of the original.
    """
    offered = winner.changes if winner.is_proved else {}
    overrides = trials.overrides(offered)
    # The launches without the offered changes, and those with them.
    before = trials.runs_of({}, proof=winner.is_proved)
    after = trials.runs_of(offered, proof=winner.is_proved)
    launches = [*trials.runs, *trials.unused_runs]
    gpu_hours = original.gpus * sum(wall_time_s(run) for run in launches) / HOUR_S

    config_file = None
    change_rows = []
    saved_per_1000 = None
    break_even_gpu_hours = None
    if winner.is_proved:
        assert winner.gain
        config_file = _write_config_file(trials.config_with(offered), search, study_dir)
        change_rows = [_change_row(candidate, winner, trials) for candidate in winner.kept.values()]
        saved_share = 1 - 1 / winner.gain
        saved_per_1000 = 1000 * saved_share
        break_even_gpu_hours = gpu_hours / saved_share  # After that much training, the saving has paid for the search.

    cut_short = winner.cut_short or any(run.result.status == "interrupted" for run in trials.runs)
    caveats = _caveats(study_dir, before, after)
    notes = [remark for remark in caveats if not isinstance(remark, Finding)]
    notes += _notes_on_trials(trials, cut_short=cut_short)
    notes += _notes_on_mathematics(before[0], after[0], change_rows, search)
    return SearchOutcome(
        overrides=overrides,
        flags=as_words(trials.flags.of(offered)),
        gain=winner.gain,
        gain_ci=winner.gain_ci,
        message=_message(winner, trials, search, cut_short=cut_short),
        gpus=original.gpus,
        device=original.device,
        command=_command_with(overrides, search.words),
        config_file=config_file,
        changes=change_rows,
        shares_before=mean_of_each([step_shares(run) for run in before]),
        shares_after=mean_of_each([step_shares(run) for run in after]),
        launches=len(launches),
        search_gpu_hours=gpu_hours,
        saved_gpu_hours_per_1000=saved_per_1000,
        break_even_gpu_hours=break_even_gpu_hours,
        findings=[remark for remark in caveats if isinstance(remark, Finding)],
        notes=notes,
        trials=[_trial_row(run, trials) for run in trials.runs],
    )


def _write_config_file(config: Config, search: Search, study_dir: Path) -> str:
    """Write the winner's config as a file for `experiment=`, and return its path."""
    path = study_dir / "tuning" / f"{search.id}.yaml"
    write_atomically(path, as_experiment(config))
    return str(path)


def _command_with(overrides: list[str], typed_words: list[str]) -> str:
    """Return the `scaling.run` command of the words that the user typed, with the overrides in place of their keys.

    `resume` is left out, since it was meant for the search.
    """

    def key_of(word: str) -> str:
        return word.partition("=")[0].lstrip("+")

    dropped_keys = {key_of(override) for override in overrides} | {"resume"}
    kept_words = [word for word in typed_words if key_of(word) not in dropped_keys]
    return command_line([*kept_words, *overrides])


def _message(winner: Winner, trials: Trials, search: Search, *, cut_short: bool) -> Remark:
    """Return the sentence that says what the search came to. `cut_short` says that the budget ended it early.

    `winner.kept` holds the changes that did best in the search. The proof then times them against the user's setting on
    fresh launches, which gives `gain_ci`, the confidence interval of the speedup.
    """
    if not winner.kept:
        return _why_nothing_was_kept(trials, cut_short=cut_short)
    best = trials.in_words(winner.changes)
    if trials.is_unreliable(winner.changes):
        failure = trials.failures_in_proof(winner.changes)[-1].result
        return WinnerFails(best, reason=failure.reason or failure.status)
    if winner.gain_ci is None:
        return ProofUnfinished(best=best, cut_short=cut_short)
    low, high = winner.gain_ci
    if winner.is_proved:
        assert winner.gain
        return GainProved(winner.gain, low, high, winner.pairs, to_target=bool(search.convergence))
    return GainNotProved(best=best, low=low, high=high)


def _why_nothing_was_kept(trials: Trials, *, cut_short: bool) -> Remark:
    """Return the sentence for a search that kept no change: none helped, none could be measured, or none was tried."""
    # Each change that ran has a verdict, whose `refusal` is set if the change altered the training in a forbidden way.
    measured = [verdict for verdict in trials.verdicts.values() if not verdict.refusal]
    if measured:
        return NothingHelped(changes=len(measured))
    if any(trial_of(run).changes for run in trials.runs):
        return NothingMeasured()
    return NothingTried(cut_short=cut_short)


def _notes_on_trials(trials: Trials, *, cut_short: bool) -> list[Remark]:
    """Return a note for each reason why a change was refused or went unmeasured."""
    notes: list[Remark] = []
    for verdict in trials.verdicts.values():
        if verdict.refusal and verdict.refusal not in notes:
            notes.append(verdict.refusal)
    if trials.gave_up:  # A setting went unmeasured, because its launches were killed or shared their devices.
        notes.append(SpoiltTrials())
    if cut_short:
        notes.append(OutOfBudget())
    return notes


def _notes_on_mathematics(before: Run, after: Run, changes: list[ChangeRow], search: Search) -> list[Remark]:
    """Return the notes on how the offered changes alter the training, and on the kinds of change that were not allowed.

    `before` is a launch of the original, and `after` is one with the changes.
    """
    notes: list[Remark] = []
    has_larger_batch = seen_batch(after) > SAME_BATCH_RATIO * seen_batch(before)
    if has_larger_batch and not search.convergence:
        notes.append(LargerGlobalBatch())
    # The kinds of the changes are not enough: one from --try has the kind "yours", even if it alters the numerics.
    has_other_precision = after.spec.training.precision != before.spec.training.precision
    has_other_compression = after.spec.training.ddp.compression != before.spec.training.ddp.compression
    if has_other_precision or has_other_compression or any(change.kind == "numerics" for change in changes):
        notes.append(OtherNumerics())
    not_allowed = [kind for kind in OPTIONAL_KINDS if kind not in search.allowed]
    if not_allowed:
        notes.append(KindsNotAllowed(kinds=not_allowed))
    return notes


def _caveats(study_dir: Path, before: list[Run], after: list[Run]) -> list[Remark]:
    """Return the warnings about the quality of the launches `before` and `after`, such as that they were noisy.

    Each list is summarized as if it were a study of its own. Only the last warning of each class is kept.
    """
    remarks: list[Remark] = []
    for runs in (before, after):
        for curve in summarize_study(Study(study_dir, runs, unreadable={})).curves:
            remarks += [*curve.notes, *curve.findings]
    caveats = having(remarks, *MAIN_CAVEATS, *RATE_CAVEATS, NoPauseSeen, NotExclusive)
    by_class = {type(caveat): _without_advice_to_repeat(caveat) for caveat in caveats}
    return list(by_class.values())


def _without_advice_to_repeat(remark: Remark) -> Remark:
    """Return the remark without any remedy that sets `repeats`, which a search does not heed."""
    if not isinstance(remark, Finding):
        return remark
    remedies = []
    for remedy in remark.remedies:
        if not any(override.startswith("repeats=") for override in remedy.overrides):
            remedies.append(remedy)
    return dataclasses.replace(remark, remedies=remedies)


def _change_row(change: Candidate, winner: Winner, trials: Trials) -> ChangeRow:
    """Return the row that describes one of the winner's changes."""
    verdict = trials.verdicts[change.name]
    value = change.value if isinstance(change.value, str) else as_value(change.value)
    flags = as_words(trials.flags.of({change.key: change.value}))
    return ChangeRow(
        override=" ".join(flags) or f"{change.key.removeprefix(ARGUMENT)}={value}",
        kind=verdict.kind,
        gain=winner.gains.get(change.key),
        same_loss=verdict.same_loss,
    )


def _trial_row(run: Run, trials: Trials) -> TrialRow:
    """Return the row that describes one launch of the search or of the proof."""
    trial = trial_of(run)
    return TrialRow(
        phase="proof" if trial.proves else "search",
        overrides=trials.overrides(trial.changes),
        status=run.result.status,
        reason=run.result.reason,
        samples_per_s=samples_per_s(run.result) if run.result.status == "ok" else None,
        same_loss=trials.same_losses.get(run.name),
        seconds=wall_time_s(run),
        run=run.name,
    )
