"""A study in sentences: the verdict, and the methods paragraph for an application."""

from collections.abc import Sequence

from scaling.analysis.curves.labels import is_script
from scaling.analysis.curves.notes import SandboxGpus
from scaling.analysis.curves.speedup import Superlinear
from scaling.analysis.curves.summary import Curve, Summary
from scaling.analysis.curves.variants import variants
from scaling.analysis.findings.causes import WORTH_NAMING
from scaling.analysis.findings.caveats import VOIDING, caveats_of, is_void
from scaling.analysis.findings.pooling import Overlapped
from scaling.analysis.findings.stability import Noisy
from scaling.analysis.findings.windows import ShortWindow
from scaling.analysis.forecast.recommend import USUAL_FLOOR
from scaling.analysis.remarks import Finding, having
from scaling.record.spec import count_of
from scaling.report import tables

PARTS = {
    "input": "waiting for input",
    "compute": "slower computing on every rank",
    "straggler": "waiting for the slowest rank",
    "communication": "communication",
}
STRATEGIES = {
    "ddp": "PyTorch DistributedDataParallel",
    "zero1": "PyTorch DistributedDataParallel with ZeroRedundancyOptimizer",
    "fsdp": "PyTorch FSDP",
    "hsdp": "PyTorch FSDP, sharded within each node and replicated across nodes",
    "deepspeed": "DeepSpeed",
}
WARNINGS: dict[type[Finding], str] = {
    Superlinear: "It scales better than is possible, so check the baseline before you rely on it.",
    Overlapped: "Another launch may have taken its cores, so measure it again before you rely on it.",
    ShortWindow: "Its windows were too short to weigh the pauses in training.",
    Noisy: "The launches were too noisy to plan by.",
}


def verdict(summary: Summary) -> str:
    if not summary.curves:
        return "No launch has finished, so there is nothing to judge yet."
    void = next(filter(is_void, summary.curves), None)
    if void:
        caveat = having(caveats_of(void), *VOIDING)[0]
        return f"There is no verdict on “{void.label}” until this is settled: {caveat.text().rstrip('.')}."
    if len(summary.curves) == 1:
        return _of_one(summary.curves[0])
    if summary.fastest and len(variants(summary.curves)) == 1:
        last = summary.fastest[-1]
        best = next(curve for curve in summary.curves if curve.label == last.label)
        return " ".join([tables.fastest_sentence(last), *([_speedup(best)] if len(best.points) > 1 else [])])
    scaled = [curve for curve in summary.curves if len(curve.points) > 1]
    if not scaled:
        return f"Each of the {len(summary.curves)} curves has one count, so there is no speedup yet."
    # At one count, since efficiency falls with it.
    shared = set.intersection(*({point.gpus for point in curve.points[1:]} for curve in scaled))
    if len(scaled) == 1 or not shared or len({(curve.device, curve.baseline_gpus) for curve in scaled}) > 1:
        longest = max(scaled, key=lambda curve: curve.points[-1].gpus)
        return f"Of {len(summary.curves)} curves, this one goes furthest. {_speedup(longest)}"
    at = [(point, curve) for curve in scaled for point in curve.points if point.gpus == max(shared)]
    (low, worst), *_, (high, best) = sorted(at, key=lambda pair: pair[0].efficiency)
    return (
        f"On {count_of(high.gpus, best.device)}, efficiency runs from {low.efficiency:.0%} for “{worst.label}” to "
        f"{high.efficiency:.0%} for “{best.label}”. A slower step scales more easily, so compare their rates too."
    )


def _of_one(curve: Curve) -> str:
    last = curve.points[-1]
    if len(curve.points) == 1:
        shown = tables.shown_rate(curve, last)
        rate = f"trains {tables.figure(shown)} {curve.unit} a second" if shown else "was timed"
        return f"“{curve.label}” {rate} on {count_of(last.gpus, curve.device)}. A speedup needs a second count."
    for finding in curve.findings:
        if type(finding) in WARNINGS:
            return f"{_speedup(curve)} {WARNINGS[type(finding)]}"
    efficient = max(point.gpus for point in curve.points if point.efficiency >= USUAL_FLOOR)
    if efficient == last.gpus:
        return (
            f"{_speedup(curve)} That is above the usual floor of {USUAL_FLOOR:.0%}, and no larger count was measured."
        )
    second = f"The largest count above {USUAL_FLOOR:.0%} is {efficient}"
    part = max(last.lost, key=lambda part: last.lost[part] or 0.0)
    if part in PARTS and last.is_clear(part) and (share := last.lost[part] or 0.0) >= WORTH_NAMING:
        second += f"; the largest loss at {last.gpus} is {PARTS[part]}, with {100 * share:.0f} points"
    return f"{_speedup(curve)} {second}."


