"""From a study's runs to its curves."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from scaling.analysis.convergence.build import of_study
from scaling.analysis.curves import lost, shares
from scaling.analysis.curves.figures import launch_figures, samples_per_s, step_percentiles_s, work_per_sample
from scaling.analysis.curves.gpu import all_reasons, mean_of_known
from scaling.analysis.curves.imported import published_curve
from scaling.analysis.curves.intervals import rate_interval, typical
from scaling.analysis.curves.labels import differences, differing_fields, is_script, labels, short_labels
from scaling.analysis.curves.mfu import with_mfu
from scaling.analysis.curves.notes import DidNotFit, SeparateCurve, TokensCounted, TokensStated, UncountedOperator
from scaling.analysis.curves.replicas import repeats_samples
from scaling.analysis.curves.speedup import speedup_points, superlinear
from scaling.analysis.curves.summary import Curve, DataFacts, Excluded, Point, Summary
from scaling.analysis.curves.variants import fastest
from scaling.analysis.findings.batches import identical_batches
from scaling.analysis.findings.causes import cause_findings
from scaling.analysis.findings.caveats import is_void
from scaling.analysis.findings.notes import curve_notes
from scaling.analysis.findings.pooling import pooling_findings
from scaling.analysis.findings.symptoms import symptom_findings
from scaling.analysis.findings.windows import pausing, short_window
from scaling.analysis.remarks import Remark
from scaling.record.missed_pauses import missed_pauses
from scaling.record.serial import digest
from scaling.record.store import Run, Study
from scaling.record.superseded import superseded
from scaling.record.work import Work, by_work, setting_of


def summarize_study(study: Study) -> Summary:
    excluded = [Excluded(name, "unreadable", reason) for name, reason in study.unreadable.items()]
    counted = []
    smaller_sizes = superseded(study.runs)
    missed = missed_pauses(study.runs)
    for run in study.runs:
        if run.name in smaller_sizes:
            reason = f"batch_size=max stepped down from {run.spec.training.batch_size} to {smaller_sizes[run.name]}"
            excluded.append(Excluded(run.name, "superseded", reason))
        elif run.name in missed:
            excluded.append(Excluded(run.name, "superseded", f"its window was too short for {missed[run.name]}"))
        elif run.result.status != "ok":
            excluded.append(Excluded(run.name, run.result.status, run.result.reason))
        else:
            counted.append(run)
    groups = by_work(counted)
    for launch in study.unstarted:
        name = f"{launch.spec.title} #{launch.spec.origin.repeat}"
        excluded.append(Excluded(name, launch.status, launch.reason))

    works = [work for work, _ in groups]
    curves = [_curve(study, label, *group) for label, group in zip(labels(works), groups, strict=True)]
    curves = [dataclasses.replace(one, label=name) for one, name in zip(curves, short_labels(curves), strict=True)]
    for curve in curves[1:]:
        curve.notes.append(_why_separate(curve, curves))
    published = {
        digest(dataclasses.asdict(p)): p for _, runs in groups for run in runs if (p := run.spec.origin.published)
    }
    others, learned = [published_curve(curve) for curve in published.values()], of_study(study)
    return Summary(curves, excluded, others, fastest(curves), learned[0] if learned else None)


def combine(summaries: Sequence[Summary]) -> Summary:
    """Several studies and tables side by side. Their launches are never pooled."""
    if len(summaries) == 1:
        return summaries[0]
    curves, seen = [], Counter[str]()
    for curve in (curve for summary in summaries for curve in summary.curves):
        label = curve.label if curve.source.startswith(curve.label) else f"{curve.source}: {curve.label}"
        seen[label] += 1
        curves.append(dataclasses.replace(curve, label=label if seen[label] == 1 else f"{label} ({seen[label]})"))
    published = {curve.label: curve for summary in summaries for curve in summary.published}
    excluded = [run for summary in summaries for run in summary.excluded]
    return Summary(curves, excluded, list(published.values()), fastest(curves))


def _curve(study: Study, label: str, work: Work, runs: list[Run]) -> Curve:
    by_count: dict[int, list[Run]] = defaultdict(list)
    for run in runs:
        by_count[run.spec.gpus].append(run)
    rates = {gpus: [samples_per_s(run.result) for run in launches] for gpus, launches in by_count.items()}
    stated = {unit: amount for run in runs for unit, amount in run.spec.model.per_sample.items()}
    points = [with_measurements(point, by_count[point.gpus], stated) for point in speedup_points(rates)]
    points, peak_notes = with_mfu(points, runs)
    points = _with_shares(points, by_count)
    spec, notes = runs[0].spec, list(curve_notes(runs, by_count, points))
    failed = [run for run in study.runs if run.result.out_of_memory]
    alike = [run.spec.gpus for run in failed if setting_of(run.spec) == setting_of(spec)]
    if too_few := sorted({gpus for gpus in alike if gpus < points[0].gpus}):
        notes.append(DidNotFit(too_few, baseline_gpus=points[0].gpus, device=spec.device))
    notes += peak_notes
    script = by_count[points[-1].gpus][-1].result.ranks[0].workload.script
    if script and points[-1].tokens_per_s:
        notes.append(TokensStated(stated["tokens"]) if "tokens" in stated else TokensCounted())
    if script and script.uncounted and not points[-1].mfu:
        notes.append(UncountedOperator(operator=script.uncounted))
    seen = next((one for run in reversed(by_count[points[-1].gpus]) if (one := run.result.ranks[0].diagnosis)), None)
    frozen = runs[-1].result.ranks[0].workload.frozen_parameters
    strong = spec.training.global_batch_size
    curve = Curve(
        label=label,
        full_label=label,
        named=next((run.spec.origin.label for run in runs if run.spec.origin.label), None),
        unit="tokens" if all(point.tokens_per_s for point in points) else "samples",
        strategy=(script.strategy or ("ddp" if script.uses_ddp else None)) if script else spec.training.strategy,
        sample_shape=script.sample_shape if script else None,
        kind="measured",
        source=study.name,
        device=spec.device,
        device_name=work["device_name"],
        parameters=work["parameters"],
        total_parameters=work["parameters"] and work["parameters"] + frozen,
        baseline_gpus=points[0].gpus,
        data=_data_facts(runs),
        synthetic=runs[0].result.ranks[0].workload.synthetic,
        work=work,
        points=points,
        findings=[],
        notes=notes,
        gpus_per_node=_gpus_per_node(runs),
        scaling="strong" if strong else "weak",
        batch_size=None if strong else spec.training.batch_size,
        gradient_buckets=shares.gradient_buckets(by_count[points[0].gpus]),
        traffic=seen.traffic if seen else None,
        exchanges=seen.exchanges if seen else None,
        compression=(seen and seen.compression) or spec.training.ddp.compression,
        versions=runs[-1].result.ranks[0].environment.versions,
        commands=list(dict.fromkeys(run.spec.origin.command for run in runs if run.spec.origin.command)),
    )
    causes = cause_findings(curve, by_count)
    findings = [
        *identical_batches(by_count),
        *causes,
        *pooling_findings(by_count),
        *short_window(points, by_count),
        *superlinear(points, spec.device),
        *symptom_findings(curve, by_count, causes),
    ]
    return dataclasses.replace(curve, findings=findings)


def _with_shares(points: Sequence[Point], by_count: Mapping[int, Sequence[Run]]) -> list[Point]:
    """Return the points with the parts of their steps, and their shares of the lost efficiency."""
    costs = {gpus: list(map(lost.cost_of, runs)) for gpus, runs in by_count.items()}
    baseline = costs[points[0].gpus]
    has_repeats = any(repeats_samples(run.result) for runs in by_count.values() for run in runs)
    result = []
    for point in points:
        launches = costs[point.gpus]
        if has_repeats:  # That loss is in no part of the step.
            result.append(_with_parts(point, lost.parts_of(launches, launches)))
            continue
        point = _with_parts(point, lost.parts_of(launches, baseline))
        intervals = lost.share_intervals(launches, baseline)
        result.append(dataclasses.replace(point, lost=lost.shares_of(launches, baseline), lost_ci=intervals))
    return result


def _with_parts(point: Point, fractions: Mapping[str, float] | None) -> Point:
    if not (fractions and point.step_s):
        return point
    return dataclasses.replace(point, parts_s={part: point.step_s * fraction for part, fraction in fractions.items()})


def _data_facts(runs: Sequence[Run]) -> DataFacts:
    """Return the size of the data. The latest launch knows best how large the corpus is."""
    data = runs[-1].spec.training.data
    if data is None:
        return DataFacts()
    corpus = (data.utterances, data.audio_s) if data.synthetic else (data.corpus_clips, data.corpus_audio_s)
    return DataFacts(data.utterances, data.audio_s, *corpus, data.min_duration_s, data.max_duration_s)


def _gpus_per_node(runs: Sequence[Run]) -> int | None:
    """A node is filled before the next is started. A job that took part of one may have seen only that part."""
    if spread := [run.spec.layout[0] for run in runs if run.spec.place.nodes > 1]:
        return max(spread)
    rooms = [run.spec.place.gpus_per_node for run in runs if run.spec.place.gpus_per_node]
    most = max(run.spec.gpus for run in runs)
    return max(*rooms, most) if rooms else most if runs[0].spec.device == "cuda" else None


def with_measurements(point: Point, runs: list[Run], stated: Mapping[str, float]) -> Point:
    """`stated` is the work in a sample, as the user last gave it."""
    launches = [launch_figures(run.result) for run in runs]
    rates = [launch.samples_per_s for launch in launches]
    rate, step_s = typical(rates), typical([launch.step_s for launch in launches])
    work_per_s = {unit: rate * amount for unit, amount in work_per_sample(runs, stated).items()}
    samples_per_epoch = runs[-1].result.ranks[0].workload.samples_per_epoch
    epoch_s = samples_per_epoch / rate if samples_per_epoch else None
    data = _data_facts(runs)
    if data.corpus_audio_s and not data.is_whole_corpus and "audio_s" in work_per_s:
        epoch_s = data.corpus_audio_s / work_per_s["audio_s"]
    pauses = pausing(runs)
    if epoch_timed := bool(runs[0].spec.timing.stopping.epochs):
        epoch_s = typical([_seconds_per_pass(run) for run in runs])
    gpus, parts = [gpu for launch in launches for gpu in launch.gpus], shares.breakdowns(runs)
    return dataclasses.replace(
        point,
        nodes=max(run.spec.place.nodes for run in runs),
        samples_per_s=rate,
        samples_per_s_ci=rate_interval(rates),
        step_s=step_s,
        startup_s=mean_of_known([_startup_s(run) for run in runs]),
        pause_s=pauses.pause_s if pauses and pauses.period else None,
        phases_s=shares.mean_of_each([one.phases_s for _, one in parts]),
        waits_s=shares.mean_of_each([one.waits_s for _, one in parts]),
        all_reduce=shares.all_reduce(runs),
        ranks=shares.rank_figures(runs, parts),
        epoch_s=epoch_s,
        epoch_timed=epoch_timed,
        samples_per_step=mean_of_known([launch.samples_per_step for launch in launches]),
        audio_s_per_s=work_per_s.get("audio_s"),
        tokens_per_s=work_per_s.get("tokens"),
        tokens_per_s_per_gpu=work_per_s["tokens"] / point.gpus if "tokens" in work_per_s else None,
        device_memory_bytes=min(
            filter(None, (r.environment.memory_bytes for r in runs[-1].result.ranks)), default=None
        ),
        work_per_s=work_per_s,
        padding_share=mean_of_known([launch.padding_share for launch in launches]),
        step_percentiles_s=step_percentiles_s([time_s for launch in launches for time_s in launch.step_times_s]),
        loss=mean_of_known([launch.losses[-1] for launch in launches if launch.losses]),
        peak_memory_bytes=max((size for launch in launches for size in launch.peak_memory_bytes if size), default=None),
        state_bytes=max((rank.workload.state_bytes or 0 for rank in runs[-1].result.ranks), default=0) or None,
        passes_over_data=mean_of_known([launch.passes_over_data for launch in launches]),
        joules_per_sample=mean_of_known([launch.joules_per_sample for launch in launches]),
        gpu_utilization=mean_of_known([gpu.utilization for gpu in gpus]),
        gpu_power_w=mean_of_known([gpu.power_w for gpu in gpus]),
        throttle_reasons=all_reasons([gpu.throttle_reasons for gpu in gpus]),
        warmup_steps=[run.spec.timing.warmup for run in runs],
        timed_steps=[run.spec.timing.steps for run in runs],
        runs=[run.name for run in runs],
    )


def _startup_s(run: Run) -> float | None:
    return max((rank.startup_s for rank in run.result.ranks if rank.startup_s), default=None)


def _seconds_per_pass(run: Run) -> float:
    return max(rank.window.window_s for rank in run.result.ranks) / (run.spec.timing.stopping.epochs or 1)


def _why_separate(curve: Curve, curves: Sequence[Curve]) -> Remark:
    """Return the note that says how the curve differs from the one among `curves` that is most like it."""
    others = [other for other in curves if other is not curve]
    nearest = min(others, key=lambda other: len(differing_fields(curve.work, other.work)))
    first = curve.points[0]
    other = nearest.points[0]
    divides = is_script(curve.work) and first.gpus != other.gpus and first.samples_per_step == other.samples_per_step
    if is_void(curve) or is_void(nearest):  # Equal batches on every rank look like one divided batch.
        divides = False
    global_batch = first.samples_per_step if divides else None
    return SeparateCurve(nearest.label, differences(curve.work, nearest.work), global_batch)
