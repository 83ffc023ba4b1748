"""A factory's workload as a source of steps: our trainer takes each step that the loop asks for."""

import math
from collections.abc import Hashable, Sequence
from typing import TypeVar

import torch
from torch.nn.parallel import DistributedDataParallel

from scaling.errors import UsageError
from scaling.rank.inputs import Inputs
from scaling.rank.loop import Steps
from scaling.rank.peers import Peers
from scaling.rank.sources.factory.trainer import Trainer
from scaling.rank.sources.source import StepSource, WindowTotals
from scaling.rank.strategies.protocol import local_optimizer
from scaling.record.result import Traffic, WorkloadFacts
from scaling.record.spec import Spec
from scaling.workloads.contract import Workload

FIRST_LOSSES = 2  # These come before warm-up may skip any batch. The second shows the effect of the first update.
LOSSES_PER_STACK = 64  # A copy in each step would cost time, and a tensor kept from each step would cost memory.

T = TypeVar("T")


class BadLoss(UsageError):
    """The loss of a timed step was NaN or infinite, first on the rank `rank`."""

    def __init__(self, rank: int, step: int) -> None:
        super().__init__(
            f"The loss was not finite in timed step {step}, and a broken model's speed means nothing. "
            "Lower the learning rate, or try precision=fp32."
        )
        self.rank = rank


