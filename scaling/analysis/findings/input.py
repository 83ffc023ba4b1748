"""The findings for training that waits for its input."""

from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.losses import TUNE_TRIES_THAT, Loss, Slowdown, lost_seconds, slowdown_of
from scaling.analysis.findings.remedies import ByCount, gain_from_saving, ranks_of, remedies
from scaling.analysis.findings.windows import pause_figures
from scaling.analysis.phrases import either_of, joined, up_to
from scaling.analysis.remarks import Cause, Finding, Remedy
from scaling.analysis.units import duration
from scaling.record.frameworks import PERSISTENT_WORKERS
from scaling.record.script_flags import settings_with_flags
from scaling.record.spec import count_of


@dataclass(frozen=True)
class LoaderAdvice:
    """What the user could do by hand about a wait for input. At most one of the gains is given."""

    restart_gain: float | None = None  # From workers that persist between epochs.
    stall_gain: float | None = None  # From storage that does not stall.
    workers_gain: float | None = None  # From more workers, where no override can set them.

    def with_reason(self, cause: str) -> str:
        """Return the sentence on a wait for input, followed by the reason for the wait if that is known."""
        if self.restart_gain:
            return f"{cause} Most of that is the loader's workers starting anew in each epoch."
        if self.stall_gain:
            return f"{cause} It comes in rare, long stalls, which more workers would not hide."
        return cause

    def remedy(self, remedies: Sequence[Remedy]) -> str | None:
        """Return this advice in words, followed by the remedies."""
        sentences = []
        if self.restart_gain and not remedies:
            sentences.append(f"Give the DataLoader persistent_workers=True ({up_to(self.restart_gain)}).")
        if self.stall_gain:
            sentences.append(f"Look at the storage, or copy the data to a local disk ({up_to(self.stall_gain)}).")
        if self.workers_gain:
            sentences.append(
                f"Load the batches in a DataLoader with more workers, and cores for them ({up_to(self.workers_gain)})."
            )
        if remedies:
            sentences.append(f"Try {either_of(remedies)}. {TUNE_TRIES_THAT}")
        return " ".join(sentences) or None


@dataclass(frozen=True)
class InputBound(Cause):
    """Ranks wait longer for their input than at the baseline."""

    code = "input_bound"

    loss: Loss
    slowdown: Slowdown
    advice: LoaderAdvice

    def cause(self) -> str:
        return self.advice.with_reason(f"{self.loss.amount()} go to waiting for input: {self.slowdown.text()}.")

    def remedy(self) -> str | None:
        return self.advice.remedy(self.remedies)


@dataclass(frozen=True)
class StarvedBaseline(Cause):
    """Even the baseline spends much of its step waiting for input."""

    code = "input_bound"

    gpus: int
    device: str | None
    wait_s: float
    step_s: float
    advice: LoaderAdvice

    def cause(self) -> str:
        return self.advice.with_reason(
            f"Even on {count_of(self.gpus, self.device)}, training waits for input for {duration(self.wait_s)} of a "
            f"step of {duration(self.step_s)}."
        )

    def remedy(self) -> str | None:
        return self.advice.remedy(self.remedies)


@dataclass(frozen=True)
class LoadsForAll(Cause):
    """Only some ranks have a DataLoader, and they load for the others too."""

    code = "input_bound"

    loss: Loss
    slowdown: Slowdown
    loading_ranks: Sequence[int]
    gain: float

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to waiting for input on rank {joined(self.loading_ranks)}, which loads for the "
            f"others too: {self.slowdown.text()}."
        )

    def remedy(self) -> str:
        return f"Give each rank a DataLoader for its own part of the data ({up_to(self.gain)})."


def explain_input(loss: Loss, point: Point, curve: Curve, by_count: ByCount) -> Finding:
    """Return the finding for the efficiency that a point loses to waiting for input."""
    slowdown = slowdown_of("input", point, curve)
    ranks = by_count[point.gpus][-1].result.ranks
    loading_ranks = [rank.rank for rank in ranks if rank.window.input]
    only_some_load = 0 < len(loading_ranks) < len(ranks)
    if ranks[0].workload.script and only_some_load:
        return LoadsForAll(loss, slowdown, loading_ranks, gain=gain_from_saving(point, lost_seconds("input", point)))
    advice, to_try = advise_on_input(by_count, point)
    return InputBound(loss, slowdown, advice, remedies=to_try)


def advise_on_input(by_count: ByCount, point: Point) -> tuple[LoaderAdvice, list[Remedy]]:
    """Return what would shorten the point's wait for input: the advice to follow by hand, and the overrides to try.

    If most of the wait is for workers that restart in each epoch, or comes in rare stalls, the advice is about that.
    Otherwise it is to use more workers, or to cache the decoded audio.
    """
    assert point.parts_s
    wait_s = point.parts_s["input"]
    runs = by_count[point.gpus]
    training = runs[-1].spec.training
    loaders = [rank.window.input for rank in ranks_of(runs) if rank.window.input]

    total_restart_s = sum(loader.restart_s for loader in loaders)
    total_wait_s = sum(loader.wait_s for loader in loaders)
    restart_share = total_restart_s / (total_wait_s or 1)
    if restart_share > 0.5:
        gain = gain_from_saving(point, restart_share * wait_s)
        return LoaderAdvice(restart_gain=gain), keeping_workers(by_count, gain)

    cache = []
    if training.data and not training.data.decoded_file:
        cache = remedies(by_count, {"data.cache": True}, gain=gain_from_saving(point, wait_s))
    pauses = pause_figures(runs)
    stalled_s = pauses.per_step_s if pauses else 0.0
    if stalled_s > wait_s / 2:
        return LoaderAdvice(stall_gain=gain_from_saving(point, min(wait_s, stalled_s))), cache

    workers = loaders[0].workers if loaders else None
    gain = _gain_from_more_workers(point, wait_s, workers)
    more_workers = []
    # A loader with another number of workers than the config's ignores `loader_workers`, so raising that is useless.
    may_follow_the_config = workers is None or workers == training.loader_workers
    if may_follow_the_config or "loader_workers" in settings_with_flags(runs[-1]):
        more_workers = adding_workers(by_count, training.loader_workers if workers is None else workers, gain)
    if more_workers or cache:
        return LoaderAdvice(), [*more_workers, *cache]
    return LoaderAdvice(workers_gain=gain), []


def adding_workers(by_count: ByCount, workers: int, gain: float) -> list[Remedy]:
    """Return the remedy that doubles a loader's present number of workers, if a key or a flag can do that."""
    return remedies(by_count, {"loader_workers": max(2, 2 * workers)}, gain=gain)


def keeping_workers(by_count: ByCount, gain: float) -> list[Remedy]:
    """Return the remedy that keeps a loader's workers between epochs, if the script has a flag for that."""
    return remedies(by_count, {PERSISTENT_WORKERS: True}, gain=gain)


def _gain_from_more_workers(point: Point, wait_s: float, workers: int | None) -> float:
    """Return the most by which more loader workers could multiply the rate of a point that waits `wait_s` a step.

    `workers` is their present number, or None if it is unknown.
    """
    if workers == 0:  # With workers, all of the loading could overlap with training.
        return gain_from_saving(point, wait_s)
    # The loader sets the pace of the steps, so twice the workers can at best halve the step time.
    half_step_s = (point.step_s or 0.0) / 2
    return gain_from_saving(point, min(wait_s, half_step_s))
