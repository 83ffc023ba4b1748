"""Launches that a smaller batch has replaced, so that a curve of `batch_size=max` has one size at every count."""

from collections.abc import Sequence

from scaling.record.store import Run
from scaling.record.work import Work, setting_of, work_of


def superseded(runs: Sequence[Run]) -> dict[str, int]:
    """Return the launches that a smaller batch has replaced: the batch size that replaced each, by its name.

    Under `batch_size=max`, a batch that runs out of memory at some count is stepped down, and the smaller size then
    replaces the larger one at every count.
    """
    stepped_down = [run for run in runs if run.spec.origin.stepped_down and run.result.status == "ok"]
    sizes = {}
    for run in runs:
        smaller = [other.spec.training.batch_size for other in stepped_down if _replaces(other, run)]
        if smaller:
            sizes[run.name] = min(smaller)
    return sizes


def _replaces(smaller: Run, run: Run) -> bool:
    """Return whether the launch `smaller` takes the place of `run`, which was asked to do the same at a larger batch.

    It does if `run` ended well with the same code and hardware, or if `run` ran out of memory at the same count of
    GPUs.
    """
    if run.spec.training.batch_size <= smaller.spec.training.batch_size:
        return False
    if setting_of(run.spec) != setting_of(smaller.spec):
        return False
    if run.result.status == "ok":
        return _work_at_any_size(run) == _work_at_any_size(smaller)
    return run.result.out_of_memory and run.spec.gpus == smaller.spec.gpus


def _work_at_any_size(run: Run) -> Work:
    """Return the settings, code and hardware of a launch, for a comparison that ignores batch size and driver."""
    return work_of(run) | {"batch_size": None, "driver": None}  # A cluster's nodes may have different drivers.
