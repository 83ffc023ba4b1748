"""Sizing a factory: the trainer takes its own steps on fake tensors."""

import contextlib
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
from torch.optim import Optimizer

from scaling import torch_private
from scaling.errors import UsageError, one_line
from scaling.rank.precision import has_recurrent_layer
from scaling.rank.probes import kernels
from scaling.rank.sizing.batches import largest_batch
from scaling.rank.sizing.operators import FakeTraining
from scaling.rank.sizing.peers import pretend_group
from scaling.rank.sizing.weights import FakeWeights
from scaling.rank.sources.factory.trainer import Trainer
from scaling.rank.strategies.protocol import arguments_of, local_optimizer, state_bytes
from scaling.rank.worker import build
from scaling.record.machine import ALL_PRECISIONS
from scaling.record.serial import load, save
from scaling.record.sizes import MAX_ACCUMULATION, Size, Sizes, SizingRequest
from scaling.record.spec import PerformanceSwitches, Spec, auto_precision

CPU = torch.device("cpu")
MAX_PROCESSES = 4


def main(folder: Path) -> None:
    """Size each spec in the folder's request.json, and write the sizes, or why there are none, to answer.json."""
    specs = load(folder / "request.json", SizingRequest).specs
    processes = min(len(specs), len(os.sched_getaffinity(0)), MAX_PROCESSES)
    try:
        with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
            sizes = pool.map(functools.partial(size_of, study_dir=folder), specs)
            answer = Sizes(list(sizes))
    except UsageError as error:
        answer = Sizes([], str(error))
    except Exception as error:
        traceback.print_exc()
        answer = Sizes([], f"The model's step cannot run on tensors without data: {one_line(error):.300}")
    save(folder / "answer.json", answer)


def size_of(spec: Spec, study_dir: Path) -> Size:
    """Return the memory that the fullest rank needs to train as the spec says, without allocating that memory."""
    torch.set_num_threads(1)
    pretend_group(spec.gpus)
    training = FakeTraining()
    with (
        kernels.imitating_kernels(spec.device, is_sharded=spec.training.traits.shards_weights),
        FakeWeights(training, on_device=False).installed(),
        training.installed(),
    ):
        return _size_one_step(spec, study_dir, training)


def _size_one_step(spec: Spec, study_dir: Path, training: FakeTraining) -> Size:
    """Build the model without data, take a training step on its largest batch, and return the bytes that it held."""
    storages = training.storages
    workload = build(spec, study_dir, CPU)
    # The speech clips' first batches, one for each step of the warm-up, have all the lengths that there are.
    batches = list(itertools.islice(workload.batches, spec.timing.warmup)) if spec.training.data else workload.batches
    largest = largest_batch(batches, min_batches=spec.timing.warmup)
    if largest is None:
        raise UsageError("Workload.batches gave no batch. With drop_last, it needs at least batch_size samples.")
    is_recurrent = has_recurrent_layer(workload.model)
    spec = _spec_for_sizing(spec, is_recurrent)
    activation_bytes_by_pass: list[int] = []

    def loss_that_notes_activations(model: torch.nn.Module, batch: Any) -> torch.Tensor:
        before = storages.bytes_without_gathered_weights
        loss = workload.loss(model, batch)
        activation_bytes_by_pass.append(storages.bytes_without_gathered_weights - before)
        return loss

    sized_workload = dataclasses.replace(workload, batches=[largest.batch], loss=loss_that_notes_activations)
    with training.placing(on_device=True):
        trainer = Trainer(sized_workload, spec, CPU)
        if spec.device == "cuda":
            _update_as_on_a_gpu(trainer.optimizer)
        _create_optimizer_state(trainer)
        # This process is rank 0. Under ZeRO, another rank may hold this much more optimizer state.
        fullest_state_bytes = _fullest_state_bytes(trainer.optimizer)
        extra_state_bytes = fullest_state_bytes - state_bytes(weights=(), optimizers=[trainer.optimizer])
        trainer.optimizer.zero_grad()
        gc.collect()
        model = trainer.model
        storages.track([*model.parameters(), *model.buffers(), *trainer.strategy.own_state(), largest.batch])
        storages.reset_peak()
        training.worst_case.forget_masks()
        trainer.step()
        batch_size = trainer.feed.samples // spec.training.accumulation
        held_state_bytes = trainer.state_bytes
        with contextlib.suppress(Exception):  # A model may insist on its masks' true counts.
            for _ in training.worst_case.further_steps():
                trainer.step()
    return Size(
        parameters=sum(parameter.numel() for parameter in trainer.parameters),
        total_parameters=sum(parameter.numel() for parameter in model.parameters()),
        precision=spec.training.precision,
        state_bytes=held_state_bytes + extra_state_bytes,
        activation_bytes=max([0, *activation_bytes_by_pass]),
        peak_bytes=storages.peak_bytes + extra_state_bytes,
        data=largest.seen,
        dependence=training.dependence(),
        recurrent=is_recurrent,
        batch_size=batch_size,
    )


def _spec_for_sizing(spec: Spec, is_recurrent: bool) -> Spec:
    """Return the spec with precision=auto resolved, and without the settings that sizing cannot or need not run."""
    if spec.training.precision == "auto":
        if spec.device == "cuda":
            spec = spec.but(precision=auto_precision(ALL_PRECISIONS, has_rnn=is_recurrent, compression="none"))
        else:
            spec = spec.but(precision="fp32")
    spec = spec.but(accumulation=min(MAX_ACCUMULATION, spec.training.accumulation), tune=PerformanceSwitches())
    return spec.but(ddp=dataclasses.replace(spec.training.ddp, sync_batch_norm=False))


def _update_as_on_a_gpu(optimizer: Optimizer) -> None:
    """Switch on `foreach` where the optimizer leaves that choice to torch.

    It is the default on a GPU, and takes a temporary as large as the weights.
    """
    for group in (*local_optimizer(optimizer).param_groups, *optimizer.param_groups):
        is_left_to_torch = "foreach" in group and group["foreach"] is None
        if is_left_to_torch and not group.get("fused"):
            group["foreach"] = True


def _create_optimizer_state(trainer: Trainer) -> None:
    """Step this rank's optimizer on gradients of zero, so that it has its state before the step that is sized."""
    for weight in trainer.parameters:
        weight.grad = torch.zeros_like(weight)
    local_optimizer(trainer.optimizer).step()


def _fullest_state_bytes(optimizer: Optimizer) -> int:
    """Return the bytes of optimizer state on the rank that has the most. This rank's optimizer must have taken a step.

    All ranks hold the same, except under ZeRO. It divides all weights among the ranks, and the frozen ones get no
    state. So the optimizer of the rank with the most trainable elements is built and stepped here, to measure it.
    """
    local = local_optimizer(optimizer)
    if local is optimizer:  # There is no ZeRO wrapper.
        return state_bytes(weights=(), optimizers=[local])
    groups_by_rank = torch_private.zero_partition(optimizer)
    fullest_groups = max(groups_by_rank, key=_trainable_elements)
    if fullest_groups is groups_by_rank[0]:  # This process is rank 0.
        return state_bytes(weights=(), optimizers=[local])
    fullest = type(local)([dict(group) for group in fullest_groups], **arguments_of(local))
    fullest.step()
    return state_bytes(weights=(), optimizers=[fullest])


def _trainable_elements(groups: list[dict[str, Any]]) -> int:
    """Return the number of elements that are trained in an optimizer's parameter groups."""
    weights = itertools.chain.from_iterable(group["params"] for group in groups)
    return sum(weight.numel() for weight in weights if weight.requires_grad)
