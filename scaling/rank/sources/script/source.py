"""A user's script as a source of steps: it takes them by itself, and the observer tells of each."""

import itertools
import statistics
import time
from collections.abc import Hashable

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from scaling.rank import marks
from scaling.rank.peers import Peers
from scaling.rank.precision import cudnn_uses_tf32
from scaling.rank.sources.script import checks, sharding
from scaling.rank.sources.script.observer import UNSIZED, Observer, Step
from scaling.rank.sources.source import Source, Totals
from scaling.rank.stale_weights import GatheredWeights
from scaling.rank.strategies.ddp import zero1_traffic
from scaling.rank.strategies.protocol import state_bytes
from scaling.record.result import ScriptFacts, Traffic, WorkloadFacts
from scaling.record.spec import Spec

LEAST_PATIENCE_S, PATIENT_STEPS = 15.0, 5  # ranks that train together end a step at about the same time


class ScriptSource(Source):
    def __init__(self, observer: Observer, spec: Spec, peers: Peers) -> None:
        """Once the script has taken its first step."""
        self._observer, self._spec, self._peers = observer, spec, peers
        self.inputs = observer.inputs
        self.device = checks.device_of(observer, peers, spec)
        checks.check_replicas(observer, spec)
        if observer.is_sharded:
            marks.watch_streams(self.device)
        self._gathered_weights = GatheredWeights(observer.model or nn.Module())
        self._steps: list[Step] = []
        self._state_bytes: int | None = None
        self._opened = self._asked = 0  # places in those
        self._last_end, self._longest_s = time.perf_counter(), 0.0

    def stepped(self, step: Step) -> None:
        self._steps.append(step)
        if len(self._steps) <= checks.CHECKED_STEPS and self._observer.strategy != "deepspeed":  # which hides its own
            weights = itertools.chain(self.parameters, *(one.parameters() for one in self._observer.modules[:1]))
            self._state_bytes = max(self._state_bytes or 0, state_bytes(weights, self._observer.optimizers))
        if len(self._steps) == checks.CHECKED_STEPS:
            self._checked_precision()
            self._gathered_weights.check()
        if len(self._steps) > 1:
            self._longest_s = max(self._longest_s, time.perf_counter() - self._last_end)
            self._peers.patience_s = LEAST_PATIENCE_S + PATIENT_STEPS * self._longest_s
        self._last_end = time.perf_counter()

    @property
    def parameters(self) -> list[torch.Tensor]:
        return self._observer.parameters

    @property
    def ddp(self) -> DistributedDataParallel | None:
        return self._observer.ddp

    def traffic(self) -> Traffic | None:
        return zero1_traffic(self.parameters) if self._observer.strategy == "zero1" else None

    def shapes(self) -> list[Hashable]:
        return [self._observer.shape]

    def overflowed(self) -> bool:
        steps, self._asked = self._steps[self._asked :], len(self._steps)
        return any(step.skipped for step in steps)

    def empty_loaders(self) -> int:
        self._observer.loaders.hold_ahead()
        return 1 + self._observer.loaders.workers

    def open_window(self) -> None:
        self._opened = len(self._steps)
        self._observer.reset_totals()

    def totals(self, marked: set[str]) -> Totals:
        observer, spec, steps = self._observer, self._spec, self._steps[self._opened :]
        checks.check_weights(observer, self._peers, spec)
        if spec.training.global_batch_size and len(steps) >= checks.CHECKED_STEPS:  # it may have changed since
            checks.check_batches(steps, spec)
        script = ScriptFacts(
            precision=self._checked_precision(),
            micro_batch=max(max(step.batches) for step in steps) or spec.training.micro_batch,
            accumulation=statistics.median_high(len(step.batches) for step in steps),
            uses_ddp=self.ddp is not None,
            calls_per_batch=observer.calls_per_batch,
            evaluations=observer.evaluations,
            sharded=observer.is_sharded,
            calls=observer.calls,
            strategy=observer.strategy,
            sample_shape=list(next(iter(observer.shapes))) if len(observer.shapes) == 1 else None,
            cudnn_tf32=cudnn_uses_tf32(observer.modules, observer.parameters, self.device),
        )
        model = observer.model or nn.Module()
        facts = WorkloadFacts(
            parameters=sharding.whole_parameters(model, script.strategy, observer.parameters),
            frozen_parameters=sharding.frozen_parameters(model, script.strategy, observer.parameters),
            code_hash="",
            optimizer=" and ".join(sorted({type(optimizer).__name__ for optimizer in observer.optimizers})),
            dtypes=observer.dtypes,
            synthetic=False,
            samples_per_epoch=self._samples_per_epoch(script.micro_batch),
            script=script,
            state_bytes=self._state_bytes,
        )
        unseen = [] if observer.loaders.loaded else ["input"]  # what comes before the model's call may be anything
        if spec.gpus > 1 and marks.COLLECTIVES not in marked and not (self.ddp and marks.EXCHANGE in marked):
            unseen += ["compute", "straggler", "communication"]
        waits = observer.loaders.totals() if observer.loaders.loaded else None
        work = {"tokens": float(sum(step.tokens for step in steps))} if all(step.tokens for step in steps) else {}
        return Totals(facts=facts, samples=sum(map(self._samples, steps)), input=waits, work=work, unseen=unseen)

    def uncounted_step(self) -> tuple[int, int] | None:
        timing, has_peak = self._spec.timing, self.device.type == "cuda"
        if "flops" in self._spec.model.per_sample or not (has_peak or timing.peak_flops_per_s or timing.measure_peak):
            return None
        return self._samples(self._steps[-1]), self._steps[-1].tokens

    def _samples_per_epoch(self, batch: int) -> int | None:
        """Only where the ranks divide one data set among them. Otherwise a pass of the loader may mean anything."""
        samples, batches = self._observer.loaders.sizes or (0, 0)
        per_step = batch * self._spec.gpus
        return samples if samples and abs(batches * per_step - samples) < per_step else None

    def _checked_precision(self) -> str:
        checks.check_batches(self._steps[: checks.CHECKED_STEPS], self._spec)
        return checks.precision_of(self._observer, self.device, self._spec)

    def _samples(self, step: Step) -> int:
        training = self._spec.training
        if UNSIZED not in step.batches:
            return sum(step.batches)
        return training.micro_batch * (training.accumulation if training.global_batch_size else len(step.batches))