class FactorySource(StepSource):
    """Trains a factory's workload step by step, and keeps the losses and the facts that a result needs."""

    def __init__(self, workload: Workload, spec: Spec, device: torch.device, peers: Peers) -> None:
        self._workload = workload
        self._spec = spec
        self._peers = peers
        self.device = device
        self.imbalance = workload.imbalance
        # Count these before a strategy wraps or shards the model.
        self._frozen_parameters = sum(
            weight.numel() for weight in workload.model.parameters() if not weight.requires_grad
        )
        self.trainer = Trainer(workload, spec, device)
        self._feed = self.trainer.feed
        self._accumulation = spec.training.accumulation

        is_benchmark = workload.synthetic or spec.model.is_built_in
        self.inputs = Inputs(takes_digests=spec.gpus > 1 and not is_benchmark)
        if not spec.timing.goal:  # Training to a target has no use for its batches' shapes and sizes.
            self._feed.shapes = []
            self.trainer.inputs = self.inputs

        self._loss_scale = self.trainer.scaler.get_scale()
        self._graphs_before_window = 0
        # The losses stay on the device, since reading one would make the host wait for it.
        self._first_losses: list[torch.Tensor] = []
        self._stacked_losses: list[torch.Tensor] = []
        self._unstacked_losses: list[torch.Tensor] = []

    def run(self, steps: Steps[T]) -> T:
        """Take a training step each time that the generator `steps` yields, and return what it returns."""
        while True:
            try:
                next(steps)
            except StopIteration as end:
                returned: T = end.value
                return returned
            self.step()

    def step(self) -> None:
        """Take one training step, and keep its loss."""
        loss = self.trainer.step()
        self._unstacked_losses.append(loss)
        self.inputs.end_step()
        if len(self._first_losses) < FIRST_LOSSES:
            self._first_losses.append(loss)
        if len(self._unstacked_losses) == LOSSES_PER_STACK:
            self._stack_losses()

    def close(self) -> None:
        """End the worker processes of the workload's DataLoader."""
        self._feed.close()

    def pop_losses(self) -> list[float]:
        """Return the loss of each step since the last call, or since the window opened. This waits for the device."""
        self._stack_losses()
        if not self._stacked_losses:
            return []
        losses = torch.cat(self._stacked_losses).tolist()
        self._stacked_losses = []
        return losses

    @property
    def parameters(self) -> list[torch.nn.Parameter]:
        return self.trainer.parameters

    @property
    def ddp(self) -> DistributedDataParallel | None:
        return self.trainer.strategy.ddp

    def traffic(self) -> Traffic | None:
        """Return what the strategy sends in a step beside DDP's buckets, if anything."""
        return self.trainer.strategy.traffic()

    @property
    def position(self) -> int:
        """Return how many steps' worth of batches have been drawn, including discarded ones."""
        return self._feed.batches_drawn // self._accumulation

    def new_shapes(self) -> list[Hashable]:
        """Return the shapes of the batches since the last call. None are noted once the window has opened."""
        shapes = self._feed.shapes
        if shapes is None:
            return []
        self._feed.shapes = []
        return shapes

    def overflowed(self) -> bool:
        """Return whether fp16's loss scale has fallen since the last call, which means that an update was skipped."""
        previous_scale = self._loss_scale
        self._loss_scale = self.trainer.scaler.get_scale()
        return self._loss_scale < previous_scale

    def empty_loaders(self) -> int:
        """Discard the prefetched batches, and return how many steps it takes for each worker to give a new one."""
        self._feed.discard_prefetched(self._accumulation)
        return math.ceil(self._feed.loaders.workers / self._accumulation)

    def steps_for(self, epochs: int) -> int:
        """Return the number of steps in that many epochs. Raise UsageError if an epoch's length is not known."""
        batches = self._feed.batches_per_pass()
        samples = self._workload.samples_per_epoch
        samples_per_batch = self._spec.training.micro_batch * self._spec.gpus  # on all ranks together
        if batches is not None:
            # A workload may give a few batches, and state the size of a much larger data set. Count by the batches
            # only if they come within one batch of that size, or if no size is stated.
            is_whole_data_set = not samples or (batches + 1) * samples_per_batch > samples
            if is_whole_data_set:
                return math.ceil(epochs * batches / self._accumulation)
        if samples:
            return math.ceil(epochs * samples / (samples_per_batch * self._accumulation))
        raise UsageError(
            f"epochs={epochs}, but Workload.batches has no length. Give Workload(samples_per_epoch=...), or use steps."
        )

    def open_window(self) -> None:
        """Prepare for the timed steps: check the performance switches, and reset the totals and the losses."""
        self.trainer.check_modes()
        if self._spec.timing.stopping.epochs:
            self._feed.restart()
        self._feed.reset_totals()
        self._feed.shapes = None
        self._stacked_losses = []
        self._unstacked_losses = []
        self._graphs_before_window = self.trainer.compiled_graphs or 0

    def totals(self, mark_names: set[str]) -> WindowTotals:
        """Return the totals of the window that has just ended. Raise UsageError if its figures would mislead."""
        self.trainer.check_modes(timed=True)
        # Every rank has the same seed, so batches that are made up without a DataLoader are bound to be equal.
        if not self._feed.loaders.batches_loaded:
            self.inputs.digests.clear()  # Their hashes would only raise a false alarm about identical batches.
        return WindowTotals(
            facts=self._facts(),
            samples=self._feed.samples,
            input=self._feed.totals(),
            work=dict(self._feed.work),
            loss=self._checked_losses(),
            late_compilations=(self.trainer.compiled_graphs or 0) - self._graphs_before_window,
        )

    def _facts(self) -> WorkloadFacts:
        """Describe the model, the optimizer and the data as they were trained. The caller fills in the code's hash."""
        trainer = self.trainer
        workload = self._workload
        data = self._spec.training.data
        optimizer = local_optimizer(trainer.optimizer)
        optimizer_name = type(optimizer).__name__
        if optimizer.defaults.get("fused"):
            optimizer_name += " (fused)"
        first_losses = torch.stack(self._first_losses).tolist()
        return WorkloadFacts(
            parameters=sum(parameter.numel() for parameter in trainer.parameters),
            code_hash="",
            optimizer=optimizer_name,
            dtypes=trainer.dtypes,
            synthetic=bool(workload.synthetic or (data and data.synthetic)),
            samples_per_epoch=int(workload.samples_per_epoch) if workload.samples_per_epoch else None,
            compiled_graphs=trainer.compiled_graphs,
            precision=trainer.precision,
            optimizer_waits=trainer.optimizer_waits,
            first_losses=[loss for loss in first_losses if math.isfinite(loss)],
            state_bytes=trainer.state_bytes,
            frozen_parameters=self._frozen_parameters,
        )

    def _stack_losses(self) -> None:
        """Join the recent steps' losses into one tensor, on the device."""
        if self._unstacked_losses:
            self._stacked_losses.append(torch.stack(self._unstacked_losses))
            self._unstacked_losses = []

    def _checked_losses(self) -> list[float]:
        """Return the losses of the timed steps. Raise BadLoss on all ranks if any rank had one that is not finite.

        A bad loss spreads to every rank within a step, so the error names the rank that had it first.
        """
        losses = self.pop_losses()
        peers_are_simulated = bool(self._spec.timing.search_for_counts)  # in a sharded search for the largest batch
        if peers_are_simulated:  # Their shards of the weights are never filled in, so the losses mean nothing.
            return []
        good_steps_by_rank = self._peers.gather(_count_leading_finite(losses))
        good_steps = min(good_steps_by_rank)
        if good_steps < len(losses):
            raise BadLoss(rank=good_steps_by_rank.index(good_steps), step=good_steps + 1)
        return losses


def _count_leading_finite(values: Sequence[float]) -> int:
    """Return how many values come before the first that is NaN or infinite, or their number if there is none."""
    for index, value in enumerate(values):
        if not math.isfinite(value):
            return index
    return len(values)
