"""From a study's launches to its summary: which launches count, which curve each is in, and each curve's facts."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from scaling.analysis.convergence.build import of_study
from scaling.analysis.curves import shares
from scaling.analysis.curves.audio import audio_notes
from scaling.analysis.curves.imported import published_curve
from scaling.analysis.curves.jobs import watched_jobs
from scaling.analysis.curves.labels import differences, differing_fields, full_labels, short_labels
from scaling.analysis.curves.layout_notes import layout_notes
from scaling.analysis.curves.mfu import with_mfu
from scaling.analysis.curves.notes import DidNotFit, SeparateCurve, TokensCounted, TokensStated, UncountedOperator
from scaling.analysis.curves.points import CountLaunches, analyse_count, data_facts, measured_points, with_figures
from scaling.analysis.curves.speedup import superlinear
from scaling.analysis.curves.summary import Curve, Excluded, Point, Summary
from scaling.analysis.curves.variants import fastest
from scaling.analysis.findings.batches import identical_batches
from scaling.analysis.findings.causes import cause_findings
from scaling.analysis.findings.caveats import is_void
from scaling.analysis.findings.jobs import job_findings
from scaling.analysis.findings.notes import curve_notes
from scaling.analysis.findings.pooling import pooling_findings
from scaling.analysis.findings.symptoms import symptom_findings
from scaling.analysis.findings.windows import short_window
from scaling.analysis.remarks import Finding, Remark
from scaling.record.migrations import script_strategy
from scaling.record.missed_pauses import missed_pauses
from scaling.record.model_kinds import kind_of_work
from scaling.record.serial import digest
from scaling.record.spec import Spec
from scaling.record.store import Run, Study
from scaling.record.superseded import superseded
from scaling.record.watched.grouping import as_curves_runs
from scaling.record.work import Work, by_work, setting_of


def summarize_study(study: Study) -> Summary:
    """Return the study's summary, with one curve for each group of launches that did the same work."""
    counted, excluded = _counted_and_excluded(study)
    groups = by_work(as_curves_runs(counted))
    long_labels = full_labels([work for work, _ in groups])
    curves = [_curve(study, label, work, runs) for label, (work, runs) in zip(long_labels, groups, strict=True)]
    labels = short_labels(curves)
    curves = [dataclasses.replace(curve, label=label) for curve, label in zip(curves, labels, strict=True)]
    for curve in curves[1:]:
        curve.notes.append(_why_separate(curve, curves))
    published = _published_curves([run for _, runs in groups for run in runs])
    convergences = of_study(study)
    convergence = convergences[0] if convergences else None
    return Summary(curves, excluded, published, fastest(curves), convergence, watched_jobs(study))


def combine(summaries: Sequence[Summary]) -> Summary:
    """Return one summary with the curves of several studies and tables side by side.

    Their launches are never pooled. Each curve's label gets the name of its source, and a number if it repeats.
    """
    if len(summaries) == 1:
        return summaries[0]
    curves = []
    uses_of_label = Counter[str]()
    for summary in summaries:
        for curve in summary.curves:
            label = curve.label if curve.source.startswith(curve.label) else f"{curve.source}: {curve.label}"
            uses_of_label[label] += 1
            if uses_of_label[label] > 1:
                label = f"{label} ({uses_of_label[label]})"
            curves.append(dataclasses.replace(curve, label=label))
    published = {curve.label: curve for summary in summaries for curve in summary.published}
    excluded = [run for summary in summaries for run in summary.excluded]
    jobs = [job for summary in summaries for job in summary.jobs]
    return Summary(curves, excluded, list(published.values()), fastest(curves), jobs=jobs)


def with_measurements(point: Point, runs: Sequence[Run], stated: Mapping[str, float]) -> Point:
    """Return the point with the rates, times, memory and GPU readings of those launches, apart from any curve.

    `stated` has the work in one sample by unit, such as "tokens", where the user stated that.
    """
    return with_figures(point, analyse_count(runs), stated)


def _counted_and_excluded(study: Study) -> tuple[list[Run], list[Excluded]]:
    """Return the study's launches that go into its curves, and all the others with the reason for each.

    A launch is left out if it is unreadable, failed or never started, or if it is superseded: the study went on with a
    smaller batch, or its timed steps were too few for a pause that was found later.
    """
    counted = []
    excluded = [Excluded(name, "unreadable", reason) for name, reason in study.unreadable.items()]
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
    for launch in study.unstarted:
        name = f"{launch.spec.title} #{launch.spec.origin.repeat}"
        excluded.append(Excluded(name, launch.status, launch.reason))
    return counted, excluded


