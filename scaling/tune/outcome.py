"""From a search and its proof to the result, and to the config file that holds it."""

import dataclasses
from pathlib import Path
from typing import Any

from scaling.analysis.curves.build import summarize_study
from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.notes import NotExclusive
from scaling.analysis.curves.shares import mean_of_each
from scaling.analysis.findings.caveats import MAIN_CAVEATS, RATE_CAVEATS
from scaling.analysis.findings.timing_notes import NoPauseSeen
from scaling.analysis.remarks import Finding, Remark, having
from scaling.config.request import command_line
from scaling.record.searches import Search
from scaling.record.serial import write_atomically
from scaling.record.spec import Spec
from scaling.record.store import Run, Study
from scaling.tune import changes
from scaling.tune import search as searching
from scaling.tune.candidates import step_shares
from scaling.tune.early_stop import seconds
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
from scaling.tune.summary import ChangeRow, TrialRow, Tuned
from scaling.tune.trials import Trials, seen_batch

SAME_BATCH = 1.05  # a script's batches may vary


def outcome_of(found: searching.Found, trials: Trials, search: Search, original: Spec, folder: Path) -> Tuned:
    """Return the result of a search, and write the winner's config file if its gain was proved."""
    winner: dict[str, Any] = {}
    gain = None
    file = folder / "tuning" / f"{search.id}.yaml"
    if found.is_proved:
        winner = found.values
        gain = found.gain
        write_atomically(file, changes.as_experiment(changes.changed(original.origin.config, winner)))
    before = trials.of({}, proof=bool(winner))
    after = trials.of(winner, proof=bool(winner))
    launches = [*trials.runs, *trials.stored]
    gpu_hours = original.gpus * sum(map(seconds, launches)) / 3600
    overrides = trials.overrides(winner)
    keys = {word.partition("=")[0].lstrip("+") for word in overrides} | {"resume"}
    kept = [word for word in search.words if word.partition("=")[0].lstrip("+") not in keys]
    rows = [_change(one, found, trials) for one in found.changes.values() if winner]
    cut_short = found.cut_short or any(run.result.status == "interrupted" for run in trials.runs)
    message = _message(found, trials, search, cut_short=cut_short)

    caveats = _caveats(folder, before, after)
    notes = [remark for remark in caveats if not isinstance(remark, Finding)]
    notes += _refusals(trials)
    if trials.gave_up:
        notes.append(SpoiltTrials())
    if cut_short:
        notes.append(OutOfBudget())
    if seen_batch(after[0]) > SAME_BATCH * seen_batch(before[0]) and not search.convergence:
        notes.append(LargerGlobalBatch())
    if _numerics(after[0]) != _numerics(before[0]) or any(row.kind == "numerics" for row in rows):
        notes.append(OtherNumerics())
    not_allowed = [kind for kind in changes.KINDS if kind not in search.allowed]
    if not_allowed:
        notes.append(KindsNotAllowed(kinds=not_allowed))
    saves = 1 - 1 / gain if gain else None
    return Tuned(
        overrides=overrides,
        gain=found.gain,
        gain_ci=found.gain_ci,
        message=message,
        gpus=original.gpus,
        device=original.device,
        command=command_line([*kept, *overrides]),
        config_file=str(file) if gain else None,
        changes=rows,
        shares_before=mean_of_each(list(map(step_shares, before))),
        shares_after=mean_of_each(list(map(step_shares, after))),
        launches=len(launches),
        search_gpu_hours=gpu_hours,
        saved_gpu_hours_per_1000=saves and 1000 * saves,
        break_even_gpu_hours=saves and gpu_hours / saves,
        findings=[remark for remark in caveats if isinstance(remark, Finding)],
        notes=notes,
        trials=[_trial(run, trials) for run in trials.runs],
    )


def _message(found: searching.Found, trials: Trials, search: Search, *, cut_short: bool) -> Remark:
    """Return the sentence that says what the search came to."""
    if not found.changes:
        measured = [verdict for verdict in trials.verdicts.values() if not verdict.refusal]
        if measured:
            return NothingHelped(changes=len(measured))
        if any(run.spec.origin.trial and run.spec.origin.trial.changes for run in trials.runs):
            return NothingMeasured()
        return NothingTried(cut_short=cut_short)
    best = trials.overrides(found.values)
    if trials.is_unreliable(found.values):
        failure = trials.failures_in_proof(found.values)[-1].result
        return WinnerFails(best, reason=failure.reason or failure.status)
    if found.gain_ci is None:
        return ProofUnfinished(best=best, cut_short=cut_short)
    low, high = found.gain_ci
    if found.is_proved:
        assert found.gain
        return GainProved(found.gain, low, high, found.pairs, to_target=bool(search.convergence))
    return GainNotProved(best=best, low=low, high=high)


def _refusals(trials: Trials) -> list[Remark]:
    """Return each reason for which a change was not offered, once."""
    refusals: list[Remark] = []
    for verdict in trials.verdicts.values():
        if verdict.refusal and verdict.refusal not in refusals:
            refusals.append(verdict.refusal)
    return refusals


def _caveats(folder: Path, *sides: list[Run]) -> list[Remark]:
    """Return the caveats that a study of each side's launches would have, one of each class."""
    curves = [curve for runs in sides for curve in summarize_study(Study(folder, runs, {})).curves]
    remarks = [remark for curve in curves for remark in (*curve.notes, *curve.findings)]
    caveats = having(remarks, *MAIN_CAVEATS, *RATE_CAVEATS, NoPauseSeen, NotExclusive)
    return list({type(remark): _without_repeats(remark) for remark in caveats}.values())


def _without_repeats(remark: Remark) -> Remark:
    """Return the remark without its advice to set `repeats`, which a search does not heed."""
    if not isinstance(remark, Finding):
        return remark
    remedies = []
    for remedy in remark.remedies:
        if not any(override.startswith("repeats=") for override in remedy.overrides):
            remedies.append(remedy)
    return dataclasses.replace(remark, remedies=remedies)


def _numerics(run: Run) -> tuple[str, str]:
    return run.spec.training.precision, run.spec.training.ddp.compression


def _change(one: searching.Candidate, found: searching.Found, trials: Trials) -> ChangeRow:
    verdict = trials.verdicts[one.name]
    value = one.value if isinstance(one.value, str) else changes.as_value(one.value)
    return ChangeRow(
        override=f"{one.key.removeprefix(changes.ARGUMENT)}={value}",
        kind=verdict.kind,
        gain=found.gains.get(one.key),
        same_loss=verdict.same_loss,
    )


def _trial(run: Run, trials: Trials) -> TrialRow:
    assert run.spec.origin.trial
    return TrialRow(
        phase="proof" if run.spec.origin.trial.proves else "search",
        overrides=trials.overrides(run.spec.origin.trial.changes),
        status=run.result.status,
        reason=run.result.reason,
        samples_per_s=samples_per_s(run.result) if run.result.status == "ok" else None,
        same_loss=trials.same_losses.get(run.name),
        seconds=seconds(run),
        run=run.name,
    )
