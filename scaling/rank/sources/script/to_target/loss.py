"""From a script's backward passes to the mean loss of each step, on one scale at every batch size."""

import dataclasses
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from scaling.errors import UsageError
from scaling.rank.learning_curve import is_finite
from scaling.rank.peers import Peers
from scaling.rank.sources.script.step import Step
from scaling.rank.sources.script.to_target.backward import StepLosses
from scaling.rank.sources.script.to_target.loss_graph import LossForm, possible_weights
from scaling.record.first_loss import ASK_FOR_METRIC, FirstLoss, describe_mismatch


class Batching(NamedTuple):
    """How a script makes up its global batch."""

    global_batch_size: int
    replicas: int
    averages_gradients: bool  # over the replicas, through DDP or FSDP
    splits_loss: bool = False  # among the ranks of a replica, as a pipeline or context parallelism does


class LossScale(NamedTuple):
    """How to read a script's loss."""

    weight: float  # The sum of a step's backward passes, averaged over the ranks, is the mean loss times this.
    first_loss: FirstLoss | None  # None if it was not finite


def settle_scale(
    whole_steps: Sequence[tuple[Step, StepLosses]], batching: Batching, earlier: Sequence[FirstLoss], peers: Peers
) -> LossScale:
    """Return the scale of a script's loss from its first whole steps, or raise UsageError. Every rank must call it.

    The autograd graph usually settles it. Where that leaves a choice, it is the one that agrees with the first losses
    of `earlier` runs. Either way, it must agree with those.
    """
    if batching.splits_loss:
        _withhold("splits a sample's loss among several ranks")
    step, losses = whole_steps[0]
    passes = len(step.batches)
    obstacle = losses.obstacle
    if not obstacle and len(losses.values) != passes:
        obstacle = f"calls backward {len(losses.values)} time(s) for {passes} batch(es)"
    values = [float(value) for _, step_losses in whole_steps for value in step_losses.values]
    own = [obstacle, [dataclasses.asdict(form) for form in losses.forms], sum(values[:passes]), _noise(values)]
    obstacles, forms_by_rank, sums, noises = zip(*peers.gather(own), strict=True)
    for obstacle in filter(None, obstacles):
        _withhold(obstacle)

    samples_per_pass = batching.global_batch_size // (passes * batching.replicas)
    weights = possible_weights(
        [LossForm(**fields) for fields in itertools.chain(*forms_by_rank)],
        passes=passes,
        batch=samples_per_pass,
        replicas=batching.replicas,
        averages_gradients=batching.averages_gradients,
    )
    if not weights:
        _withhold("may have scaled its loss for its ranks or its precision")
    if not is_finite(sum(sums)):  # The run has diverged, on any scale.
        return LossScale(weights[0], None)
    sample_noise = statistics.fmean(noises) * math.sqrt(samples_per_pass)
    scales = [
        LossScale(weight, FirstLoss(statistics.fmean(sums) / weight, batching.global_batch_size, sample_noise))
        for weight in weights
    ]
    return _only_one_that_agrees(scales, earlier)


def _only_one_that_agrees(scales: Sequence[LossScale], earlier: Sequence[FirstLoss]) -> LossScale:
    """Return the one of the possible scales whose first loss agrees with all earlier ones, or raise UsageError."""
    agreeing = []
    mismatch = ""
    for scale in scales:
        first = scale.first_loss
        assert first
        others = [other for other in earlier if not first.agrees_with(other)]
        if others:
            mismatch = describe_mismatch(others[0], first)
        else:
            agreeing.append(scale)
    if not agreeing:
        raise UsageError(mismatch)
    if len(agreeing) > 1:
        advice = "" if earlier else " Or begin converge.batches with a size that needs no accumulation."
        _withhold("may or may not divide its loss by the accumulation", advice)
    return agreeing[0]


def _noise(values: Sequence[float]) -> float:
    """Return the standard deviation of a pass's loss as a share of the loss, or 0 if it cannot be told.

    It comes from successive differences, so that the fall of the loss adds little to it.
    """
    finite = [value for value in values if is_finite(value)]
    if len(finite) < 2 or not any(finite):
        return 0.0
    shares = [2 * (later - first) / (abs(later) + abs(first) or 1) for first, later in itertools.pairwise(finite)]
    return math.sqrt(statistics.fmean(share**2 for share in shares) / 2)


def _withhold(obstacle: str, further_advice: str = "") -> NoReturn:
    raise UsageError(f"The script {obstacle}, so its mean loss is not known. {ASK_FOR_METRIC}{further_advice}")
