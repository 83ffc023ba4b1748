import dataclasses
import functools
from pathlib import Path

import pytest
import torch

from scaling.config.hardware import Shape, shape_in
from scaling.config.request import read_requests
from scaling.config.specs import open_study, plan_studies
from scaling.execution import here as local
from scaling.rank import worker
from scaling.rank.probes.environment import describe_gpu
from scaling.rank.sources.factory.trainer import Trainer
from scaling.record.machine import ProbeRequest
from scaling.workloads.ds2 import DeepSpeech2
from tests import reference

CPU = torch.device("cpu")
BACKENDS = {"cpu": "gloo", "cuda": "nccl"}
SMALL = ["data.utterances=8", "data.min_duration=0.4", "data.max_duration=0.8", "batch_size=4", "loader_workers=0"]
PADDLE = ["model=ds2_paddle", "model.hidden_size=32", "model.conv_channels=4"]
MODELS = {cell: ["model=ds2_tiny", f"model.cell={cell}"] for cell in ("lstm", "gru", "rnn")} | {"paddle": PADDLE}


def need_precision(device, precision):
    if device.type == "cuda" and precision not in describe_gpu(device).precisions:
        pytest.skip(f"this GPU has no {precision}")


def need_cuda(device, why):
    if device.type == "cpu":
        pytest.skip(why)


def spec_for(device, *overrides):
    """Return a small launch on one rank, and its study's folder."""
    requests = read_requests([*SMALL, "precision=fp32", *overrides])
    (plan,) = plan_studies(requests, lambda _: Shape(device.type, [[1]]))
    open_study(plan)
    return plan.drafts[0], plan.folder


def trainer_for(device, *overrides, **tune):
    spec, folder = spec_for(device, *overrides)
    spec = spec.but(tune=dataclasses.replace(spec.training.tune, **tune))
    return Trainer(worker.build(spec, folder, device), spec, device), spec, folder


def difference_from_reference(device, *overrides, steps=1, **tune):
    """Of the last step's loss and gradient, from those of tests/reference.py in float32 on the CPU.

    The weights stay as they are.
    """
    trainer, spec, folder = trainer_for(device, *overrides, "model.lr=0", **tune)
    plain = worker.build(spec.but(tune=type(spec.training.tune)()), folder, CPU)
    kind = reference.PackedDeepSpeech2 if isinstance(plain.model, DeepSpeech2) else reference.LoopedPaddle
    model = kind.copy_of(plain.model)
    for _, batch in zip(range(steps), plain.batches, strict=False):
        loss, last = trainer.step(), batch
    trainer.check_modes()
    expected_loss = reference.loss(model, last)
    parameters = [model.get_parameter(name) for name, _ in plain.model.named_parameters()]
    expected = torch.cat([part.flatten() for part in torch.autograd.grad(expected_loss, parameters)])
    gradient = torch.cat([parameter.grad.flatten() for parameter in trainer.parameters]).cpu()
    expected *= min(1, plain.clip_norm / expected.norm())
    return abs(loss.item() / expected_loss.item() - 1), ((gradient - expected).norm() / expected.norm()).item()


def launched(*overrides):
    (run,) = launches(*overrides)
    assert (run.result.status, run.result.reason) == ("ok", None), run.files.log.read_text()[-3000:]
    return run


def launches(*overrides):
    """What scaling.run does, up to its report."""
    (request,) = read_requests([*overrides, "repeats=1"])
    place = local.find_place(ProbeRequest([request.spec.model], []), 120, None, Path())
    place.check()
    (plan,) = plan_studies([request], functools.partial(shape_in, place))
    open_study(plan)
    return local.run_launches(plan.folder, local.settle_all(plan.drafts, place, plan.folder), place)
