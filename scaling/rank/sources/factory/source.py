"""A factory's workload as a source of steps: we take each one that the loop asks for."""

import math
from collections.abc import Hashable

import torch
from torch.nn.parallel import DistributedDataParallel

from scaling.errors import UsageError
from scaling.rank.inputs import Inputs
from scaling.rank.peers import Peers
from scaling.rank.sources.factory.trainer import Trainer
from scaling.rank.sources.source import Source, Totals
from scaling.rank.strategies.protocol import local_optimizer
from scaling.record.result import Traffic, WorkloadFacts
from scaling.record.spec import Spec
from scaling.workloads.contract import Workload

FIRST_LOSSES = 2  # before warm-up may pass over any batch. The second shows the first update
LOSSES_AT_ONCE = 64  # a copy in each step would cost time, and a tensor kept from each step memory


class BadLoss(UsageError):
    def __init__(self, rank: int, step: int) -> None:
        super().__init__(
            f"The loss was not finite in timed step {step}, and a broken model's speed means nothing. "
            "Lower the learning rate, or try precision=fp32."
        )
        self.rank = rank


class FactorySource(Source):
    def __init__(self, workload: Workload, spec: Spec, device: torch.device, peers: Peers) -> None:
        self._workload, self._spec, self._peers = workload, spec, peers
        self.device, self.imbalance = device, workload.imbalance
        frozen_parameters = sum(weight.numel() for weight in workload.model.parameters() if not weight.requires_grad)
        self.trainer = Trainer(workload, spec, device)
        self._feed, self._accumulation = self.trainer.feed, spec.training.accumulation
        self._feed.shapes = []
        is_benchmark = workload.synthetic or spec.model.is_built_in
        self.inputs = Inputs(takes_digests=spec.gpus > 1 and not is_benchmark)
        self.trainer.inputs = self.inputs
        self._frozen_parameters = frozen_parameters
        self._loss_scale, self._graphs = self.trainer.scaler.get_scale(), 0
        self._losses: list[torch.Tensor] = []  # in stacks
        self._latest: list[torch.Tensor] = []
        self._first: list[torch.Tensor] = []

    def step(self) -> None:
        self._latest.append(self.trainer.step())
        self.inputs.end_step()
        if len(self._first) < FIRST_LOSSES:
            self._first.append(self._latest[-1])
        if len(self._latest) == LOSSES_AT_ONCE:
            self._stack_losses()

    @property
    def parameters(self) -> list[torch.nn.Parameter]:
        return self.trainer.parameters

    @property
    def ddp(self) -> DistributedDataParallel | None:
        return self.trainer.strategy.ddp

    def traffic(self) -> Traffic | None:
        return self.trainer.strategy.traffic()

    @property
    def position(self) -> int:
        return self._feed.drawn // self._accumulation

    def shapes(self) -> list[Hashable]:
        shapes, self._feed.shapes = self._feed.shapes, None if self._feed.shapes is None else []
        return shapes or []

    def overflowed(self) -> bool:
        before, self._loss_scale = self._loss_scale, self.trainer.scaler.get_scale()
        return self._loss_scale < before

    def empty_loaders(self) -> int:
        self._feed.discard_prefetched(self._accumulation)
        return math.ceil(self._feed.loaders.workers / self._accumulation)

    def steps_for(self, epochs: int) -> int:
        batches, samples = self._feed.batches_per_pass(), self._workload.samples_per_epoch
        per_batch = self._spec.training.micro_batch * self._spec.gpus
        # A few batches may stand for a data set that is much larger.
        if batches is not None and (not samples or (batches + 1) * per_batch > samples):
            return math.ceil(epochs * batches / self._accumulation)
        if samples:
            return math.ceil(epochs * samples / (per_batch * self._accumulation))
        raise UsageError(
            f"epochs={epochs}, but Workload.batches has no length. Give Workload(samples_per_epoch=...), or use steps."
        )

    def open_window(self) -> None:
        self.trainer.check_modes()
        if self._spec.timing.stopping.epochs:
            self._feed.restart()
        self._feed.reset_totals()
        self._feed.shapes, self._losses, self._latest = None, [], []
        self._graphs = self.trainer.compiled_graphs or 0

    def totals(self, marked: set[str]) -> Totals:
        trainer, workload, data = self.trainer, self._workload, self._spec.training.data
        trainer.check_modes(timed=True)
        if not self._feed.loaders.loaded:  # Every rank has the same seed, so made-up batches are bound to be equal.
            self.inputs.digests.clear()
        optimizer = local_optimizer(trainer.optimizer)
        facts = WorkloadFacts(
            parameters=sum(parameter.numel() for parameter in trainer.parameters),
            code_hash="",
            optimizer=type(optimizer).__name__ + " (fused)" * bool(optimizer.defaults.get("fused")),
            dtypes=trainer.dtypes,
            synthetic=bool(workload.synthetic or (data and data.synthetic)),
            samples_per_epoch=int(workload.samples_per_epoch) if workload.samples_per_epoch else None,
            compiled_graphs=trainer.compiled_graphs,
            precision=trainer.precision,
            optimizer_waits=trainer.optimizer_waits,
            first_losses=[loss for loss in torch.stack(self._first).tolist() if math.isfinite(loss)],
            state_bytes=trainer.state_bytes,
            frozen_parameters=self._frozen_parameters,
        )
        return Totals(
            facts=facts,
            samples=self._feed.samples,
            input=self._feed.totals(),
            work=dict(self._feed.work),
            loss=self._checked_losses(),
            late_compilations=(trainer.compiled_graphs or 0) - self._graphs,
        )

    def _stack_losses(self) -> None:
        self._losses += [torch.stack(self._latest)] if self._latest else []
        self._latest = []

    def _checked_losses(self) -> list[float]:
        """A bad loss spreads to every rank within a step, so the ranks agree on which of them had it first."""
        self._stack_losses()
        loss = torch.cat(self._losses).tolist()
        if self._spec.timing.search_for_counts:  # its peers were made up, and so were their weights
            return []
        firsts = self._peers.gather(next((step for step, one in enumerate(loss) if not math.isfinite(one)), len(loss)))
        if (step := min(firsts)) < len(loss):
            raise BadLoss(firsts.index(step), step + 1)
        return loss
