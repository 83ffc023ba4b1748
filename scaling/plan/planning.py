"""A plan: predictions, the test of their method, a recommendation, and their caveats. It is `plan --json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from scaling.analysis.answer import Answer
from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast.costs import options
from scaling.analysis.forecast.options import Needs, Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.forecast.solution import left_out, to_solution
from scaling.analysis.forecast.target import Target, backed_by_runs, to_target, with_its_work
from scaling.analysis.remarks import Finding, Remark
from scaling.errors import UsageError
from scaling.plan.advice import NotAhead
from scaling.plan.caveats import undecided, with_caveats
from scaling.plan.choice import Recommendation, best_of, not_past_the_floor, only_seems_faster, recommend, speed_of
from scaling.plan.forecasts import Forecast, Variant, forecast_of, prediction_notes, why_not_predictable, work_notes
from scaling.plan.next_launch import NextLaunch, first_unpredicted, next_launch
from scaling.plan.notes import BestBaseline
from scaling.plan.target_advice import beside_the_advice, target_notes, where_it_stops, with_what_to_train


@dataclass(frozen=True, kw_only=True)
class Plan(Forecast):
    """The forecast of the variant that does best, with the options of all variants and the recommendation."""

    device: str | None
    unit: str
    variants: list[Forecast]  # The other variants.
    needs: Needs
    options: list[Option]
    recommendation: Recommendation
    next_launch: NextLaunch | None
    findings: list[Finding]
    notes: list[Remark]
    convergence: Convergence | None = None
    stops_paying: Remark | None = None
    answer: Answer | None = None  # It is set last, from the rest and from the summary.


def make_plan(candidates: Sequence[Variant], needs: Needs, target: Target | None = None) -> Plan:
    """Forecast each variant of a job, and recommend the variant and the GPU count that best meet the needs.

    A variant is one way to run the job, such as with DDP or with FSDP. An option is one variant at one count, with its
    time and cost. `needs` holds the amount of work, and limits such as a deadline. With a `target`, efficiencies and
    times are those of training to a target quality, and not those of throughput.

    Variants that cannot be predicted are left out. Raise UsageError if that leaves none.
    """
    variants = {variant.curve.label: variant for variant in candidates if not why_not_predictable(variant)}
    if not variants:
        raise UsageError(why_not_predictable(candidates[-1]))
    forecasts = {label: forecast_of(variant, target) for label, variant in variants.items()}
    counts = {label: forecast.by_count() for label, forecast in forecasts.items()}
    first_label = next(iter(variants))
    if target:  # Unless the user stated the work, it is what the training runs needed at the baseline's batch.
        baseline = forecasts[first_label].known[0]
        needs = with_its_work(needs, target, variants[first_label].curve, baseline.global_batch_size)

    all_options = _all_options(variants, forecasts, needs, target)
    # A variant that was measured to be the slower competes only where it is predicted to be clearly the faster.
    contenders = [option for option in all_options if not only_seems_faster(option, all_options)]
    best = best_of(contenders, needs)
    # The plan is about the recommended variant or, if nothing fits, about the fastest.
    shown = best or max(all_options, key=speed_of, default=None)
    label = shown.label if shown and shown.label else first_label
    curve = variants[label].curve
    forecast = forecasts[label]

    advice = replace(recommend(curve, contenders, needs), left_out=left_out(best) if best else None)
    if target:
        advice = with_what_to_train(advice, contenders, counts, target, needs, curve.device)
    recommendation = with_caveats(advice, [variant.curve for variant in variants.values()], contenders, needs)
    stops_paying = None
    if target:
        paying = where_it_stops(backed_by_runs(counts[label], target.law), curve.device)
        stops_paying = beside_the_advice(paying, recommendation, largest_measured=curve.points[-1].gpus)

    notes = _notes(variants[label], forecast, needs, target)
    if len(variants) > 1:
        notes.append(BestBaseline())
    best_of_all = best_of(all_options, needs)
    if best_of_all and best_of_all is not best:  # It was not among the contenders, so say why.
        notes.append(NotAhead(option=best_of_all, device=curve.device))
    if len(all_options) == 1:  # With nothing to compare it with, its efficiency means nothing.
        all_options = [replace(all_options[0], efficiency=None)]
    return Plan(
        **vars(forecast),
        device=curve.device,
        unit=curve.unit,
        variants=[other for other in forecasts.values() if other is not forecast],
        needs=needs,
        options=all_options,
        recommendation=recommendation,
        next_launch=_launch_to_settle(variants, counts, label, contenders, advice, needs),
        findings=curve.findings,
        notes=notes,
        convergence=target.convergence if target else None,
        stops_paying=stops_paying,
    )


def _all_options(
    variants: Mapping[str, Variant], forecasts: Mapping[str, Forecast], needs: Needs, target: Target | None
) -> list[Option]:
    """Return the time, cost and efficiency of each variant at each count, sorted by count. The mappings are by label.

    All efficiencies are against the baseline of the fastest variant. Otherwise a variant would seem to scale well
    merely because it is slow at its smallest count.
    """
    paces = {label: _pace_per_gpu(variants[label].curve, forecasts[label].known[0], target) for label in variants}
    all_options = []
    for label, variant in variants.items():
        counts = forecasts[label].by_count()
        by_gpus = {count.gpus: count for count in counts}
        relative_pace = paces[label] / max(paces.values())
        for by_throughput in options(variant.curve, counts, needs, relative_pace):
            count = by_gpus[by_throughput.gpus or 0]
            option = to_target(by_throughput, count, target.law, needs) if target else by_throughput
            # `to_solution` adds the start-up and the pauses to the time of the steps.
            all_options.append(to_solution(option, count, counts[0], variant.curve, needs))
    return sorted(not_past_the_floor(all_options), key=lambda option: option.gpus or 0)


def _pace_per_gpu(curve: Curve, baseline: Prediction, target: Target | None) -> float:
    """Return how fast each GPU of the baseline gets through the work, for comparing variants with each other.

    That is its samples a second, or its epochs a second for a table of times. With a target, it is divided by the work
    that the baseline's global batch needs to get there.
    """
    first = curve.points[0]
    rate = baseline.samples_per_s or first.samples_per_s
    if not rate:
        rate = 1 / (first.epoch_s or 1)
    pace = rate / first.gpus
    if target and baseline.global_batch_size:
        work, _ = target.law.work(baseline.global_batch_size)
        return pace / work
    return pace


def _notes(variant: Variant, forecast: Forecast, needs: Needs, target: Target | None) -> list[Remark]:
    """Return the notes of the variant's curve, followed by those on its predictions, its target and its work."""
    curve = variant.curve
    counts = forecast.by_count()
    notes = [*curve.notes, *prediction_notes(variant, forecast)]
    if target:
        notes += target_notes(curve, counts, target, needs)
    notes += work_notes(curve, counts, needs, to_target=target is not None)
    return notes