def _speedup(curve: Curve) -> str:
    last = curve.points[-1]
    interval = f" (95% interval {tables.span(last.speedup_ci)})" if last.speedup_ci else ""
    return (
        f"“{curve.label}” runs {last.speedup:.2f} times as fast{interval} on {count_of(last.gpus, curve.device)} as on "
        f"{curve.baseline_gpus}, an efficiency of {last.efficiency:.0%}."
    )


def methods(curve: Curve) -> str:
    if curve.kind != "measured":
        return (
            f"The figures of “{curve.label}” were read from {curve.source}, and not measured with this tool. "
            f"Speedup is relative to {count_of(curve.baseline_gpus, curve.device)}."
        )
    work, points = curve.work, curve.points
    counts = _listed([str(point.gpus) for point in points])
    nodes = max(point.nodes or 1 for point in points)
    data = "synthetic data" if curve.synthetic else "its own data"
    if curve.data.utterances and curve.data.audio_s:
        data = f"{curve.data.utterances:,} {work['data']} clips ({curve.data.audio_s / 3600:,.2f} hours)"
    if work["global_batch_size"]:
        batch = f"strong scaling, with a global batch of {work['global_batch_size']}"
    else:
        passes = f" and {work['accumulation']} batches to a step" if work["accumulation"] > 1 else ""
        batch = f"weak scaling, with {work['batch_size']} samples per rank{passes}"
    software = ", ".join(f"{name} {curve.versions[key]}" for key, name in NAMES.items() if curve.versions.get(key))
    compression = "" if curve.compression in (None, "none") else f", gradients compressed with {curve.compression}"
    warmup, steps = ([n for point in points for n in getattr(point, name)] for name in ("warmup_steps", "timed_steps"))
    launches = [point.launches for point in points]
    ranks = tables.ranks_name(curve.device).removesuffix("s" if points[-1].gpus == 1 else "")
    size = f" ({tables.parameters(curve)})" if curve.parameters else ""
    backend = "gloo" if curve.device == "cpu" else "NCCL"
    how = f"under {STRATEGIES[curve.strategy]} over {backend}" if curve.strategy else "with its own collectives"
    if is_script(work):
        how = "as an unchanged script" + ("" if points[-1].gpus == 1 and not curve.strategy else f", {how}")
    if curve.unit == "tokens":
        batch += f", of {(points[-1].tokens_per_s or 0) / (points[-1].samples_per_s or 1):,.0f} tokens each"
    sentences = [
        f"We trained the model “{work['model']}”{size} on {data}, on {counts} {ranks} "
        f"({curve.device_name}) in {'one node' if nodes == 1 else f'up to {nodes} nodes'}.",
        f"Every count ran {how} ({software}), in {work['precision']}, with {work['optimizer']}{compression}: {batch}.",
        f"Each count was launched {'once' if max(launches) == 1 else f'{_range(launches)} times'}, with "
        f"{_range(warmup)} warm-up steps and {_range(steps)} timed steps, which include data loading.",
        f"Throughput is the {curve.unit} of all ranks over the slowest rank's time.",
    ]
    if having(curve.notes, SandboxGpus):
        sentences.insert(0, "These figures are from sandbox GPUs, which compute nothing, and are not a measurement.")
    if len(points) > 1:
        sentences.append(
            f"Speedup is the geometric mean of a count's throughputs over that on "
            f"{count_of(curve.baseline_gpus, curve.device)}, and efficiency is the speedup over the ideal one."
        )
    if any(point.speedup_ci for point in points[1:]):
        sentences.append("The 95% intervals are Welch's, on the logarithms of the launches' throughputs.")
    return " ".join(sentences)


NAMES = {"torch": "PyTorch", "cuda": "CUDA", "nccl": "NCCL", "scaling": "scaling"}


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _range(numbers: Sequence[int]) -> str:
    return f"{min(numbers):,}" if min(numbers) == max(numbers) else f"{min(numbers):,} to {max(numbers):,}"
