"""From training runs, ours or a table's, to their law and what must be said about it."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from scaling.analysis.convergence.law import WorkLaw
from scaling.analysis.convergence.levels import Level, levels_of
from scaling.analysis.convergence.notes import (
    CriticalBatch,
    CriticalBatchOpen,
    EvaluatedOnTrainingData,
    FirstLossesDiffer,
    LawMisfits,
    LearningRateRule,
    NeverReached,
    OtherProblem,
    OutlierRuns,
    RunsDiverged,
    ScriptEnded,
    SmallBatchesOmitted,
    TooFewSizes,
)
from scaling.analysis.convergence.summary import BatchWork, Convergence, LearningRun
from scaling.analysis.curves.notes import CpuRanks, SandboxGpus, SyntheticData
from scaling.analysis.remarks import Remark
from scaling.importers.convergence import TrainingRun
from scaling.record.spec import SPEECH_FACTORIES
from scaling.record.store import Run, Study
from scaling.record.work import problem_of

MAX_MISFIT = 0.15  # Runs that lie further from the law than that get a note.
RunsAndLaw = tuple[Convergence, WorkLaw | None]


def of_runs(runs: Sequence[TrainingRun], unit: str, source: str) -> RunsAndLaw:
    """Return the summary of the runs and their law, which is None unless two batch sizes reached the target.

    The law gives the work, in samples or epochs, that training needs to reach its target at any global batch size.
    """
    levels = levels_of(runs)
    convergence = Convergence(
        source=source,
        unit=unit,
        critical_batch=None,
        critical_batch_interval=None,
        message=TooFewSizes(),
        batches=[],
        notes=[],
    )
    law = None
    if sum(level.reached for level in levels) > 1:
        law = WorkLaw(levels)
        convergence = _with_critical_batch(convergence, law)
    rows = [_row(level, law) for level in levels]
    return dataclasses.replace(convergence, batches=rows, notes=list(_notes(runs, levels, law))), law


def of_study(study: Study) -> RunsAndLaw | None:
    """Return the summary of a study's runs that trained to a target, and the law of their work by batch size.

    Only finished launches count, and only those with the same problem and code as the newest one that trained. Return
    None if there is no finished launch.
    """
    launches = [launch for launch in study.learning if launch.result.status != "running"]
    if not launches:
        return None
    newest = next((launch for launch in reversed(launches) if launch.result.learning), launches[-1])
    comparable = [launch for launch in launches if _are_comparable(launch, newest)]
    runs = _distinct_runs(comparable)
    mismatch = _first_losses_that_differ(comparable)
    if mismatch:
        convergence, _ = of_runs([], "samples", study.name)
        return dataclasses.replace(convergence, message=mismatch), None
    convergence, law = of_runs([_as_training(run) for run in runs if run.steps], "samples", study.name)

    notes = list(_study_notes(newest, comparable, runs))
    if len(comparable) < len(launches):
        notes.append(OtherProblem(runs=len(launches) - len(comparable)))
    goal = newest.spec.timing.goal
    assert goal
    convergence = dataclasses.replace(
        convergence,
        model=newest.spec.model.name,
        device=newest.spec.device,
        metric=next((name for run in runs for name in run.values), None),
        target=goal.target,
        mode=goal.mode,
        runs=[run for run in runs if not _lost_to_another_rate(run, convergence)],
        other_runs=[run for run in runs if _lost_to_another_rate(run, convergence)],
        notes=[*notes, *convergence.notes],
    )
    return convergence, law


def _with_critical_batch(convergence: Convergence, law: WorkLaw) -> Convergence:
    """Return the summary with the law's critical batch size, its interval and a sentence that gives them.

    The critical batch is the one at which the target takes twice the least work. It has an interval only if the runs
    limit it on both sides.
    """
    best = law.critical_batch
    low, high = law.critical_batch_limits
    if best and low and high:
        message: Remark = CriticalBatch(batch=best, low=low, high=high)
        return dataclasses.replace(
            convergence, critical_batch=best, critical_batch_interval=(low, high), message=message
        )
    message = CriticalBatchOpen(low=low, high=high)
    return dataclasses.replace(convergence, critical_batch=best, message=message)


def _are_comparable(launch: Run, other: Run) -> bool:
    """Return whether two launches trained the same problem with the same code."""
    hashes = {result.learning.code_hash for result in (launch.result, other.result) if result.learning}
    same_code = len(hashes) < 2  # A launch that failed before it trained has no hash, and matches any code.
    return problem_of(launch.spec) == problem_of(other.spec) and same_code


def _first_losses_that_differ(launches: Sequence[Run]) -> FirstLossesDiffer | None:
    """Return a remark on two launches of a script whose losses are on different scales, or None if there are none.

    A launch checks itself against those that ended before it. This finds those that ran side by side.
    """
    first_losses = []
    for launch in launches:
        learning = launch.result.learning
        if learning and learning.first_loss:
            first_losses.append((launch.spec.training.seed, learning.first_loss))
    for (seed, first), (other_seed, other) in itertools.combinations(first_losses, 2):
        if seed == other_seed and not first.agrees_with(other):
            return FirstLossesDiffer(first, other)
    return None


def _distinct_runs(launches: Sequence[Run]) -> list[LearningRun]:
    """Return the newest run of each combination of batch size, seed and learning rate, sorted by those.

    A launch that failed before it trained has no learning rate. It counts only if no other launch has trained its
    batch size and seed. A script that is not given `{seed}` may train alike each time, so it has only one seed.
    """
    newest = {}
    for launch in launches:
        model = launch.spec.model
        ignores_seed = model.kind.runs_as_command and "{seed}" not in model.command
        for run in _learning_runs(launch):
            newest[run.global_batch_size, 0 if ignores_seed else run.seed, run.lr_factor or 0] = run
    trained = {(batch, seed) for batch, seed, lr_factor in newest if lr_factor}
    runs = []
    for batch, seed, lr_factor in sorted(newest):
        failed_before_training = not lr_factor
        if failed_before_training and (batch, seed) in trained:
            continue
        runs.append(newest[batch, seed, lr_factor])
    return runs


def _learning_runs(launch: Run) -> Iterator[LearningRun]:
    """Yield a run for each learning rate that the launch tried, or one without steps if it failed before that."""
    batch = launch.spec.training.global_batch_size or 0
    result = launch.result
    untrained = LearningRun(
        global_batch_size=batch,
        steps_to_target=None,
        samples_to_target=None,
        ending=result.status,
        seed=launch.spec.training.seed,
        reason=result.reason,
        run=launch.name,
    )
    if not result.learning:
        yield untrained
        return
    for attempt in result.learning.attempts:
        # A LearningRun has each field of an attempt under the same name, except for its duration.
        fields = {name: value for name, value in vars(attempt).items() if name != "seconds"}
        fields["samples"] = attempt.samples or attempt.steps * batch
        if attempt.ending == "reached":
            fields.update(steps_to_target=attempt.steps, samples_to_target=fields["samples"])
        yield dataclasses.replace(untrained, **fields)


def _as_training(run: LearningRun) -> TrainingRun:
    """Return a study's run in the form of a row from a table of runs, with the samples it trained on as its work.

    The work of a run that diverged is None, since it tells nothing of how much the target would have needed.
    """
    work = None if run.ending == "diverged" else run.samples
    return TrainingRun(batch=run.global_batch_size, work=work, reached=run.ending == "reached", lr=f"{run.lr:.4g}")


def _lost_to_another_rate(run: LearningRun, convergence: Convergence) -> bool:
    """Return whether another learning rate did better than this run's at the same batch size."""
    if not run.lr:
        return False
    # The summary has one row for each batch size, which gives its best learning rate as text.
    best_rates = [row.lr for row in convergence.batches if row.global_batch_size == run.global_batch_size]
    return any(best_rate != f"{run.lr:.4g}" for best_rate in best_rates)


