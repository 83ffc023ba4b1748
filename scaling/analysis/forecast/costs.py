"""What the work would take on each count: its time, its cost, and the user's limits that it would miss."""

from collections.abc import Sequence
from dataclasses import replace

from scaling.analysis.curves.audio import why_no_audio_rate
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.forecast.options import Needs, Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.errors import UsageError
from scaling.record.durations import HOUR_S

DEFAULT_MIN_EFFICIENCY = 0.75  # The least efficiency to accept, where the user gives no limit at all.
JOULES_PER_KWH = 3.6e6
# The limits, by their names among an option's misses.
FLOOR = "efficiency floor"
DEADLINE = "deadline"
BUDGET = "budget"
STATED_COUNT = "stated count"
LIMITS = (FLOOR, DEADLINE, BUDGET, STATED_COUNT)


def options(curve: Curve, counts: Sequence[Prediction], needs: Needs, relative_pace: float = 1.0) -> list[Option]:
    """Return the efficiency, time and cost of the user's work at each GPU count that has a speedup.

    The times leave out start-up and stated pauses. Each efficiency is multiplied by `relative_pace`, so that curves of
    the same work can be compared: it is this curve's baseline rate for each GPU, over that of the fastest such curve.
    Raise UsageError if the work is in a unit that the curve lacks, or if a limit needs a missing work or price.
    """
    baseline_s = _baseline_s(curve, needs)
    needs_a_time = needs.deadline_s or needs.budget or needs.max_gpu_hours or needs.is_request
    if needs_a_time and baseline_s is None:
        raise UsageError(
            "A deadline, a budget or a request needs the work. Add --tokens, --samples, --audio-hours or --epochs."
        )
    if needs.budget and not needs.price:
        raise UsageError("--budget is money, and needs --price. For a budget in GPU-hours, use --gpu-hours.")
    with_figure = [count for count in counts if count.speedup is not None and count.efficiency is not None]
    return [_option(curve, count, needs, baseline_s, relative_pace) for count in with_figure]


def _option(curve: Curve, count: Prediction, needs: Needs, baseline_s: float | None, relative_pace: float) -> Option:
    """Return the efficiency, time and cost of the user's work at one GPU count, and the user's limits that it misses.

    `baseline_s` is the time of the work on the smallest count, or None if no work was given. `relative_pace` scales the
    efficiency, to make it relative to the fastest curve of the same work. A limit is "at risk" if it is missed only at
    the bad end of the intervals.
    """
    assert count.speedup is not None and count.efficiency is not None
    point = _measured_point(curve, count)
    wall_s = _steps_s(curve, count, needs, baseline_s)
    efficiency = relative_pace * count.efficiency

    # The ends of the intervals, as factors on the speedup (low, high) and on the rate (slow, fast).
    lowest_speedup, highest_speedup = count.speedup_interval or (count.speedup, count.speedup)
    low = lowest_speedup / count.speedup
    high = highest_speedup / count.speedup
    slow = low
    fast = high
    # A measured rate has its own interval. Unlike the speedup's, that does not include the baseline's noise.
    if point and point.samples_per_s and point.samples_per_s_ci:
        slow, fast = (rate / point.samples_per_s for rate in point.samples_per_s_ci)

    misses = missed_limits(needs, count.gpus, efficiency, wall_s)
    at_worst = missed_limits(needs, count.gpus, efficiency * low, wall_s / slow if wall_s else None)
    gpu_hours = wall_s * count.gpus / HOUR_S if wall_s else None
    samples = _samples_of_work(curve, baseline_s)
    joules_per_sample = point.joules_per_sample if point else None
    return Option(
        gpus=count.gpus,
        basis=count.basis,
        label=curve.label,
        nodes=count.nodes,
        efficiency=efficiency,
        efficiency_interval=(efficiency * low, efficiency * high) if low < high else None,
        wall_s=wall_s,
        wall_interval_s=(wall_s / fast, wall_s / slow) if wall_s and slow < fast else None,
        gpu_hours=gpu_hours,
        node_hours=count.nodes * wall_s / HOUR_S * needs.times if count.nodes and wall_s else None,
        cost=gpu_hours * needs.price if gpu_hours and needs.price else None,
        energy_kwh=joules_per_sample * samples / JOULES_PER_KWH if joules_per_sample and samples else None,
        misses=misses,
        at_risk=tuple(limit for limit in at_worst if limit not in misses),
    )


def _measured_point(curve: Curve, count: Prediction) -> Point | None:
    """Return the curve's point for that count, or None if the count's figures are predicted or from a table."""
    if count.basis != "measured":
        return None
    return next(point for point in curve.points if point.gpus == count.gpus)


