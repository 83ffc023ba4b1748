"""What depends on the device. With --device=cuda they run on a GPU, and otherwise their logic runs on the CPU.

They need neither MLflow, SciPy nor matplotlib.
"""

import dataclasses
import functools
import gc
import shutil
import time
from pathlib import Path

import pytest
import torch

from scaling import worker
from scaling.config.hardware import Shape, shape_in
from scaling.config.request import read_requests
from scaling.config.specs import plan_studies
from scaling.driver import direct
from scaling.launchers.machine import ProbeRequest
from scaling.measure.clock import drain, time_steps
from scaling.measure.trainer import Trainer
from scaling.workloads import graphs
from tests.ranks import one_rank
from tests.support import REPOSITORY, script

pytestmark = pytest.mark.gpu

CPU = torch.device("cpu")
SMALL = ["data.utterances=8", "data.min_duration=0.4", "data.max_duration=0.8", "batch_size=4", "loader_workers=0"]
PADDLE = ["model=ds2_paddle", "model.hidden_size=32", "model.conv_channels=4"]
MODELS = {cell: ["model=ds2_tiny", f"model.cell={cell}"] for cell in ("lstm", "gru", "rnn")} | {"paddle": PADDLE}


@pytest.fixture(scope="module")
def device(pytestconfig):
    with one_rank(pytestconfig.getoption("--device")) as device:
        yield device


def trainer_for(device, *overrides, **tune):
    (plan,) = plan_studies(
        read_requests([*SMALL, "precision=fp32", *overrides]), lambda _: Shape(device.type, [[1]]), ""
    )
    direct.open_study(plan, dry_run=False)
    spec = plan.drafts[0]
    spec = dataclasses.replace(spec, tune=dataclasses.replace(spec.tune, **tune))
    return Trainer(worker.build(spec, plan.folder, device), spec, device), spec, plan.folder


