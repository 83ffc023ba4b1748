"""From throughput to the time that it takes to reach a target."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.convergence.law import WorkLaw
from scaling.analysis.convergence.notes import ConvergenceNote
from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.curves.intervals import scaled
from scaling.analysis.curves.summary import Curve, Interval
from scaling.analysis.findings.codes import Note, Remark
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.forecast.recommend import Needs, Option, Recommendation, best_of, missed_limits
from scaling.errors import UsageError

# Among an option's misses:
UNREACHED = "target"  # the runs at its global batch, or at a smaller one, never got there
UNTRAINED = "trained range"  # its global batch lies outside those of the runs that got there


@dataclass(frozen=True)
class Target:
    law: WorkLaw
    convergence: Convergence


def with_work(count: Prediction, baseline: Prediction, law: WorkLaw) -> Prediction:
    batch, first = count.global_batch_size, baseline.global_batch_size
    ratio, interval = law.ratio(batch, first) if batch and first else (1.0, (1.0, 1.0))
    count = dataclasses.replace(count, work_ratio=ratio, work_ratio_interval=interval)
    if not count.speedup:
        return count
    speedup = count.speedup / ratio
    both = with_the_works_doubt(speedup, scaled(count.speedup_interval, 1 / ratio), (ratio, interval))
    return dataclasses.replace(count, speedup_to_target=speedup, speedup_to_target_interval=both)


def with_the_works_doubt(gain: float, interval: Interval | None, work_ratio: tuple[float, Interval]) -> Interval | None:
    """Widens the interval of a gain that has been divided by that ratio."""
    return _widened(gain, _reach(gain, interval), _reach(*work_ratio)[::-1])


def check_batch(curve: Curve, baseline: Prediction) -> None:
    if not baseline.global_batch_size and curve.scaling != "strong":
        raise UsageError(
            f'--convergence needs the global batch at each count, and "{curve.label}" does not tell it. Give the table '
            "a column batch_size, or give --batch-size with that of one GPU."
        )


def with_its_work(needs: Needs, target: Target, curve: Curve, batch: int | None) -> Needs:
    """The work at that batch size, unless the user has stated it or it is in epochs of unknown length."""
    first, unit = curve.points[0], target.convergence.unit
    if needs.has_work or not batch or not (first.samples_per_s if unit == "samples" else first.epoch_s):
        return dataclasses.replace(needs, at_batch=batch)
    work = target.law.work(batch)[0]
    samples, epochs = (work, None) if unit == "samples" else (None, work)
    return dataclasses.replace(needs, at_batch=batch, from_runs=True, samples=samples, epochs=epochs)


def to_target(option: Option, count: Prediction, law: WorkLaw, needs: Needs) -> Option:
    """Its efficiency is then that of the time to the target, and its intervals carry the work's too."""
    batch, gpus = count.global_batch_size, option.gpus or 0
    more, interval = law.ratio(batch, needs.at_batch) if batch and needs.at_batch else (1.0, (1.0, 1.0))
    of_work = _reach(*law.work(batch)) if batch and needs.from_runs else _reach(more, interval)
    efficiency, wall_s = (option.efficiency or 0.0) / (count.work_ratio or 1.0), option.wall_s and option.wall_s * more
    of_ratio = _reach(count.work_ratio or 1.0, count.work_ratio_interval)[::-1]
    efficiencies = _widened(efficiency, _reach(option.efficiency or 1.0, option.efficiency_interval), of_ratio)
    walls_s = _widened(wall_s, _reach(option.wall_s or 1.0, option.wall_interval_s), of_work) if wall_s else None
    misses = missed_limits(needs, gpus, efficiency, wall_s) + _missed_runs(batch, law)
    at_worst = missed_limits(needs, gpus, min(efficiencies or [efficiency]), max(walls_s) if walls_s else wall_s)
    gpu_hours, node_hours, cost, energy = (
        amount and amount * more for amount in (option.gpu_hours, option.node_hours, option.cost, option.energy_kwh)
    )
    return dataclasses.replace(
        option,
        efficiency=efficiency,
        efficiency_interval=efficiencies,
        wall_s=wall_s,
        wall_interval_s=walls_s,
        gpu_hours=gpu_hours,
        node_hours=node_hours,
        cost=cost,
        energy_kwh=energy,
        misses=misses,
        at_risk=tuple(limit for limit in at_worst if limit not in misses),
    )


def backed_by_runs(counts: Sequence[Prediction], law: WorkLaw) -> list[Prediction]:
    """Return the counts at whose global batch the runs show that training reaches the target."""
    return [count for count in counts if not _missed_runs(count.global_batch_size, law)]


