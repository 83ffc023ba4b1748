"""The self-test of a forecast: a measured count is hidden, and predicted from the smaller ones."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve, Interval
from scaling.analysis.forecast.links import link_at, of_kind
from scaling.analysis.forecast.predictions import predict
from scaling.analysis.forecast.step_model import WhatIf


@dataclass(frozen=True)
class SelfTest:
    """A check of the method: a measured count's speedup, beside its prediction from the smaller counts alone.

    It is part of `plan --json`.
    """

    gpus: int
    predicted_speedup: float
    speedup_interval: Interval
    measured_speedup: float
    error: float
    held: bool  # Whether the measured speedup lies in the interval.
    used_its_link: bool  # the hidden count's all-reduce, since no smaller count had one of its kind


def up_to(curve: Curve, gpus: int) -> Curve:
    """Return the curve without its counts above `gpus`."""
    return dataclasses.replace(curve, points=[point for point in curve.points if point.gpus <= gpus])


def self_test(curve: Curve, per_node: int | None = None, siblings: Sequence[Curve] = ()) -> SelfTest | None:
    """Check the method: predict a measured count from the smaller ones alone, and return both speedups.

    The largest count that can be predicted in this way is used. Return None if there is none. `per_node` is the number
    of GPUs in a node, and `siblings` are a table's curves at all its batch sizes.
    """
    # The counts were measured on the curve's own nodes, so `per_node` applies only if their size is not known.
    what_if = WhatIf(gpus_per_node=None if curve.gpus_per_node else per_node)
    for hidden in reversed(curve.points[1:]):
        smaller = up_to(curve, hidden.gpus - 1)
        if smaller.points[-1].layout != hidden.layout:
            continue
        prediction = predict(smaller, hidden.gpus, what_if, [up_to(other, hidden.gpus - 1) for other in siblings])
        # The smaller counts may lack the network link that this one uses. Then retry with the link that it measured.
        link = link_at(hidden, curve) if prediction.speedup is None else None
        if link:
            with_link = dataclasses.replace(
                what_if, between_nodes=of_kind([link], across=True), within_node=of_kind([link], across=False)
            )
            prediction = predict(smaller, hidden.gpus, with_link)
        if prediction.speedup and prediction.speedup_interval:
            slowest, fastest = prediction.speedup_interval
            return SelfTest(
                gpus=hidden.gpus,
                predicted_speedup=prediction.speedup,
                speedup_interval=prediction.speedup_interval,
                measured_speedup=hidden.speedup,
                error=prediction.speedup / hidden.speedup - 1,
                held=slowest <= hidden.speedup <= fastest,
                used_its_link=link is not None,
            )
    return None