def difference_from_cpu(device, *overrides, steps=1, **tune):
    """Of the last step's loss and gradient, from those of plain float32 on the CPU. The weights stay as they are."""
    trainer, spec, folder = trainer_for(device, *overrides, "model.lr=0", **tune)
    plain = worker.build(dataclasses.replace(spec, tune=type(spec.tune)()), folder, CPU)
    for _, batch in zip(range(steps), plain.batches, strict=False):
        loss, last = trainer.step(), batch
    trainer.check_modes()
    expected_loss = plain.loss(plain.model, last)
    expected = torch.cat(
        [part.flatten() for part in torch.autograd.grad(expected_loss, list(plain.model.parameters()))]
    )
    gradient = torch.cat([parameter.grad.flatten() for parameter in trainer.parameters]).cpu()
    expected *= min(1, plain.clip_norm / expected.norm())
    return abs(loss.item() / expected_loss.item() - 1), ((gradient - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("model", MODELS)
def test_the_device_gives_the_cpus_loss_and_gradient(device, model):
    loss, gradient = difference_from_cpu(device, *MODELS[model])
    assert loss < 1e-4 and gradient < 1e-2


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
@pytest.mark.parametrize("model", ["lstm", "gru", "paddle"])
def test_each_precision_stays_near_float32(device, model, precision):
    if precision != "fp16" and device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < 8:
        pytest.skip(f"{precision} needs Ampere or later")
    if precision == "tf32" and device.type == "cpu":
        pytest.skip("tf32 exists only on GPUs")
    steps = 16 if precision == "fp16" else 1  # to find the loss scale
    loss, gradient = difference_from_cpu(device, *MODELS[model], f"precision={precision}", steps=steps)
    assert loss < 0.02 and gradient < 0.3


@pytest.mark.parametrize("key", ["channels_last", "cudnn_benchmark", "cuda_graphs", "compile"])
def test_tuning_leaves_the_results_as_they_are(device, key, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    if key == "compile" and not shutil.which("g++"):
        pytest.skip("torch.compile needs a C++ compiler")
    if key == "cuda_graphs" and device.type == "cpu":
        monkeypatch.setattr(graphs, "record", record_without_a_gpu)
    # A batch size of its own, since cuDNN keeps the plan that it first chose for a shape.
    size = f"batch_size={5 if key == 'cudnn_benchmark' else 4}"
    loss, gradient = difference_from_cpu(device, *PADDLE, size, "model.rnn_layers=2", steps=3, **{key: True})
    assert loss < 1e-4 and gradient < 1e-2


def record_without_a_gpu(work):
    """As a graph does, it reads the same tensors and writes the same one each time."""
    output = torch.full_like(work(), float("nan"))
    return lambda: output.copy_(work()), output


def test_step_times_are_the_devices_and_add_up_to_the_window(device):
    matrix = torch.randn((8192, 8192) if device.type == "cuda" else (1024, 1024), device=device)
    time_steps(lambda: (matrix @ matrix).sum(), 2, device, lambda: None)
    start = time.perf_counter()
    stretch = time_steps(lambda: (matrix @ matrix).sum(), 20, device, lambda: None)
    drain(device)
    assert sum(stretch.step_s) == pytest.approx(stretch.total_s, rel=0.1)
    assert stretch.total_s == pytest.approx(time.perf_counter() - start, rel=0.2)


def test_only_the_ctc_loss_makes_a_step_wait_for_the_gpu(device):
    if device.type == "cpu":
        pytest.skip("a CPU has no queue to wait for")
    _, spec, folder = trainer_for(device, *PADDLE)
    workload = worker.build(spec, folder, device)
    no_ctc = dataclasses.replace(workload, loss=lambda model, b: model(b.audio, b.audio_lengths.tolist())[0].mean())
    trainer = Trainer(no_ctc, spec, device)
    losses = [trainer.step() for _ in range(3)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses.append(trainer.step())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@pytest.mark.parametrize("compression", ["fp16", "bf16", "powersgd"])
def test_each_compression_trains(device, compression):
    if compression == "bf16" and (device.type == "cpu" or torch.cuda.get_device_capability(device)[0] < 8):
        pytest.skip("the bf16 hook needs NCCL, on Ampere or later")
    trainer, _, _ = trainer_for(device, "model=ds2_tiny", f"ddp.compression={compression}", "ddp.bucket_mb=0.1")
    losses = [trainer.step().item() for _ in range(12)]
    assert losses[-1] < 0.7 * losses[0]


def launched(*overrides):
    (request,) = read_requests(overrides)
    place = direct.find_place(ProbeRequest([request.model], []), 120, None, Path())
    (plan,) = plan_studies([request], functools.partial(shape_in, place), "")
    direct.open_study(plan, dry_run=False)
    (run,) = direct.run_launches(plan.folder, direct.settle_all(plan.drafts, place, plan.folder), place).runs
    assert run.result.status == "ok", run.result.reason
    return run


def test_a_real_launch_of_a_script_sees_its_precision_and_phases(device):
    shutil.copy(REPOSITORY / "tests" / "scripts" / "plain.py", "train.py")
    run = launched(*script("train.py --habits mixed"), f"device={device.type}", "gpus=1", "time_cap_s=1")
    (rank,) = run.result.ranks
    assert (run.spec.precision, rank.environment.backend) == ("fp16", {"cpu": "gloo", "cuda": "nccl"}[device.type])
    assert sum(rank.window.step_s) == pytest.approx(rank.window.window_s, rel=0.1)
    assert all(min(times) > 0 for times in vars(rank.diagnosis.alone).values())


def test_a_real_launch_with_the_largest_batch_and_readings(device):
    gc.collect()
    torch.cuda.empty_cache()
    # On CPU, a global batch keeps the search small. On a GPU, it ends at the memory.
    size = ["model=ds2_tiny", *SMALL, "global_batch_size=8"] if device.type == "cpu" else ["model.hidden_size=512"]
    overrides = [*size, "batch_size=max", "gpus=1", f"device={device.type}", "repeats=1", "peak_tflops=measure"]
    run = launched(*overrides, "time_cap_s=6")
    (rank,) = run.result.ranks
    print(f"batch {run.spec.batch_size}, {run.spec.precision}, {rank.workload.dtypes}, {rank.window.gpu}")
    assert 0 < rank.window.work["flops"] / rank.window.window_s < rank.peak_flops_per_s
    together, step_s = rank.diagnosis.together, rank.window.window_s / run.spec.steps
    assert sum(map(sum, vars(together).values())) / len(together.input_s) == pytest.approx(step_s, rel=0.5)
    assert sum(bucket.bytes for bucket in rank.diagnosis.buckets) == 4 * rank.workload.parameters
    assert rank.environment.backend == {"cpu": "gloo", "cuda": "nccl"}[device.type]
    if device.type == "cpu":
        assert (run.spec.batch_size, rank.window.gpu) == (8, None)
    else:
        assert rank.window.peak_memory_bytes > 0.5 * torch.cuda.get_device_properties(device).total_memory
        assert rank.environment.driver and max(sample.utilization for sample in rank.window.gpu.samples) > 0.2
        assert 20 < rank.window.gpu.energy_j / rank.window.window_s < 1500  # watts