def where_it_stops(counts: Sequence[Prediction], device: str | None) -> Remark:
    """Name the count with the least product of time and cost. Past it, the cost rises faster than the time falls.

    The counts are those that `backed_by_runs` returns.
    """
    known = [(one.speedup_to_target, one) for one in counts if one.speedup_to_target]
    if len(known) < 2:
        return ConvergenceNote.PAYING_UNKNOWN()
    speedup, best = max(known, key=lambda pair: pair[0] ** 2 / pair[1].gpus)
    if not (later := [pair for pair in known if pair[1].gpus > best.gpus]):
        return ConvergenceNote.STILL_PAYS(count=best, device=device)
    most, fastest = max(later, key=lambda pair: pair[0])
    sooner, dearer = most / speedup, fastest.gpus / best.gpus * speedup / most
    return ConvergenceNote.STOPS_PAYING(
        count=best,
        gpus=fastest.gpus,
        sooner=sooner > 1 and sooner,
        never=sooner <= 1,
        largest=known[-1][1].gpus,
        dearer=dearer,
        device=device,
    )


def with_what_to_train(
    advice: Recommendation,
    choices: Sequence[Option],
    counts: Mapping[str, Sequence[Prediction]],
    target: Target,
    needs: Needs,
    device: str | None,
) -> Recommendation:
    """Name the global batch to train at, if the law alone favours a count that lies outside the runs.

    `counts` are by the label of their variant. Where no other count fits, the recommendation is withheld.
    """
    by_law = best_of([_as_if_trained(option) for option in choices], needs)
    if by_law is None and all(UNTRAINED in option.misses for option in choices):
        by_law = choices[0]  # That nothing fits rests on the law alone, too.
    if by_law is None:
        return advice
    batch = next(one.global_batch_size for one in counts[by_law.label or ""] if one.gpus == by_law.gpus)
    if batch is None or target.law.covers(batch):
        return advice
    smallest, largest = target.law.reached_range
    untrained = ConvergenceNote.UNTRAINED(
        smallest=smallest, largest=largest, how=_how_to_train(batch, target.convergence)
    )
    if advice.gpus is None:
        message = ConvergenceNote.TRAIN_FIRST(gpus=by_law.gpus, device=device, untrained=untrained)
        return dataclasses.replace(advice, message=message, withheld=True)
    message = ConvergenceNote.MAY_DO_BETTER(advice=advice.message, gpus=by_law.gpus, device=device, untrained=untrained)
    return dataclasses.replace(advice, message=message)


def target_notes(curve: Curve, counts: Sequence[Prediction], target: Target, needs: Needs) -> Iterator[Remark]:
    found = target.convergence
    yield Note.OF_SOURCE(source=found.source, note=found.message)
    yield from (Note.OF_SOURCE(source=found.source, note=note) for note in found.notes)
    if found.model and curve.work and curve.work["model"] != found.model:
        yield ConvergenceNote.OTHER_MODEL(theirs=found.model, ours=curve.work["model"])
    outside = [one for one in counts if one.speedup and UNTRAINED in _missed_runs(one.global_batch_size, target.law)]
    if outside:
        smallest, largest = target.law.reached_range
        yield ConvergenceNote.BEYOND_THE_RUNS(smallest=smallest, largest=largest)
    baseline = next(one for one in counts if one.gpus == curve.baseline_gpus)
    if baseline in outside and baseline.global_batch_size:
        how = _how_to_train(baseline.global_batch_size, found)
        yield ConvergenceNote.BASELINE_UNTRAINED(batch=baseline.global_batch_size, how=how)
    if needs.has_work and not needs.from_runs and needs.at_batch:
        yield ConvergenceNote.WORK_AT_BATCH(batch=needs.at_batch)
    elif not needs.has_work:
        yield ConvergenceNote.NO_TIME_TO_TARGET(batch=needs.at_batch)


def _missed_runs(batch: int | None, law: WorkLaw) -> tuple[str, ...]:
    """Return what the training runs hold against that global batch, as an option's misses."""
    if batch is None:
        return ()
    if batch >= law.unreached_from:
        return (UNREACHED,)
    if not law.covers(batch):
        return (UNTRAINED,)
    if any(level.batch == batch and not level.reached for level in law.levels):
        return (UNREACHED,)
    return ()


def _as_if_trained(option: Option) -> Option:
    return dataclasses.replace(option, misses=tuple(miss for miss in option.misses if miss != UNTRAINED))


def _how_to_train(batch: int, found: Convergence) -> Remark:
    if found.runs:  # Only a study has them.
        return ConvergenceNote.TRAIN_IN_STUDY(batch=batch, source=found.source)
    return ConvergenceNote.TRAIN_FOR_TABLE(batch=batch, source=found.source)


def _reach(value: float, interval: Interval | None) -> tuple[float, float]:
    """Down and up, as logarithms."""
    return (math.log(value / interval[0]), math.log(interval[1] / value)) if interval else (0.0, 0.0)


def _widened(value: float, one: Sequence[float], other: Sequence[float]) -> Interval | None:
    down, up = map(math.hypot, one, other)
    return (value / math.exp(down), value * math.exp(up)) if down + up > 1e-12 else None
