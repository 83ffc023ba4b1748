"""A plan: predictions, the test of their method, a recommendation, and their caveats. It is `plan --json`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast import law, margins, step_model
from scaling.analysis.forecast.advice import NotAhead
from scaling.analysis.forecast.caveats import undecided, with_caveats
from scaling.analysis.forecast.next_launch import NextLaunch, lacking, next_launch
from scaling.analysis.forecast.notes import (
    AllBatchSizesUsed,
    BatchAssumed,
    BatchGrows,
    BestBaseline,
    CompressionAssumed,
    EpochIsCorpus,
    FarBeyond,
    NoNodeSize,
    NoSelfTest,
    NoStragglersSeen,
    OtherRanksPerNode,
    ScalingGuessed,
    SeveralExchanges,
)
from scaling.analysis.forecast.options import MEASURED, Needs, Option
from scaling.analysis.forecast.predictions import (
    Prediction,
    SelfTest,
    global_batch,
    links_for,
    predict,
    self_test,
    series_of,
)
from scaling.analysis.forecast.recommend import Recommendation, best_of, not_past_the_floor, options, recommend
from scaling.analysis.forecast.solution import left_out, to_solution
from scaling.analysis.forecast.step_model import WhatIf
from scaling.analysis.forecast.target import (
    Target,
    backed_by_runs,
    check_batch,
    target_notes,
    to_target,
    where_it_stops,
    with_its_work,
    with_what_to_train,
    with_work,
)
from scaling.analysis.remarks import Finding, Remark
from scaling.errors import UsageError

FAR = 4  # times the largest count that was measured


@dataclass(frozen=True)
class Ask:
    curve: Curve
    counts: Sequence[int]
    what_if: WhatIf
    siblings: Sequence[Curve] = ()  # a table's curves at all its batch sizes


@dataclass(frozen=True, kw_only=True)
class Forecast:
    label: str
    baseline_gpus: int
    known: list[Prediction]  # the curve's own counts, under the what-if where there is one
    predictions: list[Prediction]  # the counts asked for
    serial_fraction: float | None
    self_test: SelfTest | None


@dataclass(frozen=True, kw_only=True)
class Plan(Forecast):
    """Of the variant that does best."""

    device: str | None
    unit: str
    variants: list[Forecast]  # the others
    needs: Needs
    options: list[Option]
    recommendation: Recommendation
    next_launch: NextLaunch | None
    findings: list[Finding]
    notes: list[Remark]
    convergence: Convergence | None = None
    stops_paying: Remark | None = None


def make_plan(asks: Sequence[Ask], needs: Needs, target: Target | None = None) -> Plan:
    """For the variants of one work."""
    if not (able := {ask.curve.label: ask for ask in asks if not _refusal(ask)}):
        raise UsageError(_refusal(asks[-1]))
    forecasts = {label: _forecast(ask, target) for label, ask in able.items()}
    counts = {label: by_count(one.known, one.predictions) for label, one in forecasts.items()}
    each = {label: _rate_of_one(able[label].curve, one.known[0]) for label, one in forecasts.items()}
    if target:
        first = {label: one.known[0].global_batch_size for label, one in forecasts.items()}
        each = {
            label: rate / (target.law.work(batch)[0] if (batch := first[label]) else 1) for label, rate in each.items()
        }
        needs = with_its_work(needs, target, next(iter(able.values())).curve, next(iter(first.values())))
    choices = []
    for label, ask in able.items():
        by_gpus = {one.gpus: one for one in counts[label]}
        for option in options(ask.curve, counts[label], needs, each[label] / max(each.values())):
            count = by_gpus[option.gpus or 0]
            of_steps = to_target(option, count, target.law, needs) if target else option
            choices.append(to_solution(of_steps, count, counts[label][0], ask.curve, needs))
    choices = sorted(not_past_the_floor(choices), key=lambda option: option.gpus or 0)
    contenders = [option for option in choices if not _only_seems_faster(option, choices)]
    fastest = max(choices, key=lambda option: (option.efficiency or 0.0) * (option.gpus or 0), default=None)
    best = best_of(contenders, needs)
    ask = able[(best or fastest or Option(gpus=None)).label or next(iter(able))]
    curve, forecast, every = ask.curve, forecasts[ask.curve.label], counts[ask.curve.label]
    advice = replace(recommend(curve, contenders, needs), left_out=left_out(best) if best else None)
    if target:
        advice = with_what_to_train(advice, contenders, counts, target, needs, curve.device)
    open_one = undecided(contenders, needs) or lacking(every, advice, needs)
    if isinstance(open_one, Option) and _hangs_on_training_runs(open_one, counts[open_one.label or ""]):
        open_one = None
    open_ask = able[open_one.label or ""] if isinstance(open_one, Option) else ask
    notes = [*curve.notes, *_of_predictions(curve, every, ask.what_if, ask.siblings, forecast.self_test)]
    notes += target_notes(curve, every, target, needs) if target else ()
    notes += _of_the_work(curve, every, needs, bool(target))
    if len(able) > 1:
        notes.append(BestBaseline())
    on_paper = best_of(choices, needs)
    if on_paper and on_paper is not best:
        notes.append(NotAhead(option=on_paper, device=curve.device))
    return Plan(
        **vars(forecast),
        device=curve.device,
        unit=curve.unit,
        variants=[one for one in forecasts.values() if one is not forecast],
        needs=needs,
        options=choices if len(choices) > 1 else [replace(option, efficiency=None) for option in choices],
        recommendation=with_caveats(advice, [one.curve for one in able.values()], contenders, needs),
        next_launch=next_launch(open_ask.curve, open_one, open_ask.what_if) if open_one else None,
        findings=curve.findings,
        notes=notes,
        convergence=target.convergence if target else None,
        stops_paying=where_it_stops(backed_by_runs(every, target.law), curve.device) if target else None,
    )


def _refusal(ask: Ask) -> str | None:
    what_if, sizes = ask.what_if, [one.batch_size or 0 for one in ask.siblings]
    if what_if.batch_size and sizes and not sizes[0] <= what_if.batch_size <= sizes[-1]:
        return f"--batch-size {what_if.batch_size} is outside the table's, {sizes[0]} to {sizes[-1]}."
    if what_if.compression not in (None, "none") and ask.curve.traffic and not ask.curve.gradient_buckets:
        return f"--compression is DDP's, and strategy={ask.curve.strategy} has none."
    changes = what_if.between_nodes or what_if.within_node or what_if.compression or (what_if.batch_size and not sizes)
    if changes and not step_model.can_model(ask.curve):
        return (
            "A what-if needs the phases of a step, which a table, a script that shards and a study without "
            "diagnose=true lack. One launch of python -m scaling.run gpus=1, with your script or model, gives them."
        )
    return None


def _forecast(ask: Ask, target: Target | None) -> Forecast:
    curve, what_if, siblings = ask.curve, ask.what_if, ask.siblings
    counts = [
        replace(predict(curve, gpus, what_if, siblings), global_batch_size=global_batch(curve, gpus, what_if))
        for gpus in (*(point.gpus for point in curve.points), *ask.counts)
    ]
    if target:
        check_batch(curve, counts[0])
        counts = [with_work(one, counts[0], target.law) for one in counts]
    return Forecast(
        label=curve.label,
        baseline_gpus=curve.baseline_gpus,
        known=counts[: len(curve.points)],
        predictions=counts[len(curve.points) :],
        serial_fraction=law.serial_fraction(curve.points),
        self_test=self_test(curve, what_if.gpus_per_node, siblings),
    )


def _rate_of_one(curve: Curve, baseline: Prediction) -> float:
    first = curve.points[0]
    return (baseline.samples_per_s or first.samples_per_s or 1 / (first.epoch_s or 1)) / first.gpus


def _hangs_on_training_runs(option: Option, counts: Sequence[Prediction]) -> bool:
    """Return whether the work to the target is less certain than the speedup, which no timing can mend."""
    count = next(count for count in counts if count.gpus == option.gpus)
    least_work, most_work = count.work_ratio_interval or (1.0, 1.0)
    slowest, fastest = count.speedup_interval or (1.0, 1.0)
    return most_work / least_work > fastest / slowest


def _only_seems_faster(option: Option, choices: Sequence[Option]) -> bool:
    """A variant is not taken to overtake another that was measured to be faster, on a prediction that allows either."""
    if option.basis in MEASURED:
        return False
    measured = {(one.label, one.gpus): one.efficiency or 0.0 for one in choices if one.basis in MEASURED}
    for rival in (one for one in choices if one.gpus == option.gpus and one.label != option.label):
        shared = max(
            (n or 0 for label, n in measured if label == rival.label and (option.label, n) in measured), default=0
        )
        was_faster = shared and measured[rival.label, shared] > measured[option.label, shared]
        if was_faster and (rival.efficiency or 0.0) >= (option.efficiency_interval or (0.0,))[0]:
            return True
    return False


def by_count(known: Sequence[Prediction], predictions: Sequence[Prediction]) -> list[Prediction]:
    return sorted({one.gpus: one for one in (*known, *predictions)}.values(), key=lambda one: one.gpus)


def _of_predictions(
    curve: Curve, counts: Sequence[Prediction], what_if: WhatIf, siblings: Sequence[Curve], test: SelfTest | None
) -> Iterator[Remark]:
    if not (predicted := [one for one in counts if one.basis in ("step model", "law")]):
        return
    largest, per_node = predicted[-1], what_if.gpus_per_node or curve.gpus_per_node
    if largest.gpus > FAR * curve.points[-1].gpus:
        yield FarBeyond(times=FAR)
    if per_node is None:
        series = series_of(curve, what_if, siblings)
        assumed = law.node_size_at_jump(series) if largest.basis == "law" else None
        one_node = not assumed and (largest.basis != "law" or series.may_fit_one_node(series.last.gpus))
        wider = not what_if.within_node and margins.may_reach_a_second_node(series, largest.gpus)
        yield NoNodeSize(assumed=assumed, one_node=one_node, allows_second_node=wider)
    if largest.basis == "law" and (largest.nodes or 1) > 1 and not curve.scaling:
        yield ScalingGuessed()
    if len(siblings) > 1:
        yield AllBatchSizesUsed(sizes=len(siblings))
    if not test:
        yield NoSelfTest()
    if len(curve.points) == 1:
        yield NoStragglersSeen()
    if what_if.batch_size and not siblings:
        yield BatchAssumed()
    if what_if.compression:
        yield CompressionAssumed()
    if largest.basis == "step model":
        yield from _of_the_link(curve, largest, what_if, per_node)


def _of_the_link(curve: Curve, largest: Prediction, what_if: WhatIf, per_node: int | None) -> Iterator[Remark]:
    if curve.exchanges and curve.exchanges > 1:
        yield SeveralExchanges(curve.exchanges)
    links = links_for(curve, largest.gpus, what_if)
    for link in links[:1]:
        if (link.nodes or 1) > 1 and link.per_node != per_node:
            yield OtherRanksPerNode(measured=link.per_node, planned=per_node)


def _of_the_work(curve: Curve, counts: Sequence[Prediction], needs: Needs, to_target: bool) -> Iterator[Remark]:
    if curve.scaling != "strong" and len(counts) > 1 and not to_target:
        yield BatchGrows(is_known=bool(curve.scaling))
    data = curve.data
    if needs.epochs and data.corpus_audio_s and data.audio_s:
        yield EpochIsCorpus(data)
