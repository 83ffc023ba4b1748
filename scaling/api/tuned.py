"""From a search and its proof to the result, and to the config file that holds it."""

from pathlib import Path

from scaling.analysis.curves.build import summarize_study
from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.shares import mean_of_each
from scaling.analysis.findings.codes import MAIN_CAVEATS, Note, Remark, having, on_device
from scaling.analysis.findings.doubts import DOUBTS
from scaling.analysis.tuning import search as searching
from scaling.analysis.tuning.candidates import step_shares
from scaling.analysis.tuning.losers import seconds
from scaling.analysis.tuning.notes import TuneNote
from scaling.analysis.tuning.summary import ChangeRow, TrialRow, Tuned
from scaling.api.trials import Trials, seen_batch
from scaling.config import changes
from scaling.config.request import command_line
from scaling.record.keys import show
from scaling.record.serial import write_atomically
from scaling.record.spec import Spec
from scaling.record.store import Run, Study
from scaling.record.tuning import Search

SAME_BATCH = 1.05  # a script's batches may vary


def outcome_of(found: searching.Found, trials: Trials, search: Search, original: Spec, folder: Path) -> Tuned:
    winner, gain = found.values if found.is_proved else {}, found.gain if found.is_proved else None
    before, after = (trials.of(one, proof=bool(winner)) for one in ({}, winner))
    gpu_hours, config = original.gpus * sum(map(seconds, trials.runs)) / 3600, original.origin.config
    overrides, file = trials.overrides(winner), folder / "tuning" / f"{search.id}.yaml"
    keys = {word.partition("=")[0].lstrip("+") for word in overrides} | {"resume"}
    kept = [word for word in search.words if word.partition("=")[0].lstrip("+") not in keys]
    rows = [_change(one, found, trials) for one in found.changes.values() if winner]
    kinds = {row.kind for row in rows}
    if gain and found.gain_ci:
        write_atomically(file, changes.as_experiment(changes.changed(config, winner)))
        message = TuneNote.PROVED(
            gain=gain, low=found.gain_ci[0], high=found.gain_ci[1], pairs=found.pairs, target=search.convergence
        )
    elif found.changes:
        low, high = found.gain_ci or (None, None)
        message = TuneNote.NOT_PROVED(best=trials.overrides(found.values), low=low, high=high, unproved=not low)
    else:
        message = TuneNote.NOTHING_HELPED(launches=len(trials.runs))
    cut_short = found.cut_short or any(run.result.status == "interrupted" for run in trials.runs)
    notes = [*_caveats(folder, before, after), *[TuneNote.OUT_OF_BUDGET()] * cut_short]
    is_larger = seen_batch(after[0]) > SAME_BATCH * seen_batch(before[0])
    notes += [TuneNote.LARGER_BATCH()] * (is_larger and not search.convergence)
    notes += [TuneNote.OTHER_NUMERICS()] * (_numerics(after[0]) != _numerics(before[0]) or "numerics" in kinds)
    more = [kind for kind in changes.KINDS if kind not in search.allowed]
    notes += [TuneNote.NOT_ALLOWED(kinds=more)] * bool(more)
    saves = 1 - 1 / gain if gain else None
    return Tuned(
        overrides=overrides,
        gain=found.gain,
        gain_ci=found.gain_ci,
        message=on_device([message], original.device)[0],
        gpus=original.gpus,
        device=original.device,
        command=command_line([*kept, *overrides]),
        config_file=str(file) if gain else None,
        changes=rows,
        shares_before=mean_of_each(list(map(step_shares, before))),
        shares_after=mean_of_each(list(map(step_shares, after))),
        search_gpu_hours=gpu_hours,
        saved_gpu_hours_per_1000=saves and 1000 * saves,
        break_even_gpu_hours=saves and gpu_hours / saves,
        notes=notes,
        trials=[_trial(run, trials) for run in trials.runs],
    )


def _caveats(folder: Path, *sides: list[Run]) -> list[Remark]:
    """What a study of the same launches would say against its own figures."""
    curves = [curve for runs in sides for curve in summarize_study(Study(folder, runs, {})).curves]
    remarks = [remark for curve in curves for remark in (*curve.notes, *curve.findings)]
    caveats = having(remarks, *MAIN_CAVEATS, *DOUBTS, Note.NO_PAUSE_SEEN, Note.NOT_EXCLUSIVE)
    return list({remark.code: remark for remark in caveats}.values())


def _numerics(run: Run) -> tuple[str, str]:
    return run.spec.training.precision, run.spec.training.ddp.compression


def _change(one: searching.Candidate, found: searching.Found, trials: Trials) -> ChangeRow:
    firsts = (run for run in trials.runs if (its := run.spec.origin.trial) and its.changes.get(one.key) == one.value)
    override = f"{one.key.removeprefix(changes.ARGUMENT)}={show(one.value)}"
    return ChangeRow(
        override=override,
        kind=one.kind,
        gain=found.gains.get(one.key),
        same_loss=trials.same_losses.get(next(firsts).name),
    )


def _trial(run: Run, trials: Trials) -> TrialRow:
    assert run.spec.origin.trial
    return TrialRow(
        phase="proof" if run.spec.origin.trial.proves else "search",
        overrides=trials.overrides(run.spec.origin.trial.changes),
        status=run.result.status,
        reason=run.result.reason,
        samples_per_s=samples_per_s(run.result) if run.result.ranks else None,
        same_loss=trials.same_losses.get(run.name),
        seconds=seconds(run),
        run=run.name,
    )
