"""The points of a measured curve: the figures of each count's launches, pooled."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.curves import lost, shares
from scaling.analysis.curves.breakdown import Breakdown, breakdown
from scaling.analysis.curves.figures import launch_figures, samples_per_s, step_percentiles_s, work_per_sample
from scaling.analysis.curves.gpu import all_reasons, mean_of_known
from scaling.analysis.curves.intervals import geometric_mean, rate_interval
from scaling.analysis.curves.replicas import repeats_samples
from scaling.analysis.curves.speedup import speedup_points
from scaling.analysis.curves.summary import DataFacts, Point
from scaling.analysis.findings.windows import PauseFigures, pause_figures
from scaling.record.store import Run


@dataclass(frozen=True)
class CountLaunches:
    """The launches of a curve at one count, with the analyses of them that several figures need."""

    runs: Sequence[Run]  # The oldest first.
    breakdowns: Sequence[Breakdown | None]  # One for each run.
    pauses: PauseFigures | None


def analyse_count(runs: Sequence[Run]) -> CountLaunches:
    """Split the step of each launch into its parts, and find the pauses in the launches."""
    return CountLaunches(runs, [breakdown(run) for run in runs], pause_figures(runs))


def measured_points(counts: Mapping[int, CountLaunches], stated: Mapping[str, float]) -> list[Point]:
    """Return a point for each number of ranks, the smallest first, with all of its figures but MFU.

    `stated` has the work in one sample by unit, such as "tokens", where the user stated that.
    """
    rates = {gpus: [samples_per_s(run.result) for run in count.runs] for gpus, count in counts.items()}
    points = [with_figures(point, counts[point.gpus], stated) for point in speedup_points(rates)]
    return _with_shares(points, counts)


def with_figures(point: Point, count: CountLaunches, stated: Mapping[str, float]) -> Point:
    """Return the point with the figures that need only its own launches: its rates, times, memory and GPU readings.

    `stated` has the work in one sample by unit, such as "tokens", where the user stated that.
    """
    runs = count.runs
    launches = [launch_figures(run.result) for run in runs]
    rates = [launch.samples_per_s for launch in launches]
    rate = geometric_mean(rates)
    step_s = geometric_mean([launch.step_s for launch in launches])
    work_per_s = {unit: rate * amount for unit, amount in work_per_sample(runs, stated).items()}
    tokens_per_s = work_per_s.get("tokens")
    breakdowns = [step for step in count.breakdowns if step]
    gpu_readings = [gpu for launch in launches for gpu in launch.gpus]
    newest_ranks = runs[-1].result.ranks
    device_sizes = [rank.environment.memory_bytes for rank in newest_ranks if rank.environment.memory_bytes]
    state_sizes = [rank.workload.state_bytes for rank in newest_ranks if rank.workload.state_bytes]
    return dataclasses.replace(
        point,
        nodes=max(run.spec.place.nodes for run in runs),
        replicas=runs[-1].result.replicas,
        layout=newest_ranks[0].layout.label,
        samples_per_s=rate,
        samples_per_s_ci=rate_interval(rates),
        samples_per_step=mean_of_known([launch.samples_per_step for launch in launches]),
        work_per_s=work_per_s,
        audio_s_per_s=work_per_s.get("audio_s"),
        tokens_per_s=tokens_per_s,
        tokens_per_s_per_gpu=None if tokens_per_s is None else tokens_per_s / point.gpus,
        step_s=step_s,
        step_percentiles_s=step_percentiles_s([time_s for launch in launches for time_s in launch.step_times_s]),
        startup_s=mean_of_known([startup_s(run) for run in runs]),
        pause_s=count.pauses.pause_s if count.pauses and count.pauses.period else None,
        checkpoint_bytes=max(run.result.checkpoint_bytes or 0 for run in runs) or None,
        epoch_s=_epoch_s(runs, rate, work_per_s),
        epoch_timed=bool(runs[0].spec.timing.stopping.epochs),
        phases_s=shares.mean_of_each([step.phases_s for step in breakdowns]),
        waits_s=shares.mean_of_each([step.waits_s for step in breakdowns]),
        all_reduce=shares.all_reduce(runs),
        ranks=shares.rank_figures(runs, count.breakdowns),
        padding_share=mean_of_known([launch.padding_share for launch in launches]),
        passes_over_data=mean_of_known([launch.passes_over_data for launch in launches]),
        loss=mean_of_known([launch.losses[-1] for launch in launches if launch.losses]),
        device_memory_bytes=min(device_sizes, default=None),
        state_bytes=max(state_sizes, default=None),
        peak_memory_bytes=_peak_memory_bytes(runs),
        joules_per_sample=mean_of_known([launch.joules_per_sample for launch in launches]),
        gpu_utilization=mean_of_known([gpu.utilization for gpu in gpu_readings]),
        gpu_power_w=mean_of_known([gpu.power_w for gpu in gpu_readings]),
        throttle_reasons=all_reasons([gpu.throttle_reasons for gpu in gpu_readings]),
        warmup_steps=[run.spec.timing.warmup for run in runs],
        timed_steps=[run.job.counted_steps if run.job else run.spec.timing.steps for run in runs],
        runs=[run.name for run in runs],
    )


def data_facts(runs: Sequence[Run]) -> DataFacts:
    """Return the size of the launches' speech data. It is read from the newest, which knows the corpus best."""
    data = runs[-1].spec.training.data
    if data is None:
        return DataFacts()
    # Generated clips are not a subset of anything, so they are their own corpus.
    return DataFacts(
        utterances=data.utterances,
        audio_s=data.audio_s,
        corpus_clips=data.utterances if data.synthetic else data.corpus_clips,
        corpus_audio_s=data.audio_s if data.synthetic else data.corpus_audio_s,
        min_duration_s=data.min_duration_s,
        max_duration_s=data.max_duration_s,
    )


