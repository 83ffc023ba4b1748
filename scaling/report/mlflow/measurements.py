"""What one launch asked for and measured, as MLflow's params, tags and metrics."""

import math
from collections.abc import Sequence
from typing import Any

from scaling.analysis.curves.breakdown import breakdown
from scaling.analysis.curves.build import with_measurements
from scaling.analysis.curves.figures import launch_figures
from scaling.analysis.curves.gpu import all_reasons, gpu_figures
from scaling.analysis.curves.mfu import with_mfu
from scaling.analysis.curves.speedup import speedup_points
from scaling.analysis.curves.summary import Point
from scaling.record.rules import values_of
from scaling.record.store import Run
from scaling.report.mlflow.runs import MetricValue

MAX_SERIES_POINTS = 2000  # of step times and losses; result.json has them all


def launch_params(launch: Run) -> dict[str, Any]:
    """Return a launch's MLflow params: its settings, its software and hardware, and its SLURM job if it had one."""
    spec = launch.spec
    params = values_of(spec) | {
        "gpus": spec.gpus,
        "nodes": spec.place.nodes,
        "micro_batch": spec.training.micro_batch,
        "repeat": spec.origin.repeat,
    }
    if launch.result.ranks:
        first_rank = launch.result.ranks[0]
        params["parameters"] = first_rank.workload.parameters
        params["device_name"] = first_rank.environment.device_name
        params |= {f"version.{name}": version for name, version in first_rank.environment.versions.items() if version}
    if spec.place.slurm_job_id:
        params |= {"slurm_job_id": spec.place.slurm_job_id, "exclusive": spec.place.exclusive}
    return params


def launch_tags(launch: Run) -> dict[str, str]:
    """Return a launch's MLflow tags: how it ended, its folder and command, its hosts, and why its GPUs slowed down."""
    ranks = launch.result.ranks
    tags = {
        "scaling.status": launch.result.status,
        "scaling.folder": launch.name,
        "scaling.command": launch.spec.origin.command,
    }
    if ranks:
        tags["scaling.hosts"] = ",".join(sorted({rank.environment.host for rank in ranks}))
        reasons = all_reasons([gpu_figures(rank.window.gpu).throttle_reasons for rank in ranks])
        if reasons is not None:  # None means that the GPUs could not be asked
            tags["scaling.throttle_reasons"] = ",".join(reasons) or "none"
    return tags


def launch_metrics(launch: Run) -> list[MetricValue]:
    """Return what a launch measured: its totals, then its time and loss by step. Return [] if no rank reported.

    The step of a total is the launch's count of ranks, as in a curve's run, since MLflow draws both in one chart.
    """
    if not launch.result.ranks:
        return []
    figures = launch_figures(launch.result)
    point = _as_point(launch, figures.samples_per_s)
    totals = _rates_and_times(point)
    if step := breakdown(launch):
        totals["pipeline_s"] = step.parts_s.get("pipeline")
    for rank, size in enumerate(figures.peak_memory_bytes):
        totals[f"peak_memory_bytes/rank_{rank}"] = size
    for rank, gpu in enumerate(figures.gpus):
        totals |= {f"gpu_{name}/rank_{rank}": value for name, value in vars(gpu).items() if name != "throttle_reasons"}
    # Add the point's other metrics, except those that are already there by rank. MLflow's file store keeps a metric in
    # a file of its name, so "x" cannot stand beside "x/rank_0".
    totals |= {name: value for name, value in point.metrics().items() if f"{name}/rank_0" not in totals}
    gpus = launch.spec.gpus
    metrics = [MetricValue(name, float(value), gpus) for name, value in totals.items() if value is not None]
    return metrics + _by_step("step_time_s", figures.step_times_s) + _by_step("loss", figures.losses)


def _as_point(launch: Run, samples_per_s: float) -> Point:
    """Return one launch's figures as a point of a scaling curve, as if it were the curve's only launch."""
    rates_by_count = {launch.spec.gpus: [samples_per_s]}
    point = speedup_points(rates_by_count)[0]
    point = with_measurements(point, [launch], launch.spec.model.per_sample)
    points, _notes = with_mfu([point], [launch])  # Adds the model FLOPs utilization.
    return points[0]


def _rates_and_times(point: Point) -> dict[str, float | None]:
    """Return a point's rates, percentiles of the step time, times by phase and all-reduce figures, by metric name."""
    totals: dict[str, float | None] = {}
    for unit, rate in point.work_per_s.items():
        totals[f"{unit}_per_s"] = rate
    for percentile, seconds in (point.step_percentiles_s or {}).items():
        totals[f"step_{percentile}_s"] = seconds
    for phase, seconds in (point.phases_s or {}).items():
        totals[f"{phase}_s"] = seconds
    if point.all_reduce:
        totals["all_reduce_latency_s"] = point.all_reduce.latency_s
        totals["all_reduce_bus_bytes_per_s"] = point.all_reduce.bus_bytes_per_s
    return totals


def _by_step(name: str, series: Sequence[float]) -> list[MetricValue]:
    """Return a series as a metric whose steps count from 1, thinned evenly to at most MAX_SERIES_POINTS values."""
    stride = max(1, math.ceil(len(series) / MAX_SERIES_POINTS))
    return [MetricValue(name, series[index], index + 1) for index in range(0, len(series), stride)]