def _published_curves(runs: Sequence[Run]) -> list[Curve]:
    """Return the curves of other people's figures that the launches' configs name for comparison, each once."""
    by_digest = {}
    for run in runs:
        published = run.spec.origin.published
        if published:
            by_digest[digest(dataclasses.asdict(published))] = published
    return [published_curve(published) for published in by_digest.values()]


def _curve(study: Study, label: str, work: Work, runs: Sequence[Run]) -> Curve:
    """Return the curve, with its points, notes and findings, of launches that all did the same work."""
    by_count: dict[int, list[Run]] = defaultdict(list)
    stated: dict[str, float] = {}  # The work in one sample, by unit, as the user last stated it.
    for run in runs:
        by_count[run.spec.gpus].append(run)
        stated.update(run.spec.model.per_sample)
    counts = {gpus: analyse_count(launches) for gpus, launches in by_count.items()}
    points, mfu_notes = with_mfu(measured_points(counts, stated), runs)
    baseline = points[0]
    largest = points[-1]

    notes = [
        *curve_notes(runs, by_count, points),
        *_out_of_memory_notes(study, runs[0].spec, baseline.gpus),
        *mfu_notes,
    ]
    largest_run = by_count[largest.gpus][-1]
    if largest_run.result.first_stage.workload.script:
        tokens_key = "--tokens-per-sample" if runs[0].job else "model.tokens_per_sample"
        notes += layout_notes(points, largest_run, work["parameters"], tokens_key)
        notes += _counting_notes(largest_run, largest, stated, tokens_key)
        notes += audio_notes(work, points, stated)
    curve = _curve_without_findings(study, label, work, runs, points, notes)
    return dataclasses.replace(curve, findings=_findings(curve, counts))


def _curve_without_findings(
    study: Study, label: str, work: Work, runs: Sequence[Run], points: list[Point], notes: list[Remark]
) -> Curve:
    """Return a curve with those points and notes, and with the facts on what its launches trained and where."""
    spec = runs[0].spec
    newest_rank = runs[-1].result.ranks[0]
    baseline_runs = [run for run in runs if run.spec.gpus == points[0].gpus]
    # How the ranks communicate shows best at the largest count.
    largest_runs = [run for run in runs if run.spec.gpus == points[-1].gpus]
    script = largest_runs[-1].result.first_stage.workload.script
    diagnosis = shares.newest_diagnosis(largest_runs)
    seen_compression = diagnosis.compression if diagnosis else None
    parameters = work["parameters"]
    is_strong = bool(work["global_batch_size"])
    return Curve(
        label=label,
        full_label=label,
        named=next((run.spec.origin.label for run in runs if run.spec.origin.label), None),
        unit="tokens" if all(point.tokens_per_s for point in points) else "samples",
        strategy=script_strategy(script) if script else spec.training.strategy,
        splits_model="layout" in work or bool(script and script.layout.micro_batches),
        sample_shape=script.sample_shape if script else None,
        kind="measured",
        source=study.name,
        device=spec.device,
        device_name=work["device_name"],
        parameters=parameters,
        total_parameters=parameters + newest_rank.workload.frozen_parameters if parameters else parameters,
        baseline_gpus=points[0].gpus,
        data=data_facts(runs),
        synthetic=runs[0].result.ranks[0].workload.synthetic,
        work=work,
        points=points,
        findings=[],
        notes=notes,
        gpus_per_node=_gpus_per_node(runs),
        max_cpu_ranks=_max_cpu_ranks(largest_runs[-1]),
        scaling="strong" if is_strong else "weak",
        batch_size=None if is_strong else spec.training.batch_size,
        gradient_buckets=shares.gradient_buckets(baseline_runs),
        traffic=diagnosis.traffic if diagnosis else None,
        exchanges=diagnosis.exchanges if diagnosis else None,
        compression=seen_compression or spec.training.ddp.compression,
        versions=newest_rank.environment.versions,
        commands=list(dict.fromkeys(run.spec.origin.command for run in runs if run.spec.origin.command)),
    )


