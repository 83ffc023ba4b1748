"""The advice of a plan that goes by the time to a target: where more GPUs stop paying, and what to train next."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast.options import Needs, Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.forecast.target import UNTRAINED, Target, missed_runs
from scaling.analysis.remarks import OfSource, Remark
from scaling.plan.choice import Recommendation, best_of
from scaling.plan.forecasts import FAR_FACTOR
from scaling.plan.target_notes import (
    BaselineUntrained,
    BeyondTheRuns,
    MayDoBetter,
    NoTimeToTarget,
    OtherModel,
    PayingInContext,
    PayingUnknown,
    PayingWithheld,
    StillPays,
    StopsPaying,
    TrainFirst,
    TrainForTable,
    TrainInStudy,
    UntrainedBatch,
    WorkAtBatch,
)


def where_it_stops(counts: Sequence[Prediction], device: str | None) -> Remark:
    """Return the remark that names the count at which more GPUs stop paying.

    That is the count with the least product of time and cost to reach the training target. Past it, the cost rises
    faster than the time falls. `counts` must hold only those at whose global batch the training runs show that the
    target is reached.
    """
    speedups = {count.gpus: count.speedup_to_target for count in counts if count.speedup_to_target}
    if len(speedups) < 2:
        return PayingUnknown()
    # Time is proportional to 1 / speedup and cost to gpus / speedup, so their product is to gpus / speedup ** 2.
    best_gpus = min(speedups, key=lambda gpus: gpus / speedups[gpus] ** 2)
    best = next(count for count in counts if count.gpus == best_gpus)
    larger = [gpus for gpus in speedups if gpus > best_gpus]
    if not larger:
        return StillPays(count=best, device=device)
    fastest_gpus = max(larger, key=lambda gpus: speedups[gpus])
    sooner = speedups[fastest_gpus] / speedups[best_gpus]
    return StopsPaying(best, device, largest_gpus=max(larger), fastest_gpus=fastest_gpus, sooner=sooner)


def beside_the_advice(paying: Remark, advice: Recommendation, largest_measured: int) -> Remark:
    """Return the remark of `where_it_stops`, so that it agrees with the advice and marks a prediction as one."""
    if not isinstance(paying, StopsPaying | StillPays):
        return paying
    if advice.withheld:
        return PayingWithheld()
    is_far = paying.count.gpus > FAR_FACTOR * largest_measured
    return PayingInContext(paying, is_far=is_far, recommended_gpus=advice.gpus)


def with_what_to_train(
    advice: Recommendation,
    options: Sequence[Option],
    counts: Mapping[str, Sequence[Prediction]],
    target: Target,
    needs: Needs,
    device: str | None,
) -> Recommendation:
    """Return the advice, asking for another training run if the best count's global batch was never trained at.

    `target.law` is fitted to training runs, and estimates the work to reach the target at each global batch. A count
    whose batch lies outside the range of those runs is marked UNTRAINED and is never recommended. If it would be the
    best by the law's estimate, the advice says so and names the batch to train at. If no other count fits, the
    recommendation is withheld. `counts` are by the label of their variant.
    """
    by_law = best_of([_as_if_trained(option) for option in options], needs)
    if by_law is None and all(UNTRAINED in option.misses for option in options):
        # Even the finding that nothing fits then rests on estimates alone, so ask for a run at the smallest count.
        by_law = options[0]
    if by_law is None:
        return advice
    batch = next(count.global_batch_size for count in counts[by_law.label or ""] if count.gpus == by_law.gpus)
    if batch is None or target.law.covers(batch):
        return advice
    smallest, largest = target.law.reached_range
    untrained = UntrainedBatch(smallest=smallest, largest=largest, how=_how_to_train(batch, target.convergence))
    gpus = by_law.gpus or 0
    if advice.gpus is None:
        return dataclasses.replace(advice, message=TrainFirst(gpus, device, untrained), withheld=True)
    return dataclasses.replace(advice, message=MayDoBetter(advice.message, gpus, device, untrained))


def target_notes(curve: Curve, counts: Sequence[Prediction], target: Target, needs: Needs) -> Iterator[Remark]:
    """Yield the notes of a plan by the time to a training target: on the training runs, and on how it uses them."""
    convergence = target.convergence
    yield OfSource(source=convergence.source, note=convergence.message)
    yield from (OfSource(source=convergence.source, note=note) for note in convergence.notes if note not in curve.notes)
    if convergence.model and curve.work:  # Both name their model, which an imported table does not.
        timed_model = curve.work["model"]
        if timed_model != convergence.model:
            yield OtherModel(trained=convergence.model, timed=timed_model)
    # The counts that have a figure, but whose global batch lies outside the range of the training runs.
    outside = [
        count for count in counts if count.speedup and UNTRAINED in missed_runs(count.global_batch_size, target.law)
    ]
    if outside:
        smallest, largest = target.law.reached_range
        yield BeyondTheRuns(smallest=smallest, largest=largest)
    baseline = next(count for count in counts if count.gpus == curve.baseline_gpus)
    if baseline in outside and baseline.global_batch_size:
        how = _how_to_train(baseline.global_batch_size, convergence)
        yield BaselineUntrained(how)
    user_stated_work = needs.has_work and not needs.from_runs
    if user_stated_work and needs.at_batch:
        yield WorkAtBatch(batch=needs.at_batch)
    elif not needs.has_work:
        yield NoTimeToTarget(batch=needs.at_batch)


def _as_if_trained(option: Option) -> Option:
    """Return the option as it would be if training runs covered its global batch.

    That takes UNTRAINED out of its `misses`, the reasons for which it cannot be recommended.
    """
    return dataclasses.replace(option, misses=tuple(miss for miss in option.misses if miss != UNTRAINED))


def _how_to_train(batch: int, convergence: Convergence) -> TrainInStudy | TrainForTable:
    """Return the advice on how to add a training run at that global batch to those that there are."""
    if convergence.runs:  # Only a study of `converge` lists its runs. Otherwise the source is a table.
        return TrainInStudy(batch=batch, source=convergence.source)
    return TrainForTable(batch=batch, source=convergence.source)
