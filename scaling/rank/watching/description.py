"""What a watched job trains, as its first steps show, and whether its figures would mislead."""

import collections
import dataclasses
import math
import os
import statistics
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from scaling.rank.inputs import DIGESTED_STEPS, digest_of, tensors_in
from scaling.rank.probes.environment import describe_environment
from scaling.rank.sources.script import checks, facts
from scaling.rank.sources.script.observer import Observer
from scaling.rank.sources.script.step import Step
from scaling.rank.strategies.ddp import compression_of
from scaling.record.secret_patterns import hide_secrets
from scaling.record.secrets import clean_text
from scaling.record.watched.log import Training

DESCRIBED_AT_STEPS = (1, 3, 8, 32)  # Each description walks the model, so they are few and early.
MIN_USUAL_SHARE = 0.7  # of the batches that have one size. With fewer, the sizes vary.
LAUNCHERS_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")


class Description:
    """Follows the first steps of a training, and keeps `training` up to date with them."""

    def __init__(self, observer: Observer, world_size: int, ranks_per_replica: int | None) -> None:
        self._observer = observer
        self._world_size = world_size
        self._stated_ranks_per_replica = ranks_per_replica
        self.layout = observer.layout
        self.device = _device_of(observer)
        environment = describe_environment(self.device)
        starred = hide_secrets(environment.variables, lambda secret: "***")
        variables = {name: clean_text(value) for name, value in starred.items()}
        self._environment = dataclasses.replace(environment, variables=variables)
        self.problem = _problem_of(observer, self.device)
        self._steps: list[Step] = []
        self._state_bytes: int | None = None
        self._exchanges_before = observer.exchanges
        self._digests = _Digests(observer) if world_size > 1 else None
        self.training: Training

    def add_step(self, step: Step) -> None:
        """Note a step that has just ended, if it is one of the first."""
        if len(self._steps) >= DESCRIBED_AT_STEPS[-1]:
            return
        self._steps.append(step)
        if self._digests:
            self._digests.end_step()
        if len(self._steps) in DESCRIBED_AT_STEPS:
            self.training = self._describe()

    def _describe(self) -> Training:
        """Return the description that the steps so far give."""
        observer = self._observer
        steps = self._steps[1:] or self._steps  # The first step may have begun before we looked.
        precision = facts.precision_of(observer, self.device)
        if precision == "fp32" and facts.runs_cudnn_in_tf32(observer, self.device):
            precision = "tf32"
        sizes = [size for step in steps for size in step.batches]
        usual_size, times_seen = collections.Counter(sizes).most_common(1)[0]
        batches_vary = times_seen < MIN_USUAL_SHARE * len(sizes)
        script = facts.script_facts(observer, steps, self.device, precision, stated_batch=0)
        script = dataclasses.replace(script, micro_batch=round(statistics.fmean(sizes)) if batches_vary else usual_size)
        held_bytes = facts.held_state_bytes(observer)
        if held_bytes is not None:
            self._state_bytes = max(self._state_bytes or 0, held_bytes)
        ddp = observer.ddp
        loaders = observer.loaders
        digests = list(self._digests.digests) if self._digests else []
        digests_are_of_input = not (self._digests and self._digests.used_loader)
        evidence = self.layout.evidence(observer.trained(), digests, digests_are_of_input=digests_are_of_input)
        shown_ranks = math.prod(len(ranks) for kind, ranks in evidence.groups.items() if kind != "ep")
        replicas = max(1, self._world_size // (self._stated_ranks_per_replica or shown_ranks))
        return Training(
            device=self.device.type,
            environment=self._environment,
            workload=facts.workload_facts(observer, script, replicas, self._state_bytes),
            batches_vary=batches_vary,
            batch_digests=digests,
            loader_workers=loaders.workers if loaders.batches_loaded else None,
            prefetch_batches=loaders.prefetch_batches,
            exchanges=max(1, round((observer.exchanges - self._exchanges_before) / len(steps))),
            compression=None if ddp is None else compression_of(ddp),
            traffic=facts.traffic_of(observer),
            layout=evidence,
        )


class _Digests:
    """Hashes the first batch of the first steps, where that needs no wait for a GPU.

    Of a model on a GPU, the loader's batch stands in for the input, provided that it has as many samples.
    """

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.digests: list[str] = []
        self.used_loader = False
        self._steps = 0
        self._step_has_one = False
        self._loaded: collections.deque[tuple[int, str | None]] = collections.deque(maxlen=1)  # its samples and hash
        observer.on_input = self._on_input
        observer.loaders.on_batch = self._on_loaded

    def end_step(self) -> None:
        """Begin the next step. After the first few, stop looking at batches."""
        self._steps += 1
        self._step_has_one = False
        if self._steps >= DIGESTED_STEPS:
            self._observer.on_input = None
            self._observer.loaders.on_batch = None

    def _on_loaded(self, batch: Any) -> None:
        tensors = [tensor for tensor in tensors_in(batch) if tensor.ndim and tensor.is_cpu]
        if tensors:
            self._loaded.append((len(tensors[0]), digest_of(tensors)))

    def _on_input(self, tensors: Sequence[torch.Tensor]) -> None:
        if self._step_has_one or not tensors:
            return
        self._step_has_one = True
        digest = None
        if all(tensor.is_cpu for tensor in tensors):
            digest = digest_of(tensors)
        elif self._loaded:
            self.used_loader = True
            samples, loaded_digest = self._loaded.pop()
            digest = loaded_digest if samples == len(tensors[0]) else None
        if digest:
            self.digests.append(digest)


def _all_weights(observer: Observer) -> list[torch.Tensor]:
    """Return the optimizers' weights and the model's. An optimizer may work on copies that it keeps on the host."""
    model = observer.model
    return [*observer.parameters, *([] if model is None else model.parameters())]


def _device_of(observer: Observer) -> torch.device:
    """Return the device that the job trains on: the first accelerator that has a weight, or else the CPU."""
    for weight in _all_weights(observer):
        if weight.device.type not in ("cpu", "meta"):
            return weight.device
    if torch.cuda.is_initialized() and observer.is_sharded:  # Its weights rest on the host between their uses.
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def _problem_of(observer: Observer, device: torch.device) -> str | None:
    """Return why this rank's figures would give a wrong rate or a wrong count, or None if nothing shows that."""
    if device.type not in ("cpu", "cuda"):
        return f"It trains on a device of the kind {device.type}, whose steps cannot be timed."
    gpus = {weight.device for weight in _all_weights(observer) if weight.is_cuda}
    spreads_batches = any(isinstance(part, nn.DataParallel) and len(part.device_ids) > 1 for part in observer.modules)
    if len(gpus) > 1 or spreads_batches:
        return "It uses several GPUs in one rank, so its count would be wrong. Give each rank one."
    launched_with_others = any(os.environ.get(name, "1") not in ("", "1") for name in LAUNCHERS_SIZES)
    if launched_with_others and not dist.is_initialized():
        return f"It was launched as one of several ranks and joined no process group, {checks.LOOKS_PERFECT}."
    return None
