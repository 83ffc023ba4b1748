"""Curves that do the same work in different ways, and which of them is fastest."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

from scaling.analysis.curves.intervals import ratio_interval, typical
from scaling.analysis.curves.labels import is_script
from scaling.analysis.curves.summary import Curve, Fastest
from scaling.analysis.findings.caveats import is_void
from scaling.record.serial import digest
from scaling.record.work import Work

OF_THE_TASK = ("model", "parameters", "data", "data.utterances", "data.fingerprint")
A_TIE = 1e-9


class Measured(Protocol):
    @property
    def work(self) -> Work: ...

    @property
    def named(self) -> str | None: ...

    @property
    def sample_shape(self) -> list[int] | None: ...


def tasks(curves: Sequence[Measured]) -> list[Work]:
    """What each trains, whatever the hardware, the batch and the software.

    A script is known by its parameters and the shape of its input. A factory is known by its arguments too, unless the
    user has given all its curves labels, and so called them variants.
    """
    found = []
    for curve in curves:
        work = curve.work
        if is_script(work):
            kin = [one for one in curves if is_script(one.work) and _same_model(work, one.work)]
            parameters = next(filter(None, (one.work["parameters"] for one in (curve, *kin))), None)
            shape = curve.sample_shape if all(one.sample_shape for one in kin) else None
            found.append({"model": kin[0].work["model"], "parameters": parameters, "sample_shape": shape})
        else:
            named = all(one.named for one in curves if one.work.get("model") == work.get("model"))
            found.append({k: v for k, v in work.items() if k in OF_THE_TASK or (k.startswith("model.") and not named)})
    return found


def variants(curves: Sequence[Curve]) -> list[list[Curve]]:
    """On the same hardware, and with rates that can be set side by side."""
    groups = defaultdict[object, list[Curve]](list)
    for place, (curve, task) in enumerate(zip(curves, tasks(curves), strict=True)):
        first = curve.points[0]
        kind = task if curve.work else [curve.source, curve.task, curve.unit]
        groups[digest([kind, curve.device, curve.device_name]) if first.samples_per_s or first.epoch_s else place] += [
            curve
        ]
    return list(groups.values())


def fastest(curves: Sequence[Curve]) -> list[Fastest]:
    found = []
    for group in variants(curves):
        by_count = defaultdict(list)
        for curve in itertools.filterfalse(is_void, group):
            for point in curve.points:
                by_count[point.gpus].append((point.launch_rates, curve.label))
        for gpus, rivals in sorted(by_count.items()):
            if len(rivals) > 1:
                (rates, label), (next_rates, runner_up), *_ = sorted(rivals, key=lambda one: -typical(one[0]))
                ratio, interval = typical(rates) / typical(next_rates), ratio_interval(rates, next_rates)
                is_clear = False if ratio < 1 + A_TIE else interval[0] > 1 if interval else None
                found.append(Fastest(gpus, group[0].device, label, runner_up, ratio, interval, is_clear))
    return found


def _same_model(work: Work, other: Work) -> bool:
    """A sharded script may not show its parameters."""
    known = work["parameters"] and other["parameters"]
    return bool(work["parameters"] == other["parameters"] if known else work["model"] == other["model"])
