"""The methods paragraph of an application."""

from collections.abc import Sequence

from scaling.analysis.curves.notes import SandboxGpus
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.remarks import having
from scaling.record.durations import HOUR_S
from scaling.record.model_kinds import kind_of_work
from scaling.record.spec import count_of
from scaling.record.strategies import traits_of
from scaling.report import tables

SOFTWARE_NAMES = {"torch": "PyTorch", "cuda": "CUDA", "rocm": "ROCm", "nccl": "NCCL", "scaling": "scaling"}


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
