"""A study in sentences: the verdict, and the methods paragraph for an application."""

from collections.abc import Sequence

from scaling.analysis.curves.notes import SandboxGpus
from scaling.analysis.curves.speedup import Superlinear
from scaling.analysis.curves.summary import Curve, Point, Summary
from scaling.analysis.curves.variants import variants
from scaling.analysis.findings.causes import WORTH_NAMING
from scaling.analysis.findings.caveats import VOIDING, caveats_of, is_void
from scaling.analysis.findings.pooling import Overlapped
from scaling.analysis.findings.stability import Noisy
from scaling.analysis.findings.windows import ShortWindow
from scaling.analysis.forecast.costs import DEFAULT_MIN_EFFICIENCY
from scaling.analysis.remarks import Finding, having
from scaling.record.durations import HOUR_S
from scaling.record.model_kinds import kind_of_work
from scaling.record.spec import count_of
from scaling.record.strategies import traits_of
from scaling.report import tables

PARTS = {
    "input": "waiting for input",
    "compute": "slower computing on every rank",
    "straggler": "waiting for the slowest rank",
    "communication": "communication",
    "pipeline": "waiting between the pipeline's stages",
}
SOFTWARE_NAMES = {"torch": "PyTorch", "cuda": "CUDA", "rocm": "ROCm", "nccl": "NCCL", "scaling": "scaling"}
WARNINGS: dict[type[Finding], str] = {
    Superlinear: "It scales better than is possible, so check the baseline before you rely on it.",
    Overlapped: "Another launch may have taken its cores, so measure it again before you rely on it.",
    ShortWindow: "Its windows were too short to weigh the pauses in training.",
    Noisy: "The launches were too noisy to plan by.",
}


def verdict(summary: Summary) -> str:
    """Return the sentence or two that head a report: how the study scales, or why that cannot be said yet."""
    if not summary.curves:
        return "No launch has finished, so there is nothing to judge yet."
    for curve in summary.curves:
        if is_void(curve):  # A caveat makes its figures meaningless.
            caveat = having(caveats_of(curve), *VOIDING)[0]
            return f"There is no verdict on “{curve.label}” until this is settled: {caveat.text().rstrip('.')}."
    if len(summary.curves) == 1:
        return _verdict_on_curve(summary.curves[0])
    # `variants` groups the curves that train the same thing on the same hardware.
    are_variants_of_one_job = len(variants(summary.curves)) == 1
    if summary.fastest and are_variants_of_one_job:
        return _verdict_on_variants(summary)
    return _verdict_on_unlike_curves(summary.curves)


def _verdict_on_curve(curve: Curve) -> str:
    """Return a curve's speedup at its largest count, and then a warning about it or the largest count worth using."""
    last = curve.points[-1]
    if len(curve.points) == 1:
        rate = tables.shown_rate(curve, last)
        result = f"trains {tables.figure(rate)} {curve.unit} a second" if rate else "was timed"
        return f"“{curve.label}” {result} on {count_of(last.gpus, curve.device)}. A speedup needs a second count."
    speedup = _speedup_sentence(curve)
    for finding in curve.findings:
        if type(finding) in WARNINGS:
            return f"{speedup} {WARNINGS[type(finding)]}"
    largest_efficient = max(point.gpus for point in curve.points if point.efficiency >= DEFAULT_MIN_EFFICIENCY)
    floor = f"{DEFAULT_MIN_EFFICIENCY:.0%}"
    if largest_efficient == last.gpus:
        return f"{speedup} That is above the usual floor of {floor}, and no larger count was measured."
    return f"{speedup} The largest count above {floor} is {largest_efficient}{_largest_loss_clause(last)}."


def _largest_loss_clause(point: Point) -> str:
    """Return a clause that names the largest cause of a point's lost efficiency, such as communication.

    Return "" if that loss has no named cause, cannot be told from zero, or is too small to mention.
    """
    shares = {part: share or 0.0 for part, share in point.lost.items()}
    largest = max(shares, key=lambda part: shares[part])
    has_name = largest in PARTS  # The remainder, "other", has none.
    if has_name and point.is_clear(largest) and shares[largest] >= WORTH_NAMING:
        return f"; the largest loss at {point.gpus} is {PARTS[largest]}, with {100 * shares[largest]:.0f} points"
    return ""