def _epoch_s(runs: Sequence[Run], rate: float, work_per_s: Mapping[str, float]) -> float | None:
    """Return the seconds of one pass over the data, or None if the size of the data is unknown.

    If the launches timed whole passes, it is that time. Otherwise it is derived from `rate`, in samples a second. For
    a subset of a speech corpus it is the time for the whole corpus, derived from the seconds of audio a second.
    """
    if runs[0].spec.timing.stopping.epochs:
        return geometric_mean([_seconds_per_pass(run) for run in runs])
    data = data_facts(runs)
    is_subset = not data.is_whole_corpus
    if is_subset and data.corpus_audio_s and "audio_s" in work_per_s:
        return data.corpus_audio_s / work_per_s["audio_s"]
    samples_per_epoch = runs[-1].result.first_stage.workload.samples_per_epoch
    return samples_per_epoch / rate if samples_per_epoch else None


def _seconds_per_pass(run: Run) -> float:
    """Return the slowest rank's time for one pass over the data, in a launch that timed whole passes."""
    passes = run.spec.timing.stopping.epochs or 1
    return max(rank.window.window_s for rank in run.result.ranks) / passes


def startup_s(run: Run) -> float | None:
    """Return the start-up time of the launch's slowest rank, or None if no rank recorded one."""
    return max((rank.startup_s for rank in run.result.ranks if rank.startup_s), default=None)


def _peak_memory_bytes(runs: Sequence[Run]) -> int | None:
    """Return the most memory that any rank used in any of the launches, or None if none recorded it."""
    sizes = [rank.window.peak_memory_bytes for run in runs for rank in run.result.ranks]
    return max((size for size in sizes if size), default=None)


def _with_shares(points: Sequence[Point], counts: Mapping[int, CountLaunches]) -> list[Point]:
    """Return the points with the seconds of each part of their step, and the efficiency that each part loses."""
    costs_by_count = {
        gpus: [lost.cost_of(run, step) for run, step in zip(count.runs, count.breakdowns, strict=True)]
        for gpus, count in counts.items()
    }
    if any(step.is_pipeline for count in counts.values() for step in count.breakdowns if step):
        for gpus, costs in costs_by_count.items():
            costs_by_count[gpus] = [lost.with_pipeline_part(cost) for cost in costs]
    if any(repeats_samples(run.result) for count in counts.values() for run in count.runs):
        # Ranks that train on the same samples lose efficiency in no part of the step, so there are no shares, and
        # each point's step is split without regard to the baseline.
        return [_with_parts(point, costs_by_count[point.gpus], costs_by_count[point.gpus]) for point in points]

    baseline = costs_by_count[points[0].gpus]
    explained_points = []
    for point in points:
        costs = costs_by_count[point.gpus]
        explained_points.append(
            dataclasses.replace(
                _with_parts(point, costs, baseline),
                lost=lost.shares_of(costs, baseline),
                lost_ci=lost.share_intervals(costs, baseline),
            )
        )
    return explained_points


def _with_parts(point: Point, costs: Sequence[lost.Cost], baseline: Sequence[lost.Cost]) -> Point:
    """Return the point with its step time split into parts, or unchanged if its launches don't show the parts."""
    fractions = lost.parts_of(costs, baseline)
    if not fractions or not point.step_s:
        return point
    return dataclasses.replace(point, parts_s={part: point.step_s * fraction for part, fraction in fractions.items()})
