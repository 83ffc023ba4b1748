"""A launch of `scaling.converge`: training from scratch until a target is reached, once for each learning rate."""

import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from scaling.errors import UsageError, suggest
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.learning_curve import Evaluation, LearningCurve, is_finite
from scaling.rank.learning_rules import (
    check_not_met_at_start,
    ending_at,
    outrun_steps,
    smoothed_loss,
    steps_to_next_evaluation,
)
from scaling.rank.loop import Loop, Steps
from scaling.rank.peers import Peers
from scaling.rank.probes import memory
from scaling.rank.probes.environment import in_gpu_sandbox
from scaling.rank.sources.factory.source import FactorySource
from scaling.rank.strategies.protocol import local_optimizer
from scaling.record.result import Attempt, Learning
from scaling.record.spec import Goal, Spec
from scaling.workloads.contract import Workload


class _Limits(NamedTuple):
    """When an attempt is given up."""

    time_s: float
    outrun_steps: float  # infinite until some attempt has reached the target


def learn(
    spec: Spec, build: Callable[[], Workload], device: torch.device, peers: Peers, heartbeat: Heartbeat
) -> Learning:
    """Train a newly built workload towards the spec's target at each learning rate, and return all the attempts."""
    goal = spec.timing.goal
    assert goal
    attempts: list[Attempt] = []
    lr_rule = ""
    is_synthetic = False
    for lr_factor in goal.lr_search:
        workload = build()
        with contextlib.closing(FactorySource(workload, spec, device, peers)) as source:
            training = _Training(workload, source, Loop(source, spec, peers, heartbeat), goal, lr_factor)
            attempts.append(source.run(training.steps(_next_limits(goal, attempts))))
        lr_rule = training.lr_rule
        is_synthetic = workload.synthetic
        del training, source, workload  # The next model needs their memory.
        memory.release(device)
    if spec.training.data and spec.training.data.synthetic:
        is_synthetic = True
    return Learning(attempts, lr_rule, code_hash="", synthetic=is_synthetic, sandbox=in_gpu_sandbox(device))


def _next_limits(goal: Goal, attempts: Sequence[Attempt]) -> _Limits:
    """Return the seconds and the steps after which the attempt at the next learning rate is given up.

    It gets an equal share of the time that is left.
    """
    left_s = goal.time_s - sum(attempt.seconds for attempt in attempts)
    attempts_left = len(goal.lr_search) - len(attempts)
    return _Limits(left_s / attempts_left, outrun_steps(attempts))


