"""The process behind `scaling.fit`: the trainer's own steps, on tensors without data and among made-up peers."""

import dataclasses
import functools
import gc
import itertools
import multiprocessing
import os
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from scaling.errors import UsageError, one_line
from scaling.rank.probes import fake, kernels
from scaling.rank.sources.factory.feed import shapes_in
from scaling.rank.sources.factory.trainer import Trainer
from scaling.rank.strategies.protocol import arguments_of, local_optimizer, state_bytes
from scaling.rank.worker import build
from scaling.record.serial import load, save
from scaling.record.sizes import Size, Sizes, SizingRequest
from scaling.record.spec import WITH_FSDP, Spec, Tuning, auto_precision

CPU = torch.device("cpu")
BATCHES_SEEN, MOST_PROCESSES = 8, 4


def main(folder: Path) -> None:
    specs = load(folder / "request.json", SizingRequest).specs
    processes = min(len(specs), len(os.sched_getaffinity(0)), MOST_PROCESSES)
    try:
        with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
            answer = Sizes(list(pool.map(functools.partial(size_of, study_dir=folder), specs)))
    except UsageError as error:
        answer = Sizes([], str(error))
    except Exception as error:
        traceback.print_exc()
        answer = Sizes([], f"The model's step cannot run on tensors without data: {one_line(error):.300}")
    save(folder / "answer.json", answer)


def size_of(spec: Spec, study_dir: Path) -> Size:
    torch.set_num_threads(1)
    kernels.install(spec.device)
    kernels.is_sharded = spec.training.strategy in WITH_FSDP
    fake.pretend_group(spec.gpus)
    memory, activations = fake.Weightless(), [0]
    with memory.building():
        workload = build(spec, study_dir, CPU)
    batches = list(itertools.islice(workload.batches, max(BATCHES_SEEN, spec.timing.warmup)))
    largest = max(batches, key=lambda batch: sum(shape.numel() for shape in shapes_in(batch)), default=None)
    recurrent = any(isinstance(layer, torch.nn.RNNBase) for layer in workload.model.modules())
    if spec.training.precision == "auto":
        precision = auto_precision(8, has_rnn=recurrent, compression="none") if spec.device == "cuda" else "fp32"
        spec = spec.but(precision=precision)

    def loss(model: torch.nn.Module, batch: Any) -> torch.Tensor:
        before = memory.live - memory.gathered
        value = workload.loss(model, batch)
        activations.append(memory.live - memory.gathered - before)
        return value

    sized = dataclasses.replace(workload, batches=[largest] * bool(batches), loss=loss)
    # A second batch runs beside the first one's gradients, and further ones add nothing.
    spec = spec.but(accumulation=min(2, spec.training.accumulation), tune=Tuning())
    spec = spec.but(ddp=dataclasses.replace(spec.training.ddp, sync_batch_norm=False))
    with memory.training():
        trainer = Trainer(sized, spec, CPU)
        inner = local_optimizer(trainer.optimizer)
        for group in (*inner.param_groups, *trainer.optimizer.param_groups):
            if spec.device == "cuda" and group.get("foreach", False) is None and not group.get("fused"):
                group["foreach"] = True  # a GPU's default, which takes a temporary as large as the weights
        for weight in trainer.parameters:  # so that the optimizer has its state in the one step that follows
            weight.grad = torch.zeros_like(weight)
        inner.step()
        elsewhere = _fullest_state_bytes(trainer.optimizer) - state_bytes((), [inner])
        trainer.optimizer.zero_grad()
        gc.collect()
        memory.hold([*trainer.model.parameters(), *trainer.model.buffers(), *trainer.strategy.own_state(), largest])
        memory.peak = memory.live
        trainer.step()
    return Size(
        parameters=sum(parameter.numel() for parameter in trainer.parameters),
        total_parameters=sum(parameter.numel() for parameter in trainer.model.parameters()),
        precision=spec.training.precision,
        state_bytes=trainer.state_bytes + elsewhere,
        activation_bytes=max(activations),
        peak_bytes=memory.peak + elsewhere,
        shapes_vary=len({tuple(shapes_in(batch)) for batch in batches}) > 1,
        reads_values=memory.read_a_value,
        recurrent=recurrent,
    )


def _fullest_state_bytes(optimizer: Any) -> int:
    """Return the optimizer's state on the rank that has the most. This rank's optimizer must have taken a step.

    ZeRO deals out frozen weights too, which get no state, so one rank's state does not tell another's.
    """
    inner = local_optimizer(optimizer)
    if inner is optimizer:
        return state_bytes((), [inner])
    partition = optimizer._partition_parameters()
    fullest = max(partition, key=_trainable_elements)
    if fullest is not partition[0]:
        inner = type(inner)([dict(group) for group in fullest], **arguments_of(inner))
        inner.step()
    return state_bytes((), [inner])


def _trainable_elements(groups: list[dict[str, Any]]) -> int:
    return sum(weight.numel() for group in groups for weight in group["params"] if weight.requires_grad)