def _row(level: Level, law: WorkLaw | None) -> BatchWork:
    """Return the summary's row for one batch size. Its work has an interval only if the law was fitted to it."""
    interval = None
    if law and level.reached and level not in law.outliers:
        _, interval = law.work(level.batch)
    return BatchWork(
        global_batch_size=level.batch,
        runs=level.runs + level.outliers,
        reached=level.reached,
        work=level.work,
        work_interval=interval,
        lr=level.lr or None,
    )


def _notes(runs: Sequence[TrainingRun], levels: Sequence[Level], law: WorkLaw | None) -> Iterator[Remark]:
    """Yield notes on runs that missed the target, on outliers, on sizes left out of the fit, and on a poor fit.

    A level is the runs of one batch size at its best learning rate. `law` is the curve fitted to the levels' work.
    """
    best_rates = {(level.batch, level.lr) for level in levels}
    unreached = [run.batch for run in runs if not run.reached and (run.batch, run.lr) in best_rates]
    if unreached:
        yield NeverReached(runs=len(unreached), batches=sorted(set(unreached)))
    with_outliers = [level.batch for level in levels if level.outliers or (law and level in law.outliers)]
    if with_outliers:
        yield OutlierRuns(batches=with_outliers)
    if law and law.omits_small_batches:
        yield SmallBatchesOmitted(batch=law.fitted[0].batch)
    if law and law.misfit > MAX_MISFIT:
        yield LawMisfits(misfit=law.misfit)


def _study_notes(newest: Run, launches: Sequence[Run], runs: Sequence[LearningRun]) -> Iterator[Remark]:
    """Yield the notes on where and how a study's runs were trained."""
    spec = newest.spec
    goal = spec.timing.goal
    learning = newest.result.learning
    assert goal
    if any(launch.result.sandbox for launch in launches):
        yield SandboxGpus()
    if spec.device == "cpu":
        yield CpuRanks()
    if learning and learning.synthetic:
        yield SyntheticData()
    if learning:
        lr_factors = {run.lr_factor for run in runs if run.lr_factor}
        yield LearningRateRule(learning.lr_rule, goal.base_batch, goal.warmup_steps, untuned=len(lr_factors) == 1)
    ended_early = {launch.name for launch in launches if launch.result.learning and launch.result.learning.script_ended}
    cut_short = sum(run.run in ended_early for run in runs)
    if cut_short:
        yield ScriptEnded(runs=cut_short)
    if spec.model.factory in SPEECH_FACTORIES and not goal.held_out:
        yield EvaluatedOnTrainingData()
    diverged = sum(run.ending == "diverged" for run in runs)
    if diverged:
        yield RunsDiverged(runs=diverged)