def _launch_to_settle(
    variants: Mapping[str, Variant],
    counts: Mapping[str, Sequence[Prediction]],
    shown_label: str,
    contenders: Sequence[Option],
    advice: Recommendation,
    needs: Needs,
) -> NextLaunch | None:
    """Return the launch that would make the recommendation more certain, or None if no launch would.

    First look for an option whose interval is wide enough to change the recommendation. If there is none, look for a
    count of the variant `shown_label` that could not be predicted. `variants` and `counts` are by label.
    """
    uncertain = undecided(contenders, needs)
    if uncertain:
        label = uncertain.label or ""
        if _hangs_on_training_runs(uncertain, counts[label]):  # A launch that times steps would not help.
            return None
        return next_launch(variants[label].curve, uncertain, variants[label].what_if)
    unpredicted = first_unpredicted(counts[shown_label], advice, needs)
    if unpredicted:
        return next_launch(variants[shown_label].curve, unpredicted, variants[shown_label].what_if)
    return None


def _hangs_on_training_runs(option: Option, counts: Sequence[Prediction]) -> bool:
    """Return whether the option's uncertainty comes more from the training runs than from the timings.

    The training runs give the work that it takes to reach the target, and the timings give the speedup. Each interval's
    width is the ratio of its ends.
    """
    count = next(count for count in counts if count.gpus == option.gpus)
    least_work, most_work = count.work_ratio_interval or (1.0, 1.0)
    slowest, fastest = count.speedup_interval or (1.0, 1.0)
    return most_work / least_work > fastest / slowest
