"""The untimed steps: a set number, or until every shape has been seen and the step times have settled."""

import statistics
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import torch

from scaling.rank import stopping
from scaling.rank.clock import most_of_all_ranks, time_steps
from scaling.rank.sources.factory.trainer import Trainer
from scaling.record.spec import Stopping

SHARE_OF_CAP = 1 / 3
START_UP_FACTOR = 6
MOST_SHAPES = 64  # with more, shapes are taken to be free, and the next new one is not waited for


@dataclass(frozen=True)
class WarmUp:
    steps: int
    total_s: float
    charged_s: float  # to the time cap, which leaves start-up costs out
    step_s: float | None  # of late
    settled: bool | None  # None where nobody looked


def warm_up(trainer: Trainer, steps: int, rule: Stopping, device: torch.device, on_step: Callable[[], None]) -> WarmUp:
    """Under `warmup=auto`, `steps` is the least."""
    if not rule.auto_warmup:
        fixed = time_steps(trainer.step, steps, device, on_step)
        late_s = statistics.median_low(fixed.step_s[steps // 2 :]) if steps else None
        return WarmUp(steps, fixed.total_s, 0.0, late_s, None)

    log = _Log(trainer, device, on_step)
    log.take(steps)
    # The loader filled its queue during the slow first step. It fills again only if it is faster than training.
    log.take(1 if rule.epochs else most_of_all_ranks(trainer.discard_prefetched(), device))
    log.judge_from_here()
    # A step that took far longer than this one was compiling or tuning.
    needed_s = sum(time_s for time_s in log.step_s if time_s > START_UP_FACTOR * log.step_s[-1])
    while True:
        left_s = SHARE_OF_CAP * rule.time_cap_s - (log.total_s - needed_s)
        wanted = stopping.more_warmup(log.judged(), log.shapes(), log.late_step_s(), rule.tolerance, left_s)
        if not (agreed := most_of_all_ranks(wanted, device)):
            break
        log.take(agreed)
    settled = stopping.has_settled(log.judged(), rule.tolerance)
    return WarmUp(
        len(log.step_s), log.total_s, min(log.total_s - needed_s, rule.time_cap_s / 2), log.late_step_s(), settled
    )


class _Log:
    """The steps so far, and which of them came after the last first-time cost."""

    def __init__(self, trainer: Trainer, device: torch.device, on_step: Callable[[], None]) -> None:
        self._trainer, self._device, self._on_step = trainer, device, on_step
        self.step_s: list[float] = []
        self.total_s = 0.0
        self._shapes: list[Hashable] = []  # by step
        self._seen: set[Hashable] = set()
        self._start = 0

    def take(self, steps: int) -> None:
        loss_scale = self._trainer.scaler.get_scale()
        stretch = time_steps(self._step, steps, self._device, self._on_step)
        self.step_s += stretch.step_s
        self.total_s += stretch.total_s
        if self._trainer.scaler.get_scale() < loss_scale:  # fp16 is still finding its scale, and skips updates
            self.judge_from_here()

    def judge_from_here(self) -> None:
        self._start = len(self.step_s)

    def shapes(self) -> int:
        return len(self._seen) if len(self._seen) <= MOST_SHAPES else 0

    def judged(self) -> list[float]:
        times = self.step_s[self._start :]
        return stopping.without_shapes(times, self._shapes[self._start :]) if self.shapes() else times

    def late_step_s(self) -> float:
        late = self.step_s[self._start :]
        if len(late) < self.shapes() or not late:  # too few to stand for all shapes
            return statistics.fmean(time_s for time_s in self.step_s if time_s <= START_UP_FACTOR * self.step_s[-1])
        return statistics.fmean(late[min(len(late) // 2, len(late) - self.shapes()) :])

    def _step(self) -> torch.Tensor:
        with self._trainer.feed.noting_shapes() as shapes:
            loss = self._trainer.step()
        self._shapes.append(shapes[-1])
        if not self._seen.issuperset(shapes):
            self._seen.update(shapes)
            if self.shapes():
                self._start = len(self._shapes)
        return loss
