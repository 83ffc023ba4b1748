"""Describes the MLflow runs of a study: its launches, its curves, its training runs and its searches."""

import functools
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from scaling.analysis.answer import Answer
from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.curves.summary import Curve
from scaling.analysis.findings.caveats import MAIN_CAVEATS
from scaling.analysis.remarks import having, texts_of
from scaling.record.keys import as_typed_value
from scaling.record.result import Attempt
from scaling.record.searches import Search, load_searches
from scaling.record.store import Run, Study
from scaling.report import plots
from scaling.report.convergence import learning_chart
from scaling.report.exports import as_json
from scaling.report.mlflow.runs import LaunchRun, MetricValue, RunDescription, SummaryRun
from scaling.report.tables import ranks_name


def launch_runs(study: Study, curves: list[Curve]) -> Iterator[LaunchRun]:
    """Yield a description of an MLflow run for each launch that has ended.

    If there are several curves, a run's name starts with the label of its launch's curve. A watched job may be the
    baseline of several, and is then one run with all their labels.
    """
    labels_by_launch: dict[str, list[str]] = {}
    if len(curves) > 1:
        for curve in curves:
            for launch_name in _launch_names(curve):
                labels_by_launch.setdefault(launch_name, []).append(curve.label)
    for launch in filter(_has_ended, study.runs):
        label = " and ".join(labels_by_launch.get(launch.name, []))
        yield LaunchRun(kind="launch", name=_launch_name(launch, label), launch=launch)


def _launch_names(curve: Curve) -> set[str]:
    return {launch_name for point in curve.points for launch_name in point.runs}


def _has_ended(launch: Run) -> bool:
    is_a_live_job = launch.job is not None and launch.job.is_alive
    return launch.result.status != "running" and not is_a_live_job


def _launch_name(launch: Run, curve_label: str | None = None) -> str:
    """Return a launch's name in MLflow, such as "wide: ds2 on 4 GPUs, synthetic data #2"."""
    spec = launch.spec
    name = spec.title
    label = curve_label or spec.origin.label
    if label:
        name = f"{label}: {name}"
    if _had_synthetic_data(launch):
        name += ", synthetic data"
    return f"{name} #{spec.origin.repeat}"


def _had_synthetic_data(launch: Run) -> bool:
    """Return whether a launch trained on generated data. If no rank reported, go by what was asked for."""
    if launch.result.ranks:
        return bool(launch.result.ranks[0].workload.synthetic)
    data = launch.spec.training.data
    return bool(data and data.synthetic)


def curve_run(curve: Curve, study: Study, answer: Answer | None, files: Mapping[str, bytes]) -> SummaryRun:
    """Describe the run that holds a curve's figures, with the count of ranks as the step.

    `answer` and `files` are those of the whole study, so that each curve's run shows the same report.
    """
    name = f"Summary: {curve.label}"
    caveats = texts_of(having(curve.notes, *MAIN_CAVEATS))
    if caveats:
        name += f" ({', '.join(caveats)})"
    launch_names = _launch_names(curve)
    return SummaryRun(
        kind="summary",
        identity=curve.work,
        name=name,
        launches=[launch for launch in study.runs if launch.name in launch_names],
        answer=answer,
        # The findings and notes are left to the report. They would push the metrics out of the first screen.
        remarks=[
            f"This run has the metrics of “{curve.label}”, and their step is the number of {ranks_name(curve.device)}. "
            "Under Artifacts, report.html has the whole study."
        ],
        params={**curve.work, "baseline_gpus": curve.baseline_gpus},
        metrics=_curve_metrics(curve),
        files=files,
    )


def _curve_metrics(curve: Curve) -> list[MetricValue]:
    """Return the known figures of a curve's points, with the count of ranks as the step.

    Only the speedup keeps its confidence interval, because MLflow makes a chart of each end of an interval.
    """
    metrics = []
    for point in curve.points:
        figures = point.figures() | {"ideal_speedup": point.gpus / curve.baseline_gpus}
        for name, value in figures.items():
            is_unwanted_interval = "_ci_" in name and not name.startswith("speedup")
            if value is not None and not is_unwanted_interval:
                metrics.append(MetricValue(name, value, point.gpus))
    return metrics