class _Training:
    """One attempt to train a workload from scratch to the target, at one learning rate."""

    def __init__(self, workload: Workload, source: FactorySource, loop: Loop, goal: Goal, lr_factor: float) -> None:
        self._evaluate = workload.evaluate
        self._source = source
        self._loop = loop
        self._goal = goal
        self._lr_factor = lr_factor
        self._optimizer = source.trainer.optimizer
        self._base_rates = [float(group["lr"]) for group in self._optimizer.param_groups]
        self.lr_rule = _lr_rule(goal, self._optimizer)
        self._lr_scale = goal.lr_scale(self.lr_rule, loop.spec.training.global_batch_size or 1, lr_factor)
        self._losses: list[float] = []  # by step

    def steps(self, limits: _Limits) -> Steps[Attempt]:
        """Train and evaluate in turn, until the target is reached, training diverges or a limit is met.

        This generator yields once for each training step that its caller is to take, and returns the attempt's record.
        """
        start = time.perf_counter()
        curve = LearningCurve()
        steps_to_take = 0 if self._evaluate else 1  # There is no training loss before the first step.
        while True:
            yield from self._train(steps_to_take)
            step = self._loop.steps_done
            evaluation, elapsed_s = self._evaluate_on_all_ranks(start)
            if curve.has_diverged(evaluation):
                ending = "diverged"
                break
            self._record(curve, step, evaluation)
            left_s = limits.time_s - elapsed_s
            ending = ending_at(evaluation, self._goal, step, limits.outrun_steps, left_s)
            if ending:
                break
            steps_to_take = steps_to_next_evaluation(self._goal, step, elapsed_s, left_s)
        return Attempt(
            lr_factor=self._lr_factor,
            lr=self._base_rates[0] * self._lr_scale,
            ending=ending,
            steps=curve.crossing(self._goal.target) if ending == "reached" else step,
            seconds=time.perf_counter() - start,
            at_steps=curve.at_steps,
            values=curve.values,
        )

    def _train(self, steps: int) -> Steps[None]:
        """Take that many training steps, and set the learning rates before each."""
        step = self._loop.steps_done
        for _ in self._loop.take(steps):
            step += 1
            self._set_rates(step)
            yield

    def _set_rates(self, step: int) -> None:
        """Set each parameter group's learning rate for this step, to its base rate times the attempt's scale.

        A scale above 1 is approached linearly over the goal's warm-up steps. One below 1 applies at once.
        """
        warmup_steps = self._goal.warmup_steps
        progress = min(1.0, step / warmup_steps) if warmup_steps else 1.0
        ramped_scale = 1 + (self._lr_scale - 1) * progress
        scale = min(self._lr_scale, ramped_scale)
        for group, base_rate in zip(self._optimizer.param_groups, self._base_rates, strict=True):
            group["lr"] = base_rate * scale

    def _record(self, curve: LearningCurve, step: int, evaluation: Evaluation) -> None:
        """Add an evaluation to the curve and the heartbeat. Refuse a target that the untrained model meets."""
        if step <= 1 and not curve.at_steps:
            check_not_met_at_start(evaluation, self._goal)
        curve.add(step, evaluation)
        if is_finite(evaluation.value):
            self._loop.heartbeat.value = evaluation.value

    def _evaluate_on_all_ranks(self, start: float) -> tuple[Evaluation, float]:
        """Evaluate the model, and return the mean over the ranks, with the seconds since `start` on the slowest rank.

        All ranks get the same figures, and so decide alike.
        """
        from_this_rank = [self._evaluate_on_this_rank(), self._training_loss(), time.perf_counter() - start]
        metrics_by_rank, loss_by_rank, seconds_by_rank = zip(*self._loop.peers.gather(from_this_rank), strict=True)
        ranks = len(metrics_by_rank)
        mean_metrics = {}
        for name in metrics_by_rank[0]:
            mean_metrics[name] = sum(metrics.get(name, math.nan) for metrics in metrics_by_rank) / ranks
        mean_loss = None if loss_by_rank[0] is None else sum(loss_by_rank) / ranks
        return _evaluation_of(mean_metrics, mean_loss, self._goal.metric), max(seconds_by_rank)

    def _training_loss(self) -> float | None:
        """Return the mean loss of the recent steps, or None before the first step."""
        self._losses += self._source.pop_losses()
        return smoothed_loss(self._losses) if self._losses else None

    def _evaluate_on_this_rank(self) -> dict[str, float]:
        """Call the workload's `evaluate`, if it has one, and return its metrics by name.

        The model is evaluated in eval mode, and each of its modules is then put back in the mode that it had.
        """
        if not self._evaluate:
            return {}
        model = self._source.trainer.strategy.module
        was_training = {module: module.training for module in model.modules()}
        with torch.no_grad():
            returned = self._evaluate(model.eval())
        for module, training in was_training.items():
            module.training = training
        try:
            metrics = returned if isinstance(returned, Mapping) else {"value": returned}
            return {str(name): float(value) for name, value in metrics.items()}
        except (TypeError, ValueError, RuntimeError) as error:
            raise UsageError(f"Workload.evaluate returned {returned!r:.40}. Return one number.") from error


def _lr_rule(goal: Goal, optimizer: torch.optim.Optimizer) -> str:
    """Return the rule by which the learning rate grows with the batch. "auto" is linear for SGD, and else "sqrt"."""
    if goal.lr_rule != "auto":
        return goal.lr_rule
    return "linear" if isinstance(local_optimizer(optimizer), torch.optim.SGD) else "sqrt"


def _evaluation_of(metrics: Mapping[str, float], training_loss: float | None, target_metric: str | None) -> Evaluation:
    """Join the metrics and the training loss into one Evaluation, with `target_metric` first if one is named.

    The loss is called "loss", with "train_" in front if a metric has that name already. Raise UsageError if there is no
    value called `target_metric`.
    """
    loss_name = "loss"
    while loss_name in metrics:
        loss_name = f"train_{loss_name}"
    values = dict(metrics)
    values[loss_name] = math.nan if training_loss is None else training_loss
    if target_metric:
        if target_metric not in values:
            hint = suggest(target_metric, values)
            raise UsageError(f"converge.metric={target_metric}, but the model gives no such value. {hint}")
        values = {target_metric: values[target_metric]} | values
    return Evaluation(values, training_loss)