def _verdict_on_variants(summary: Summary) -> str:
    """Return the sentences that name the fastest of several variants of one job, and give that variant's speedup."""
    fastest = summary.fastest[-1]  # at the largest count of GPUs that several variants were measured on
    curve = next(curve for curve in summary.curves if curve.label == fastest.label)
    if len(curve.points) == 1:
        return tables.fastest_sentence(fastest)
    return f"{tables.fastest_sentence(fastest)} {_speedup_sentence(curve)}"


def _verdict_on_unlike_curves(curves: Sequence[Curve]) -> str:
    """Return a sentence with the curves' lowest and highest efficiency at the largest count that all have.

    Efficiency falls with the count of GPUs, so the curves must share a count and a baseline. If they do not, give the
    speedup of the curve that reaches the most GPUs.
    """
    with_speedup = [curve for curve in curves if len(curve.points) > 1]
    if not with_speedup:
        return f"Each of the {len(curves)} curves has one count, so there is no speedup yet."
    counts_by_curve = [{point.gpus for point in curve.points[1:]} for curve in with_speedup]
    shared_counts = set.intersection(*counts_by_curve)
    baselines = {(curve.device, curve.baseline_gpus) for curve in with_speedup}
    are_comparable = len(with_speedup) > 1 and shared_counts and len(baselines) == 1
    if not are_comparable:
        longest = max(with_speedup, key=lambda curve: curve.points[-1].gpus)
        return f"Of {len(curves)} curves, this one goes furthest. {_speedup_sentence(longest)}"
    gpus = max(shared_counts)

    def efficiency(curve: Curve) -> float:
        return next(point.efficiency for point in curve.points if point.gpus == gpus)

    worst, *_, best = sorted(with_speedup, key=efficiency)
    return (
        f"On {count_of(gpus, best.device)}, efficiency runs from {efficiency(worst):.0%} for “{worst.label}” to "
        f"{efficiency(best):.0%} for “{best.label}”. A slower step scales more easily, so compare their rates too."
    )


def _speedup_sentence(curve: Curve) -> str:
    """Return a sentence with a curve's speedup and efficiency at its largest count."""
    last = curve.points[-1]
    interval = f" (95% interval {tables.span(last.speedup_ci)})" if last.speedup_ci else ""
    return (
        f"“{curve.label}” runs {last.speedup:.2f} times as fast{interval} on {count_of(last.gpus, curve.device)} as on "
        f"{curve.baseline_gpus}, an efficiency of {last.efficiency:.0%}."
    )


def methods(curve: Curve) -> str:
    """Return the paragraph that tells a reviewer how a curve was measured, or where its figures were read from."""
    sentences = []
    if curve.kind != "measured":
        sentences.append(
            f"The figures of “{curve.label}” were read from {curve.source}, and not measured with this tool."
        )
    if having(curve.notes, SandboxGpus):
        sentences.append("These figures are from sandbox GPUs, which compute nothing, and are not a measurement.")
    return " ".join([*sentences, procedure(curve)])


def procedure(curve: Curve) -> str:
    """Return the sentences on what was trained, how it was timed, and how the speedups follow from that."""
    baseline = count_of(curve.baseline_gpus, curve.device)
    if curve.kind != "measured":
        return f"Speedup is relative to {baseline}."
    sentences = [
        _model_sentence(curve),
        _settings_sentence(curve),
        _launches_sentence(curve.points),
        f"Throughput is the {curve.unit} of all ranks over the slowest rank's time.",
    ]
    if len(curve.points) > 1:
        sentences.append(
            f"Speedup is the geometric mean of a count's throughputs over that on {baseline}, "
            "and efficiency is the speedup over the ideal one."
        )
    if any(point.speedup_ci for point in curve.points[1:]):
        sentences.append(
            "The intervals of measured speedups are Welch's at 95%, on the logarithms of the launches' throughputs."
        )
    return " ".join(sentences)