def _findings(curve: Curve, counts: Mapping[int, CountLaunches]) -> list[Finding]:
    """Return all findings on a measured curve, in the order in which they are shown."""
    by_count = {gpus: count.runs for gpus, count in counts.items()}
    pauses_by_count = {gpus: count.pauses for gpus, count in counts.items()}
    causes = cause_findings(curve, by_count)
    causes += job_findings(by_count, causes)
    return [
        *identical_batches(by_count),
        *causes,
        *pooling_findings(by_count),
        *short_window(curve.points, by_count, pauses_by_count),
        *superlinear(curve.points, curve.device),
        *symptom_findings(curve, by_count, causes),
    ]


def _out_of_memory_notes(study: Study, spec: Spec, baseline_gpus: int) -> Iterator[Remark]:
    """Yield a note if launches with that spec's settings ran out of memory on fewer ranks than the baseline has."""
    failed_specs = [run.spec for run in study.runs if run.result.out_of_memory]
    failed_counts = {failed.gpus for failed in failed_specs if setting_of(failed) == setting_of(spec)}
    below_baseline = sorted(gpus for gpus in failed_counts if gpus < baseline_gpus)
    if below_baseline:
        yield DidNotFit(below_baseline, baseline_gpus=baseline_gpus, device=spec.device)


def _counting_notes(run: Run, point: Point, stated: Mapping[str, float], tokens_key: str) -> Iterator[Remark]:
    """Yield a note on whether a script's tokens were stated or counted, and one if its FLOPs could not be counted.

    `stated` has the work in one sample by unit, such as "tokens", where the user gave it.
    """
    if point.tokens_per_s:
        yield TokensStated(stated["tokens"]) if "tokens" in stated else TokensCounted(tokens_key)
    scripts = [rank.workload.script for rank in run.result.ranks]
    uncounted = [script.uncounted for script in scripts if script and script.uncounted]
    if uncounted and not point.mfu:
        yield UncountedOperator(operator=uncounted[0])


def _gpus_per_node(runs: Sequence[Run]) -> int | None:
    """Return the number of ranks that fit on a node, as far as the launches show it."""
    # A node is filled before the next is started, so a launch on several nodes has a full first node.
    full_nodes = [run.spec.layout[0] for run in runs if run.spec.place.nodes > 1]
    if full_nodes:
        return max(full_nodes)
    # A job that took part of a node may have seen only that part, so the largest figure is the best.
    seen_sizes = [run.spec.place.gpus_per_node for run in runs if run.spec.place.gpus_per_node]
    largest_count = max(run.spec.gpus for run in runs)
    if seen_sizes:
        return max(*seen_sizes, largest_count)
    return largest_count if runs[0].spec.device == "cuda" else None


def _max_cpu_ranks(run: Run) -> int | None:
    """Return how many CPU ranks have a core for each thread where the launch ran, or its own count if that is more.

    Return None for a launch on GPUs.
    """
    if run.spec.device != "cpu":
        return None
    environment = run.result.ranks[0].environment
    return max(environment.cores // environment.threads, run.spec.gpus)


def _why_separate(curve: Curve, curves: Sequence[Curve]) -> Remark:
    """Return the note that says how the curve differs from the one among `curves` that is most like it."""
    others = [other for other in curves if other is not curve]
    nearest = min(others, key=lambda other: len(differing_fields(curve.work, other.work)))
    global_batch = curve.points[0].samples_per_step if _divides_one_batch(curve, nearest) else None
    return SeparateCurve(nearest.label, differences(curve.work, nearest.work), global_batch)


def _divides_one_batch(curve: Curve, other: Curve) -> bool:
    """Return whether two curves seem to be one script that divides a fixed global batch among its ranks.

    Such a script has another batch size on each rank at each count, and so makes a new curve for each.
    """
    kind = kind_of_work(curve.work)
    # Our own loop never divides a batch unasked, and the scaling of watched jobs is read from their batches.
    if not kind.has_own_loop or not kind.is_launched_by_us:
        return False
    if curve.splits_model or other.splits_model:  # Their ranks share their samples.
        return False
    # A curve is void if its rates cannot be trusted, as when all ranks train on the same batch. Those samples count
    # once, which would also look like a fixed global batch.
    if is_void(curve) or is_void(other):
        return False
    point = curve.points[0]
    other_point = other.points[0]
    return point.gpus != other_point.gpus and point.samples_per_step == other_point.samples_per_step
