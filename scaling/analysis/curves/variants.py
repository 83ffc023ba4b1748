"""Variants, which are curves that train the same thing in different ways, and which of them is fastest."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from scaling.analysis.curves.intervals import geometric_mean, ratio_interval
from scaling.analysis.curves.summary import Curve, Fastest
from scaling.analysis.findings.caveats import is_void
from scaling.record.model_kinds import kind_of_work
from scaling.record.serial import digest
from scaling.record.work import Work

TASK_FIELDS = ("model", "parameters", "data", "data.utterances", "data.fingerprint")  # They say what is trained.
TIE_TOLERANCE = 1e-9  # Two rates that differ by less than this share are equal but for rounding.


class Measured(Protocol):
    """What a curve and an entry of a comparison both say about what they trained."""

    @property
    def work(self) -> Work: ...

    @property
    def named(self) -> str | None: ...

    @property
    def sample_shape(self) -> list[int] | None: ...


class Rival(NamedTuple):
    """One variant at one count."""

    label: str
    rates: Sequence[float]  # By launch.


def tasks(curves: Sequence[Measured]) -> list[Work]:
    """Return each curve's task: the settings that say what it trains, whatever the hardware, batch and software."""
    return [
        _script_task(curve, curves) if kind_of_work(curve.work).runs_as_command else _factory_task(curve, curves)
        for curve in curves
    ]


def _script_task(curve: Measured, curves: Sequence[Measured]) -> Work:
    """Return the settings that identify what a user's script trains: a name, its parameters and a sample's shape.

    Scripts among `curves` that train the same model must get equal results. So all take the name of the first of them,
    and one that did not record its number of parameters takes another's. The shape is left out unless all recorded one.
    """
    scripts = [other for other in curves if kind_of_work(other.work).runs_as_command]
    same_model = [other for other in scripts if _is_same_model(curve.work, other.work)]
    sizes = [other.work["parameters"] for other in (curve, *same_model) if other.work["parameters"]]
    all_show_a_shape = all(other.sample_shape for other in same_model)
    return {
        "model": same_model[0].work["model"],
        "parameters": sizes[0] if sizes else None,
        "sample_shape": curve.sample_shape if all_show_a_shape else None,
    }


def _is_same_model(work: Work, other: Work) -> bool:
    """Return whether two scripts have as many parameters or, if either does not show that number, the same name.

    A script that shards its model may not show it.
    """
    if work["parameters"] and other["parameters"]:
        return bool(work["parameters"] == other["parameters"])
    return bool(work["model"] == other["model"])


def _factory_task(curve: Measured, curves: Sequence[Measured]) -> Work:
    """Return the settings that identify what a model trains: its name, parameters, data and arguments.

    This is for models that a factory function builds, and not for scripts. If the user gave a label to every curve of
    that model, they are meant as variants of one task, so the arguments are left out.
    """
    same_model = [other for other in curves if other.work.get("model") == curve.work.get("model")]
    all_have_user_labels = all(other.named for other in same_model)
    task = {}
    for field, value in curve.work.items():  # `work` has the settings that the curve's launches share.
        is_identifying_argument = field.startswith("model.") and not all_have_user_labels
        if field in TASK_FIELDS or is_identifying_argument:
            task[field] = value
    return task


def variants(curves: Sequence[Curve]) -> list[list[Curve]]:
    """Return the curves in groups that train the same thing on the same hardware, so that their rates compare."""
    groups = defaultdict[object, list[Curve]](list)
    for index, (curve, task) in enumerate(zip(curves, tasks(curves), strict=True)):
        baseline = curve.points[0]
        if not baseline.samples_per_s and not baseline.epoch_s:
            groups[index].append(curve)  # It has only speedups and no rate to compare, so it gets a group of its own.
            continue
        trained = task if curve.work else [curve.source, curve.task, curve.unit]  # A table's curve has no `work`.
        groups[digest([trained, curve.device, curve.device_name])].append(curve)
    return list(groups.values())


def fastest(curves: Sequence[Curve]) -> list[Fastest]:
    """Return the fastest curve at each count at which several curves train the same thing on the same hardware.

    A void curve, whose rates cannot be trusted at all, takes no part.
    """
    winners = []
    for group in variants(curves):
        rivals_by_count = defaultdict(list)
        for curve in group:
            if is_void(curve):
                continue
            for point in curve.points:
                rivals_by_count[point.gpus].append(Rival(curve.label, point.launch_rates))
        for gpus, rivals in sorted(rivals_by_count.items()):
            if len(rivals) > 1:
                winners.append(_fastest_of(rivals, gpus, group[0].device))
    return winners


def _fastest_of(rivals: Sequence[Rival], gpus: int, device: str | None) -> Fastest:
    """Return the rival with the highest rate, its lead over the runner-up, and whether that is beyond the noise."""
    winner, runner_up, *_ = sorted(rivals, key=lambda rival: geometric_mean(rival.rates), reverse=True)
    ratio = geometric_mean(winner.rates) / geometric_mean(runner_up.rates)
    interval = ratio_interval(winner.rates, runner_up.rates)
    is_clear = None
    if ratio < 1 + TIE_TOLERANCE:
        is_clear = False
    elif interval:
        low, _high = interval
        is_clear = low > 1
    return Fastest(gpus, device, winner.label, runner_up.label, ratio, interval, is_clear)