def _steps_s(curve: Curve, count: Prediction, needs: Needs, baseline_s: float | None) -> float | None:
    """Return the seconds that the steps of the user's work take at that GPU count, or None if no work was given.

    The first figure that is available is used: a timed epoch, the rate in tokens, the rate in samples, or the speedup
    applied to `baseline_s`, which is the time of the work on the smallest count.
    """
    point = _measured_point(curve, count)
    timed_epoch_s = point.epoch_s if point and point.epoch_timed else None
    if needs.epochs and timed_epoch_s and curve.data.is_whole_corpus:
        return needs.epochs * timed_epoch_s
    if needs.tokens and count.tokens_per_s:
        return needs.tokens / count.tokens_per_s
    # A rate comes before the speedup, since a prediction for other settings has its speedup over another baseline.
    samples = _samples_of_work(curve, baseline_s)
    if samples and count.samples_per_s:
        return samples / count.samples_per_s
    if baseline_s and count.speedup:
        return baseline_s / count.speedup
    return None


def _samples_of_work(curve: Curve, baseline_s: float | None) -> float | None:
    """Return the samples that the curve's baseline trains on in that time, or None if either is unknown."""
    rate = curve.points[0].samples_per_s
    return baseline_s * rate if baseline_s and rate else None


def _baseline_s(curve: Curve, needs: Needs) -> float | None:
    """Return the time of the stated work on the curve's baseline, or None if no work was stated.

    Raise UsageError if the curve has no rate in the work's unit.
    """
    baseline = curve.points[0]
    if needs.epochs:
        return _baseline_epochs_s(curve, needs.epochs)
    if needs.tokens:
        if not baseline.tokens_per_s:
            raise UsageError(
                f'--tokens needs a rate in tokens, which "{curve.label}" lacks. Give a script model.tokens_per_sample, '
                "or a table a column tokens/s. Or use --samples."
            )
        return needs.tokens / baseline.tokens_per_s
    if needs.audio_hours:
        if not baseline.audio_s_per_s:
            raise UsageError(why_no_audio_rate(curve))
        return HOUR_S * needs.audio_hours / baseline.audio_s_per_s
    if needs.samples:
        if not baseline.samples_per_s:
            raise UsageError("--samples needs a rate, and this table has none. For a table of seconds, use --epochs.")
        return needs.samples / baseline.samples_per_s
    return None


def _baseline_epochs_s(curve: Curve, epochs: float) -> float:
    """Return the time of that many epochs on the curve's baseline. For speech, an epoch is the whole corpus."""
    baseline = curve.points[0]
    if baseline.audio_s_per_s and not curve.data.is_whole_corpus:  # Only a subset of the corpus was timed.
        if not curve.data.corpus_audio_s:
            raise UsageError(
                "--epochs needs the size of the corpus, and this study knows only the clips that it timed. Give the "
                "hours of all epochs with --audio-hours. python -m scaling.prepare prints those of one."
            )
        return epochs * curve.data.corpus_audio_s / baseline.audio_s_per_s
    if not baseline.epoch_s:
        raise UsageError("--epochs needs the size of the data set, which is not known here. Use --samples.")
    return epochs * baseline.epoch_s


def efficiency_floor(needs: Needs) -> float | None:
    """Return the least efficiency to accept. The default applies only if there is no other limit."""
    if needs.min_efficiency:
        return needs.min_efficiency
    if needs.deadline_s or needs.budget or needs.max_gpu_hours or needs.only_gpus:
        return None
    return DEFAULT_MIN_EFFICIENCY


def missed_limits(needs: Needs, gpus: int, efficiency: float, wall_s: float | None) -> tuple[str, ...]:
    """Return the names of the limits that a run with those figures would miss.

    The deadline is for one run, and a budget is for all runs with their margin.
    """
    wall_s = wall_s or 0.0
    gpu_hours = wall_s * gpus / HOUR_S * needs.times
    missed = []
    if efficiency < (efficiency_floor(needs) or 0.0):
        missed.append(FLOOR)
    if needs.deadline_s and wall_s > needs.deadline_s:
        missed.append(DEADLINE)
    costs_too_much = needs.budget and gpu_hours * (needs.price or 0.0) > needs.budget
    takes_too_many_hours = needs.max_gpu_hours and gpu_hours > needs.max_gpu_hours
    if costs_too_much or takes_too_many_hours:
        missed.append(BUDGET)
    if needs.only_gpus and gpus not in needs.only_gpus:
        missed.append(STATED_COUNT)
    return tuple(missed)


def with_figures(option: Option, needs: Needs, efficiency: float | None, wall_s: float | None) -> Option:
    """Return the option with that efficiency and time, and with the user's limits checked again.

    Its costs are not recomputed. Entries of `misses` that are not the user's limits are kept.
    """
    misses = missed_limits(needs, option.gpus or 0, efficiency or 0.0, wall_s)
    misses += tuple(miss for miss in option.misses if miss not in LIMITS)
    return replace(option, efficiency=efficiency, wall_s=wall_s, misses=misses)
