"""Overrides to try. One is offered only if the config would take it at every count, and it could gain something."""

from collections.abc import Mapping, Sequence
from typing import Any

from scaling.analysis.curves.breakdown import Breakdown
from scaling.analysis.curves.shares import ring_factor
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.losses import lost_seconds
from scaling.analysis.remarks import Remedy
from scaling.errors import UsageError
from scaling.record.frameworks import ONLY_BY_FLAG
from scaling.record.keys import as_typed_value
from scaling.record.quoting import hydra_string, without_interpolations
from scaling.record.result import RankResult
from scaling.record.rules import overridden, values_of
from scaling.record.script import PLACEHOLDERS
from scaling.record.script_flags import as_words, describes_script, flags_for, settings_with_flags, with_flags
from scaling.record.spec import Spec
from scaling.record.store import Run
from scaling.record.strategies import DEFAULT_STRATEGY

ByCount = Mapping[int, Sequence[Run]]  # The launches of a curve, by their number of ranks.
Overrides = Mapping[str, Any]  # Values of the config, by their dotted keys.

TRACE = {"profile": True}
EXCLUSIVE = {"cluster.exclusive": True}
MIN_GAIN = 1.02  # A remedy that could multiply the rate by less is not offered.
SLOWEST_LINK_BYTES_PER_S = 12.5e6  # Assumed where no link was measured.
ACCUMULATION_FACTOR = 4  # The factor by which we advise to raise the number of batches in a step.
MAX_SAVED_SHARE = 0.99  # The most of a step that a remedy is taken to save. It keeps a gain finite.
MAX_REPEATS = 1000
FP32_BYTES = 4


def remedies(by_count: ByCount, *candidates: Overrides, gain: float | None = None) -> list[Remedy]:
    """Return a remedy, which is a change of config to suggest, for each of the candidates that would be of use.

    A candidate is a set of config overrides. It must be valid at every GPU count of the curve, and change some launch.
    Where a script has a flag of its own for the setting, the remedy is that flag.

    `gain` is the most that such overrides can multiply the rate by, or None if they only serve to measure. Nothing is
    returned if it is too small to be worth trying.
    """
    if gain is not None and gain < MIN_GAIN:
        return []
    specs = _spec_of_each_count(by_count)
    run = by_count[max(by_count)][-1]  # A script may have a DDP wrapper only on several ranks.
    offered = []
    for overrides in candidates:
        if all(flags_for(run, key, value) for key, value in overrides.items()):
            offered += _as_flags(run, overrides, gain)
        elif _is_of_use(specs, overrides):
            offered.append(Remedy(_as_words(overrides), gain))
    return offered


def _is_of_use(specs: Sequence[Spec], overrides: Overrides) -> bool:
    """Return whether the overrides are valid for all of those launches, and would change one."""
    if not specs[0].model.kind.is_launched_by_us or any(key in ONLY_BY_FLAG for key in overrides):
        return False
    return all(_accepts(spec, overrides) for spec in specs) and any(_changes(spec, overrides) for spec in specs)


def _as_flags(run: Run, settings: Overrides, gain: float | None) -> list[Remedy]:
    """Return the remedy that gives a launch's script those settings by its own flags, unless it has them already."""
    present = settings_with_flags(run)
    if all(present[key] == value for key, value in settings.items()):
        return []
    flags: dict[str, str] = {}
    for key, value in settings.items():
        flags |= flags_for(run, key, value)
    overrides: tuple[str, ...] = ()
    if run.spec.model.kind.is_launched_by_us:
        command = without_interpolations(with_flags(run.spec.model.command, flags))
        stated = {key: value for key, value in settings.items() if describes_script(run, key)}
        overrides = (*_as_words(stated), f"model.command={hydra_string(command)}")
    return [Remedy(overrides, gain, tuple(as_words(flags)))]


def _as_words(overrides: Overrides) -> tuple[str, ...]:
    return tuple(f"{key}={as_typed_value(value)}" for key, value in overrides.items())


def ranks_of(runs: Sequence[Run]) -> list[RankResult]:
    """Return the results of all ranks of all those launches."""
    return [rank for run in runs for rank in run.result.ranks]


def gain_from_saving(step: Point | Breakdown, seconds: float) -> float:
    """Return the factor by which the rate would rise if each step were that many seconds shorter."""
    if not step.step_s:
        return 1.0
    saved_share = min(MAX_SAVED_SHARE, max(0.0, seconds) / step.step_s)
    return 1 / (1 - saved_share)


def gain_from_larger_steps(step: Point | Breakdown, cost_s: float, factor: int) -> float:
    """Return the factor by which the rate would rise if each step had `factor` times the samples.

    What a step pays once is then shared by more samples: `cost_s`, the optimizer, and the wait for the slowest rank.
    """
    optimizer_s = (step.phases_s or {}).get("optimizer", 0.0)
    straggler_s = (step.parts_s or {}).get("straggler", 0.0)
    return gain_from_saving(step, (cost_s + optimizer_s + straggler_s) * (1 - 1 / factor))


def gain_from_fewer_exchanges(point: Point, exposed_s: float, factor: int) -> float:
    """Return the gain from larger steps at a point that waits `exposed_s` for its exchange.

    The exchange may also be what slows its computing down, since the two overlap.
    """
    slowed_s = max(0.0, lost_seconds("compute", point))
    return gain_from_larger_steps(point, exposed_s + slowed_s, factor)


