"""From training runs, ours or a table's, to their law and what must be said about it."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from scaling.analysis.convergence.law import WorkLaw
from scaling.analysis.convergence.levels import Level, levels_of
from scaling.analysis.convergence.notes import ConvergenceNote
from scaling.analysis.convergence.summary import BatchWork, Convergence, LearningRun
from scaling.analysis.findings.codes import Note, Remark
from scaling.importers.convergence import TrainingRun
from scaling.record.spec import SPEECH_FACTORIES
from scaling.record.store import Run, Study
from scaling.record.work import problem_of

POOR_FIT = 0.15  # of the typical error
Known = tuple[Convergence, WorkLaw | None]


def of_runs(runs: Sequence[TrainingRun], unit: str, source: str) -> Known:
    levels = levels_of(runs)
    law = WorkLaw(levels) if sum(level.reached for level in levels) > 1 else None
    low, best, high = law.critical_batch if law else (None, None, None)
    closed = (low, high) if low and high else None
    if best and closed:
        message = ConvergenceNote.CRITICAL_BATCH(batch=best, low=low, high=high)
    else:
        message = (
            ConvergenceNote.CRITICAL_OPEN(low=low, high=high, neither=not (low or high))
            if law
            else ConvergenceNote.TOO_FEW_SIZES()
        )
    found = Convergence(
        source=source,
        unit=unit,
        critical_batch=best,
        critical_batch_interval=closed,
        message=message,
        batches=[_row(level, law) for level in levels],
        notes=list(_notes(runs, levels, law)),
    )
    return found, law


def of_study(study: Study) -> Known | None:
    """Of the runs that are comparable with its newest. A seed that was run again counts once."""
    if not (launches := [run for run in study.learning if run.result.status != "running"]):
        return None
    newest = next((run for run in reversed(launches) if run.result.learning), launches[-1])
    alike = [run for run in launches if _are_comparable(run, newest)]
    alike.sort(key=lambda run: bool(run.result.learning))
    every = {(one.global_batch_size, one.seed, one.lr_factor): one for run in alike for one in _learning_runs(run)}
    whole = {key[:2] for key in every if key[2]}
    runs = [
        every[key] for key in sorted(every, key=lambda key: (*key[:2], key[2] or 0)) if key[2] or key[:2] not in whole
    ]
    found, law = of_runs([_as_training(one) for one in runs if one.steps], "samples", study.name)
    best = {row.global_batch_size: row.lr for row in found.batches}
    chosen = [one for one in runs if not one.lr or f"{one.lr:.4g}" == best.get(one.global_batch_size, f"{one.lr:.4g}")]
    spec, goal, learning = newest.spec, newest.spec.timing.goal, newest.result.learning
    assert goal
    notes = [Note.CPU_RANKS()] * (spec.device == "cpu") + [Note.SYNTHETIC()] * bool(learning and learning.synthetic)
    if any(run.result.sandbox for run in alike):
        notes.insert(0, Note.SANDBOX())
    notes += (
        [ConvergenceNote.LR_RULE(rule=learning.lr_rule, goal=goal, untuned=len(goal.lr_search) == 1)]
        if learning
        else []
    )
    notes += [ConvergenceNote.TRAINED_ON()] * (spec.model.factory in SPEECH_FACTORIES and not goal.held_out)
    diverged = sum(run.ending == "diverged" for run in runs)
    if diverged:
        notes.append(ConvergenceNote.DIVERGED(runs=diverged))
    if len(alike) < len(launches):
        notes.append(ConvergenceNote.OTHER_PROBLEM(runs=len(launches) - len(alike)))
    found = dataclasses.replace(
        found,
        model=spec.model.name,
        device=spec.device,
        metric=next((name for one in runs for name in one.values), None),
        target=goal.target,
        runs=chosen,
        other_runs=[one for one in runs if one not in chosen],
        notes=[*notes, *found.notes],
    )
    return found, law


def _are_comparable(run: Run, other: Run) -> bool:
    hashes = {one.result.learning.code_hash for one in (run, other) if one.result.learning}
    return problem_of(run.spec) == problem_of(other.spec) and len(hashes) < 2


def _learning_runs(run: Run) -> Iterator[LearningRun]:
    batch, result = run.spec.training.global_batch_size or 0, run.result
    bare = LearningRun(
        global_batch_size=batch,
        steps_to_target=None,
        samples_to_target=None,
        ending=result.status,
        seed=run.spec.training.seed,
        reason=result.reason,
        run=run.name,
    )
    if not result.learning:
        yield bare
    for attempt in result.learning.attempts if result.learning else ():
        steps = attempt.steps if attempt.ending == "reached" else None
        own = {name: value for name, value in vars(attempt).items() if name != "seconds"}
        yield dataclasses.replace(bare, steps_to_target=steps, samples_to_target=steps and steps * batch, **own)


def _as_training(run: LearningRun) -> TrainingRun:
    """Where a run diverged says nothing of how much more it needed."""
    work = None if run.ending == "diverged" else (run.steps or 0) * run.global_batch_size
    return TrainingRun(run.global_batch_size, work, run.ending == "reached", f"{run.lr:.4g}")


def _row(level: Level, law: WorkLaw | None) -> BatchWork:
    return BatchWork(
        global_batch_size=level.batch,
        runs=level.runs + level.wild,
        reached=level.reached,
        work=math.exp(level.log_work),
        work_interval=law.work(level.batch)[1] if law and level.reached else None,
        lr=level.lr or None,
    )


def _notes(runs: Sequence[TrainingRun], levels: Sequence[Level], law: WorkLaw | None) -> Iterator[Remark]:
    best = {(level.batch, level.lr) for level in levels}
    if short := [run.batch for run in runs if not run.reached and (run.batch, run.lr) in best]:
        yield ConvergenceNote.NEVER_REACHED(runs=len(short), batches=sorted(set(short)))
    if wild := [level.batch for level in levels if level.wild or (law and level in law.wild)]:
        yield ConvergenceNote.WILD_RUNS(batches=wild)
    if law and len(law.fitted) < len(law.levels):
        yield ConvergenceNote.SMALL_BATCHES(batch=law.fitted[0].batch)
    if law and law.misfit > POOR_FIT:
        yield ConvergenceNote.LAW_MISFITS(misfit=math.expm1(law.misfit))