def _model_sentence(curve: Curve) -> str:
    """Return a sentence that says which model was trained, on what data and on what hardware."""
    size = f" ({tables.parameters(curve)})" if curve.parameters else ""
    data = "synthetic data" if curve.synthetic else "its own data"
    if curve.data.utterances and curve.data.audio_s:
        data = f"{curve.data.utterances:,} {curve.work['data']} clips ({curve.data.audio_s / HOUR_S:,.2f} hours)"
    counts = listed([str(point.gpus) for point in curve.points])
    ranks = tables.ranks_name(curve.device)
    if curve.points[-1].gpus == 1:
        ranks = ranks.removesuffix("s")
    max_nodes = max(point.nodes or 1 for point in curve.points)
    nodes = "one node" if max_nodes == 1 else f"up to {max_nodes} nodes"
    return (
        f"We trained the model “{curve.work['model']}”{size} on {data}, on {counts} {ranks} "
        f"({curve.device_name}) in {nodes}."
    )


def _settings_sentence(curve: Curve) -> str:
    """Return a sentence with a curve's strategy, software, precision, optimizer and batch size."""
    versions = [f"{name} {curve.versions[key]}" for key, name in SOFTWARE_NAMES.items() if curve.versions.get(key)]
    compression = "" if curve.compression in (None, "none") else f", gradients compressed with {curve.compression}"
    return (
        f"Every count ran {_strategy_words(curve)} ({', '.join(versions)}), in {curve.work['precision']}, "
        f"with {curve.work['optimizer']}{compression}: {_batch_words(curve)}."
    )


def _strategy_words(curve: Curve) -> str:
    """Return the words for how a curve's ranks worked together, such as "under PyTorch FSDP over NCCL"."""
    backend = "gloo" if curve.device == "cpu" else "NCCL"
    words = "with its own collectives"  # for code that uses no known strategy, such as DDP or FSDP
    if curve.strategy:
        words = f"under {traits_of(curve.strategy).words} over {backend}"
    is_users_script = kind_of_work(curve.work).has_own_loop
    if not is_users_script:
        return words
    never_communicated = curve.points[-1].gpus == 1 and not curve.strategy
    if never_communicated:
        return "as an unchanged script"
    return f"as an unchanged script, {words}"


def _batch_words(curve: Curve) -> str:
    """Return the words for a curve's kind of scaling and its batch size, with a language model's tokens per sample."""
    work = curve.work
    if work["global_batch_size"]:
        words = f"strong scaling, with a global batch of {work['global_batch_size']}"
    else:
        words = f"weak scaling, with {work['batch_size']} samples per {'replica' if 'layout' in work else 'rank'}"
        if work["accumulation"] > 1:
            words += f" and {work['accumulation']} batches to a step"
    if curve.unit == "tokens":
        last = curve.points[-1]
        tokens_per_sample = (last.tokens_per_s or 0) / (last.samples_per_s or 1)
        words += f", of {tokens_per_sample:,.0f} tokens each"
    return words


def _launches_sentence(points: Sequence[Point]) -> str:
    """Return a sentence that says how often each count was launched, and for how many steps."""
    launches = [point.launches for point in points]
    how_often = "once" if max(launches) == 1 else f"{_range(launches)} times"
    warmup_steps = [steps for point in points for steps in point.warmup_steps]
    timed_steps = [steps for point in points for steps in point.timed_steps]
    return (
        f"Each count was launched {how_often}, with {_range(warmup_steps)} warm-up steps and "
        f"{_range(timed_steps)} timed steps, which include data loading."
    )


def listed(items: Sequence[str], before_last: str = " and ") -> str:
    """Return the items as a list in a sentence, such as "1, 2 and 4"."""
    if len(items) == 1:
        return items[0]
    return f"{', '.join(items[:-1])}{before_last}{items[-1]}"


def _range(numbers: Sequence[int]) -> str:
    """Return the range of the numbers as text, such as "20 to 35", or the one number if all are equal."""
    if min(numbers) == max(numbers):
        return f"{min(numbers):,}"
    return f"{min(numbers):,} to {max(numbers):,}"
