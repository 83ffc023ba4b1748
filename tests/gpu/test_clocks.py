import dataclasses
import time

import pytest
import torch

from scaling.rank import worker
from scaling.rank.clock import drain, time_steps
from scaling.rank.probes import link
from scaling.rank.sources.factory.trainer import Trainer
from tests.gpu.support import MODELS, trainer_for


def test_step_times_are_the_devices_and_add_up_to_the_window(device):
    matrix = torch.randn((8192, 8192) if device.type == "cuda" else (1024, 1024), device=device)
    time_steps(lambda: (matrix @ matrix).sum(), 2, device, lambda: None)
    start = time.perf_counter()
    stretch = time_steps(lambda: (matrix @ matrix).sum(), 20, device, lambda: None)
    drain(device)
    assert sum(stretch.step_s) == pytest.approx(stretch.total_s, rel=0.1)
    assert stretch.total_s == pytest.approx(time.perf_counter() - start, rel=0.2)


@pytest.mark.parametrize(("model", "precision"), [("lstm", "fp16"), ("paddle", "fp32")])
def test_only_the_ctc_loss_makes_a_step_wait_for_the_gpu(device, model, precision):
    if device.type == "cpu":
        pytest.skip("a CPU has no queue to wait for")
    _, spec, folder = trainer_for(device, *MODELS[model], f"precision={precision}")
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


def test_the_link_sweep_reaches_the_gradients_size(device):
    """On one rank, which sends nothing. The stage of two ranks measures a real link."""
    assert [one.bytes for one in link.sweep(1 << 20, 5.0, device)] == [256, 2048, 16_384, 131_072, 1 << 20]