def doubled_repeats(by_count: ByCount) -> int:
    """Return the `repeats` that would double a curve's launches, and give each count at least three.

    Under resume, `repeats` is the number of launches that each count should have in all.
    """
    launched = max(len(runs) for runs in by_count.values())
    requested = max(runs[-1].spec.requested.repeats for runs in by_count.values())
    so_far = max(launched, requested)
    return min(MAX_REPEATS, max(3, 2 * so_far))


def sending_less(by_count: ByCount, curve: Curve, point: Point, exposed_s: float) -> list[Remedy]:
    """Return the remedies for a wait of `exposed_s` a step for DDP's exchange of gradients.

    They are to compress the gradients, and to exchange them less often by accumulating. A larger batch is offered only
    if neither applies. Nothing is offered to a script that exchanges several times in a step.
    """
    if (curve.exchanges or 1) > 1:  # Exchanging once is free, and comes before anything that changes the mathematics.
        return []
    training = by_count[point.gpus][-1].spec.training
    compression = "fp16" if training.ddp.compression == "none" else "powersgd"
    saved_s = min(exposed_s, _sending_s(curve, point) / 2)  # Compression shortens the sending, and not the latency.
    offered = remedies(by_count, {"ddp.compression": compression}, gain=gain_from_saving(point, saved_s))

    if training.global_batch_size:
        less_often = {"global_batch_size": ACCUMULATION_FACTOR * training.global_batch_size}
    else:
        less_often = {"accumulation": ACCUMULATION_FACTOR * training.accumulation}
    offered += remedies(by_count, less_often, gain=gain_from_fewer_exchanges(point, exposed_s, ACCUMULATION_FACTOR))
    if offered:
        return offered
    return remedies(
        by_count, {"batch_size": 2 * training.batch_size}, gain=gain_from_fewer_exchanges(point, exposed_s, factor=2)
    )


def gathering_less(by_count: ByCount, point: Point, exposed_s: float) -> list[Remedy]:
    """Return the remedies that trade memory for less traffic under sharding, for a wait of `exposed_s` a step.

    FSDP gathers the weights twice and scatters the gradients once, so one transfer less saves a third of the wait. It
    sends as much for every batch, so accumulating would not help it.
    """

    def offer(overrides: Overrides, saved_share: float) -> list[Remedy]:
        return remedies(by_count, overrides, gain=gain_from_saving(point, saved_share * exposed_s))

    training = by_count[point.gpus][-1].spec.training
    offered = offer({"fsdp.reshard_after_forward": False}, saved_share=1 / 3)
    if training.traits.across_nodes and (point.nodes or 1) > 1:
        offered += offer({"strategy": training.traits.across_nodes}, saved_share=1 / 3)
    offered += offer({"strategy": DEFAULT_STRATEGY.name}, saved_share=1.0)
    larger_batch = {"batch_size": 2 * training.batch_size}
    offered += remedies(by_count, larger_batch, gain=gain_from_fewer_exchanges(point, exposed_s, factor=2))
    return offered


def _sending_s(curve: Curve, point: Point) -> float:
    """Return the time that an all-reduce of all gradients takes at the point, without its latency.

    It is scaled from the all-reduce that was timed there. If none was, a very slow link is assumed.
    """
    gradient_bytes = sum(bucket.bytes for bucket in curve.gradient_buckets)
    if not gradient_bytes:
        gradient_bytes = FP32_BYTES * (curve.parameters or 0)
    link = point.all_reduce
    if link:
        return (link.seconds - link.latency_s) * gradient_bytes / link.bytes
    return ring_factor(point.gpus) * gradient_bytes / SLOWEST_LINK_BYTES_PER_S


def _spec_of_each_count(by_count: ByCount) -> list[Spec]:
    """Return a spec (a launch's settings) for each GPU count that was launched or asked for.

    It is that of the count's newest launch. A count without a finished launch gets a copy of another count's spec.
    """
    specs = [runs[-1].spec for runs in by_count.values()]
    last = specs[-1]
    return specs + [last.but(gpus=gpus) for gpus in last.requested.counts if gpus not in by_count]


def _accepts(spec: Spec, overrides: Overrides) -> bool:
    """Return whether the spec would still be valid with the overrides."""
    try:
        overridden(spec, overrides)
    except UsageError:
        return False
    return True


def _changes(spec: Spec, overrides: Overrides) -> bool:
    """Return whether any of the overrides would make a launch of that spec run differently."""
    current = values_of(spec)
    for key, value in overrides.items():
        # The spec has the value as it was settled, and the user may have asked for it by a word, such as "max".
        is_set_already = value == current.get(key) or spec.requested.has_value(key, value)
        if _takes_effect(spec, key) and not is_set_already:
            return True
    return False


def _takes_effect(spec: Spec, key: str) -> bool:
    """Return whether overriding that config key would have any effect on a launch of that spec."""
    if key.startswith("cluster."):  # These shape the jobs that we submit, and not an allocation of the user's own.
        return bool(spec.origin.slot)  # Only a launch in a job that we submitted has a slot.
    if spec.model.kind.runs_as_command and key in PLACEHOLDERS:
        # A script learns of these keys only through a placeholder in its command, such as "{batch_size}".
        placeholders = ["{" + key + "}"]
        if key == "global_batch_size":  # These two are derived from it.
            placeholders += ["{batch_size}", "{accumulation}"]
        return any(placeholder in spec.model.command for placeholder in placeholders)
    return True
