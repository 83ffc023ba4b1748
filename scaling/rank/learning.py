"""A launch with a goal: training from the start until a value is reached, once for each learning rate."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch

from scaling.errors import UsageError, suggest
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.learning_curve import Evaluation, LearningCurve, is_finite
from scaling.rank.peers import Peers
from scaling.rank.probes import memory
from scaling.rank.probes.environment import in_gpu_sandbox
from scaling.rank.sources.factory.trainer import Trainer
from scaling.rank.strategies.protocol import local_optimizer
from scaling.record.result import Attempt, Learning
from scaling.record.spec import Goal, Spec
from scaling.workloads.contract import Workload

POWERS = {"linear": 1.0, "sqrt": 0.5, "none": 0.0}
SMOOTHED = 0.1  # of the steps so far. A fixed window would lag by more samples the larger the batch
SPACING = 0.05  # of the steps so far, between evaluations under auto
OUTRUN = 1.5  # times the steps of the best factor so far


def learn(spec: Spec, build: Callable[[], Workload], device: torch.device, peers: Peers, beat: Heartbeat) -> Learning:
    goal, attempts, rule, synthetic = spec.timing.goal, list[Attempt](), "", False
    assert goal
    for place, factor in enumerate(goal.lr_search):
        left_s = goal.time_s - sum(attempt.seconds for attempt in attempts)
        reached = [OUTRUN * attempt.steps for attempt in attempts if attempt.ending == "reached"]
        run = _Run(workload := build(), spec, goal, device, peers)
        with contextlib.closing(run.trainer.feed):
            time_s, most_steps = left_s / (len(goal.lr_search) - place), min(reached, default=math.inf)
            attempts.append(run.train(factor, time_s, most_steps, beat))
        rule, synthetic = run.rule, workload.synthetic
        del run, workload
        memory.release(device)
    synthetic = synthetic or bool(spec.training.data and spec.training.data.synthetic)
    return Learning(attempts, rule, "", synthetic, in_gpu_sandbox(device))


class _Run:
    def __init__(self, workload: Workload, spec: Spec, goal: Goal, device: torch.device, peers: Peers) -> None:
        self._evaluate, self._goal, self._peers = workload.evaluate, goal, peers
        self.trainer = Trainer(workload, spec, device)
        optimizer = local_optimizer(self.trainer.optimizer)
        usual = "linear" if isinstance(optimizer, torch.optim.SGD) else "sqrt"
        self.rule = usual if goal.lr_rule == "auto" else goal.lr_rule
        self._scale: float = ((spec.training.global_batch_size or 1) / goal.base_batch) ** POWERS[self.rule]
        self._losses, self._unread = list[float](), list[torch.Tensor]()

    def train(self, factor: float, time_s: float, most_steps: float, beat: Heartbeat) -> Attempt:
        goal = self._goal
        scale = self._scale * factor
        rates = [float(group["lr"]) for group in self.trainer.optimizer.param_groups]
        start = time.perf_counter()
        curve = LearningCurve()
        step = 0
        due = 0 if self._evaluate else 1  # There is no training loss before the first step.
        while True:
            while step < due:
                step += 1
                self._set_rates(rates, scale, step)
                self._unread.append(self.trainer.step())
                beat.count_step()
            evaluation, seconds = self._evaluate_on_all_ranks(start)
            if curve.has_diverged(evaluation):
                ending = "diverged"
                break
            if step <= 1 and not curve.at_steps and _reaches(evaluation, goal):
                raise UsageError(
                    f"converge.target={goal.target:g} is met from the start, with {evaluation.value:.4g}. Lower it."
                )
            curve.add(step, evaluation)
            if is_finite(evaluation.value):
                beat.value = evaluation.value
            left_s = time_s - seconds
            ending = _ending(evaluation, goal, step, most_steps, left_s)
            if ending:
                break
            affordable = left_s * step / seconds if step else math.inf
            due = step + max(1, int(min(goal.evaluate_every or SPACING * step, goal.max_steps - step, affordable)))
        steps = curve.crossing(goal.target) if ending == "reached" else step
        seconds = time.perf_counter() - start
        return Attempt(factor, rates[0] * scale, ending, steps, seconds, curve.at_steps, curve.values)

    def _set_rates(self, rates: Sequence[float], scale: float, step: int) -> None:
        """Raise each group's learning rate from its own to `scale` times that, over the warm-up."""
        warmup_steps = self._goal.warmup_steps
        rise = min(1.0, step / warmup_steps) if warmup_steps else 1.0
        for group, rate in zip(self.trainer.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * min(scale, 1 + (scale - 1) * rise)

    def _evaluate_on_all_ranks(self, start: float) -> tuple[Evaluation, float]:
        """Return the ranks' mean values, and the seconds since `start` on the slowest, so that all decide alike."""
        own = [self._evaluated(), self._training_loss(), time.perf_counter() - start]
        evaluated, losses, seconds = zip(*self._peers.gather(own), strict=True)
        means = {}
        for name in evaluated[0]:
            means[name] = sum(values.get(name, math.nan) for values in evaluated) / len(evaluated)
        loss = None if losses[0] is None else sum(losses) / len(losses)
        return _named(means, loss, self._goal.metric), max(seconds)

    def _training_loss(self) -> float | None:
        """Return the mean loss of the recent steps, without any that overflowed, as a step in fp16 may."""
        if self._unread:
            self._losses += torch.stack(self._unread).tolist()
            self._unread.clear()
        if not self._losses:
            return None
        recent = self._losses[-math.ceil(SMOOTHED * len(self._losses)) :]
        finite = [loss for loss in recent if is_finite(loss)]
        return statistics.fmean(finite) if finite else math.nan

    def _evaluated(self) -> dict[str, float]:
        """Return what the workload's `evaluate` gives on this rank, by name."""
        if not self._evaluate:
            return {}
        model = self.trainer.strategy.module
        modes = {module: module.training for module in model.modules()}
        with torch.no_grad():
            given = self._evaluate(model.eval())
        for module, training in modes.items():
            module.training = training
        try:
            named = given if isinstance(given, Mapping) else {"value": given}
            return {str(name): float(value) for name, value in named.items()}
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"Workload.evaluate returned {given!r:.40}. Return one number.") from error


def _named(evaluated: Mapping[str, float], training_loss: float | None, metric: str | None) -> Evaluation:
    """Put the metric first, and add the training loss under a name that `evaluate` does not use."""
    loss_name = "loss"
    while loss_name in evaluated:
        loss_name = f"train_{loss_name}"
    values = {**evaluated, loss_name: math.nan if training_loss is None else training_loss}
    if metric:
        if metric not in values:
            raise UsageError(f"converge.metric={metric}, but the model gives no such value. {suggest(metric, values)}")
        values = {metric: values[metric]} | values
    return Evaluation(values, training_loss)


def _reaches(evaluation: Evaluation, goal: Goal) -> bool:
    return is_finite(evaluation.value) and evaluation.value <= goal.target


def _ending(evaluation: Evaluation, goal: Goal, step: int, most_steps: float, left_s: float) -> str:
    """Return why the run ends at this evaluation, or "" if it goes on."""
    if _reaches(evaluation, goal):
        return "reached"
    if step >= most_steps:
        return "outrun"
    if left_s <= 0 or step >= goal.max_steps:
        return "unfinished"
    return ""
