"""Overrides to try. One is offered only if the config would take it at every count, and it could gain something."""

from collections.abc import Mapping, Sequence
from typing import Any

from scaling.analysis.curves.shares import ring_factor
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.codes import Remedy
from scaling.errors import UsageError
from scaling.record.keys import show
from scaling.record.rules import overridden, values_of
from scaling.record.script import PLACEHOLDERS
from scaling.record.spec import Spec
from scaling.record.store import Run

ByCount = Mapping[int, Sequence[Run]]
Overrides = Mapping[str, Any]

TRACE, EXCLUSIVE = {"profile": True}, {"cluster.exclusive": True}
LEAST_GAIN = 1.02
SLOWEST_LINK_BYTES_PER_S = 12.5e6  # where none was measured
MORE_PASSES = 4


def remedies(by_count: ByCount, *candidates: Overrides | tuple[Overrides, float]) -> list[Remedy]:
    """A candidate comes with its gain, unless it only serves to measure."""
    specs = [runs[-1].spec for runs in by_count.values()]
    listed = specs[-1].origin.config.get("gpus")  # with the counts that have no whole launch yet
    specs += [specs[-1].but(gpus=gpus) for gpus in (listed if isinstance(listed, list) else ()) if gpus not in by_count]
    return [
        Remedy(tuple(f"{key}={show(value)}" for key, value in overrides.items()), gain)
        for overrides, gain in (one if isinstance(one, tuple) else (one, None) for one in candidates)
        if (gain is None or gain >= LEAST_GAIN)
        and all(_accepts(spec, overrides) for spec in specs)
        and any(_changes(spec, overrides) for spec in specs)
    ]


def saving(point: Point, seconds: float) -> float:
    """The gain from a step that is shorter by that much."""
    return 1 / (1 - min(0.99, max(0.0, seconds) / point.step_s)) if point.step_s else 1.0


def more_launches(by_count: ByCount) -> dict[str, Any]:
    """Under resume, `repeats` is the launches that each count should have in all."""
    had = (max(len(runs), runs[-1].spec.origin.config.get("repeats", 1)) for runs in by_count.values())
    return {"repeats": min(1000, max(3, 2 * max(had))), "resume": True}


def feeding(by_count: ByCount, point: Point, stalled_s: float) -> dict[str, Any]:
    """A finding's evidence and remedies for a wait for input, of which `stalled_s` a step came in pauses."""
    runs, wait_s = by_count[point.gpus], (point.parts_s or {})["input"]
    training, totals = (
        runs[-1].spec.training,
        [one for run in runs for r in run.result.ranks if (one := r.window.input)],
    )
    restarting = sum(one.restart_s for one in totals) / (sum(one.wait_s for one in totals) or 1)
    if restarting > 0.5:
        return {"restart_gain": saving(point, restarting * wait_s)}
    cache = [({"data.cache": True}, saving(point, wait_s))] if training.data and not training.data.decoded_file else []
    if stalled_s > wait_s / 2:
        return {"remedies": remedies(by_count, *cache), "stall_gain": saving(point, min(wait_s, stalled_s))}
    # Twice the workers halve the time between two batches, which is the step's while it waits for them.
    workers = totals[0].workers if totals else None
    gain = saving(point, wait_s if workers == 0 else min(wait_s, (point.step_s or 0.0) / 2))
    heeded = workers in (None, training.loader_workers)
    found = remedies(by_count, *[({"loader_workers": max(2, 2 * training.loader_workers)}, gain)] * heeded, *cache)
    return {"remedies": found, "workers_gain": not found and gain}


def sending_less(by_count: ByCount, curve: Curve, point: Point, exposed_s: float) -> list[Remedy]:
    if (curve.exchanges or 1) > 1:  # Exchanging once is free, and comes before anything that changes the mathematics.
        return []
    training, link = by_count[point.gpus][-1].spec.training, point.all_reduce
    size = sum(bucket.bytes for bucket in curve.gradient_buckets) or 4 * (curve.parameters or 0)
    # Compression shortens the sending, and not the latency.
    sending_s = ring_factor(point.gpus) * size / SLOWEST_LINK_BYTES_PER_S
    sending_s = (link.seconds - link.latency_s) * size / link.bytes if link else sending_s
    compression = {"ddp.compression": "fp16" if training.ddp.compression == "none" else "powersgd"}
    more = {"accumulation": MORE_PASSES * training.accumulation}
    more = {"global_batch_size": MORE_PASSES * training.global_batch_size} if training.global_batch_size else more
    halved, rarer = saving(point, min(exposed_s, sending_s / 2)), saving(point, exposed_s * (1 - 1 / MORE_PASSES))
    found = remedies(by_count, (compression, halved), (more, rarer))
    return found or remedies(by_count, ({"batch_size": 2 * training.batch_size}, saving(point, exposed_s / 2)))


def gathering_less(by_count: ByCount, point: Point, exposed_s: float) -> list[Remedy]:
    """Each takes more memory. FSDP sends as much for every batch, so accumulating would not help it."""
    training = by_count[point.gpus][-1].spec.training
    candidates: list[tuple[Overrides, float]] = [({"fsdp.reshard_after_forward": False}, 1 / 3)]
    candidates += [({"strategy": "hsdp"}, 1 / 3)] * (training.strategy == "fsdp" and (point.nodes or 1) > 1)
    candidates += [({"strategy": "ddp"}, 1.0), ({"batch_size": 2 * training.batch_size}, 1 / 2)]
    return remedies(by_count, *((overrides, saving(point, share * exposed_s)) for overrides, share in candidates))


def _accepts(spec: Spec, overrides: Mapping[str, Any]) -> bool:
    try:
        overridden(spec, overrides)
    except UsageError:
        return False
    return True


def _changes(spec: Spec, overrides: Mapping[str, Any]) -> bool:
    settled = values_of(spec)
    return any(
        _takes_effect(spec, key) and value != settled.get(key) and not spec.says(key, value)
        for key, value in overrides.items()
    )


def _takes_effect(spec: Spec, key: str) -> bool:
    if key.startswith("cluster."):  # these shape the jobs that we submit, and no allocation of the user's own
        return bool(spec.origin.slot)
    if spec.model.is_script and key in PLACEHOLDERS:  # it learns of these only through its command
        names = [key, "batch_size", "accumulation"] if key == "global_batch_size" else [key]
        return any(f"{{{name}}}" in spec.model.args["command"] for name in names)
    return True