def training_runs(study: Study) -> Iterator[LaunchRun]:
    """Describe a run, with its learning curves, for each launch of `scaling.converge` that has ended."""
    for launch in filter(_has_ended, study.learning):
        attempts = launch.result.learning.attempts if launch.result.learning else []
        metrics = []
        for attempt in attempts:
            # A launch may try several learning rates, and each then gets metrics of its own.
            suffix = f"/lr_x{attempt.lr_factor:g}" if len(attempts) > 1 else ""
            metrics += _attempt_metrics(attempt, suffix)
        endings = ",".join(attempt.ending for attempt in attempts)
        yield LaunchRun(
            kind="learning",
            name=_launch_name(launch),
            launch=launch,
            tags={"scaling.endings": endings},
            metrics=metrics,
        )


def _attempt_metrics(attempt: Attempt, suffix: str) -> list[MetricValue]:
    """Return the metrics of one attempt to train to the target, with `suffix` after each name."""
    metrics = [MetricValue(f"lr{suffix}", attempt.lr)]
    if attempt.ending == "reached":
        metrics.append(MetricValue(f"steps_to_target{suffix}", attempt.steps))
    for name, values in attempt.values.items():
        # Paired from the end, because the training loss has no value at step 0.
        for step, value in zip(reversed(attempt.at_steps), reversed(values), strict=False):
            metrics.append(MetricValue(name + suffix, value, step))
    return metrics


def convergence_run(
    study: Study, convergence: Convergence, answer: Answer | None, files: Mapping[str, bytes]
) -> SummaryRun:
    """Describe the run that says how many samples each global batch size needed to reach the target."""
    metrics = [
        MetricValue("samples_to_target", batch.work, batch.global_batch_size)
        for batch in convergence.batches
        if batch.reached
    ]
    if convergence.critical_batch:
        metrics.append(MetricValue("critical_batch", convergence.critical_batch))
    return SummaryRun(
        kind="convergence",
        identity="convergence",
        name=f"Work to the target: {convergence.model}",
        launches=study.learning,
        answer=answer,
        remarks=[
            "The step of samples_to_target is the global batch size.",
            *texts_of([convergence.message, *convergence.notes]),
        ],
        params={"model": convergence.model, "metric": convergence.metric, "target": convergence.target},
        metrics=metrics,
        files={**files, "convergence.json": as_json(convergence).encode()},
        write_files=functools.partial(_save_learning_chart, convergence),
    )


def _save_learning_chart(convergence: Convergence, folder: Path) -> None:
    plots.save(folder, "learning", ["png"], learning_chart, convergence)


def search_runs(study: Study) -> Iterator[RunDescription]:
    """Describe a parent run for each search of `scaling.tune`, and under it a run for each trial that has ended."""
    for search in load_searches(study.folder):
        trials = [launch for launch in study.trials if _is_trial_of(launch, search) and _has_ended(launch)]
        if not trials:
            continue
        parent = _search_run(search, trials)
        yield parent
        for launch in trials:
            yield LaunchRun(kind="trial", name=_trial_name(launch), launch=launch, parent=parent)


def _is_trial_of(launch: Run, search: Search) -> bool:
    trial = launch.spec.origin.trial
    return trial is not None and trial.tuning == search.id  # `tuning` is the id of the trial's search.


def _search_run(search: Search, trials: list[Run]) -> SummaryRun:
    """Describe the run that holds the outcome of a search for faster settings: the overrides that won, and the gain."""
    outcome = search.outcome
    gain_low, gain_high = outcome.get("gain_ci") or (None, None)
    figures = {
        "gain_ci_low": gain_low,
        "gain_ci_high": gain_high,
        "gain": outcome.get("gain"),
        "search_gpu_hours": outcome.get("search_gpu_hours"),
    }
    return SummaryRun(
        kind="tuning",
        identity=search.id,
        name=f"Tuning: {trials[0].spec.title}",
        launches=trials,
        remarks=[outcome.get("message", "It has not ended.")],
        params={"overrides": " ".join(outcome.get("overrides", ())) or "none", "allow": ",".join(search.allowed)},
        metrics=[MetricValue(name, value) for name, value in figures.items() if value is not None],
        files={"tuned.json": json.dumps(outcome, indent=1).encode()},
    )


def _trial_name(launch: Run) -> str:
    """Return the name in MLflow of a launch that tried some settings for `scaling.tune`. It lists the changed keys.

    It starts with "Proof" if the launch was one of those that check the winning settings, and else with "Trial".
    """
    trial = launch.spec.origin.trial
    assert trial
    changes = " ".join(f"{key}={as_typed_value(value)}" for key, value in trial.changes.items())
    role = "Proof" if trial.proves else "Trial"
    return f"{role}: {changes or 'as it is'}"
