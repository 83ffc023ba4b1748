"""The findings for computing that takes longer on every rank than it ideally would."""

import dataclasses
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.losses import Loss, Slowdown, lost_seconds, slowdown_of
from scaling.analysis.findings.remedies import ByCount, Overrides, gain_from_larger_steps, gain_from_saving, remedies
from scaling.analysis.findings.windows import LongPauses, pause_figures
from scaling.analysis.phrases import advice_to_try
from scaling.analysis.remarks import Cause, Finding
from scaling.analysis.units import duration
from scaling.record.store import Run


@dataclass(frozen=True)
class SlowerCompute(Cause):
    """Every rank computes more slowly than at the baseline, perhaps since they compete for their node."""

    code = "compute_slowdown"

    loss: Loss
    slowdown: Slowdown

    def cause(self) -> str:
        resources = "the host's cores, power or cooling"
        if self.loss.device == "cpu":
            resources = "cores, caches or memory bandwidth"
        return (
            f"{self.loss.amount()} go to computing that slows on every rank: even the fastest takes "
            f"{self.slowdown.text()}. The ranks may be competing for {resources}."
        )

    def remedy(self) -> str | None:
        return advice_to_try(self.remedies)


@dataclass(frozen=True)
class OptimizerDominates(Cause):
    """Under strong scaling, the optimizer's fixed time has become a large part of the step."""

    code = "small_batch"

    loss: Loss
    slowdown: Slowdown
    optimizer_s: float

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to a batch too small beside the optimizer, whose {duration(self.optimizer_s)} "
            f"don't shrink: computing takes {self.slowdown.text()}."
        )

    def remedy(self) -> str | None:
        return advice_to_try(self.remedies)


@dataclass(frozen=True)
class ShrunkBatch(Cause):
    """Under strong scaling, each rank's batch has become too small to compute efficiently."""

    code = "small_batch"

    loss: Loss
    slowdown: Slowdown
    batch: int
    baseline_batch: int

    def cause(self) -> str:
        return (
            f"{self.loss.amount()} go to a batch too small for the device, or else ranks that compete for a node: at "
            f"{self.batch} samples a rank in place of {self.baseline_batch}, computing takes {self.slowdown.text()}."
        )

    def remedy(self) -> str | None:
        return advice_to_try(self.remedies)


def explain_compute(loss: Loss, point: Point, curve: Curve, by_count: ByCount) -> Finding:
    """Return the finding for the efficiency that a point loses to slower computing on every rank.

    The causes are tried in turn: pauses such as checkpoints, then under strong scaling the optimizer or a smaller
    batch, and last ranks that compete for their node. Pauses or the optimizer must explain half of the lost time.
    """
    lost_s = lost_seconds("compute", point)
    pauses = pause_figures(by_count[point.gpus])
    if pauses and pauses.per_step_s > lost_s / 2:
        gain = gain_from_saving(point, pauses.per_step_s / 2)  # From pausing half as often.
        return LongPauses(loss, pauses, rank=None, gain=gain)

    slowdown = slowdown_of("compute", point, curve)
    run = by_count[point.gpus][0]
    training = run.spec.training
    if training.global_batch_size:  # Strong scaling: the ranks divide a fixed batch.
        baseline = by_count[curve.baseline_gpus][0].spec
        slowdown = dataclasses.replace(slowdown, ideal=f"{baseline.gpus}/{point.gpus}")
        optimizer_s = (point.phases_s or {}).get("optimizer", 0.0)
        # Ideally the optimizer's time would shrink with the batch, but it stays the same.
        optimizer_excess_s = optimizer_s * (1 - baseline.gpus / point.gpus)
        once_a_step_s = max(0.0, lost_s - optimizer_excess_s) + (point.parts_s or {}).get("communication", 0.0)
        doubled = {"global_batch_size": 2 * training.global_batch_size}
        larger_batch = remedies(by_count, doubled, gain=gain_from_larger_steps(point, once_a_step_s, factor=2))
        if optimizer_excess_s >= lost_s / 2:
            return OptimizerDominates(loss, slowdown, optimizer_s, remedies=larger_batch)
        baseline_batch = baseline.training.micro_batch
        if training.micro_batch < baseline_batch:
            return ShrunkBatch(loss, slowdown, training.micro_batch, baseline_batch, remedies=larger_batch)
    to_try = remedies(by_count, *_ways_to_compete_less(run), gain=gain_from_saving(point, lost_s))
    return SlowerCompute(loss, slowdown, remedies=to_try[:1])


def _ways_to_compete_less(run: Run) -> list[Overrides]:
    """Return the overrides with which the ranks of a launch would compete less for their node, the best first."""
    training = run.spec.training
    ranks_per_node = run.spec.layout[0]
    ways: list[Overrides] = []
    cores_needed = ranks_per_node * (training.threads + training.loader_workers)
    if cores_needed > run.result.ranks[0].environment.cores:  # Only then would fewer threads or workers help.
        if training.threads > 1:
            ways.append({"threads": training.threads // 2})
        if training.loader_workers > 1:
            ways.append({"loader_workers": training.loader_workers // 2})
    if ranks_per_node > 1:
        ways.append({"cluster.gpus_per_node": ranks_per_node // 2})
    return ways
