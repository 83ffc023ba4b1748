import dataclasses

import pytest
import torch
from torch.profiler import ProfilerActivity

from scaling.rank import marks, worker
from scaling.rank.clock import Timeline, drain
from scaling.rank.probes import link
from scaling.rank.sources.factory.trainer import Trainer
from scaling.rank.step_split import step_marks
from tests.gpu.support import MODELS, trainer_for


def test_the_marks_times_are_those_of_the_profiler(device, record_property):
    """Each phase is given another amount of work. On a GPU, the host is done long before the kernels are."""
    size, steps = 6144 if device.type == "cuda" else 640, 5
    weight = torch.randn(size, size, device=device, requires_grad=True)

    def step():
        batch = weight.detach() @ weight.detach()
        marks.mark(marks.INPUT)
        (batch @ weight @ weight).sum().backward()
        marks.mark(marks.STEP)

    step()
    drain(device)
    kinds = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * (device.type == "cuda")]
    with torch.profiler.profile(activities=kinds) as profiler:
        with marks.recording(timeline := Timeline(device)):
            for _ in range(steps):
                step()
        drain(device)
    products = sorted(
        (one for one in profiler.events() if one.name == "aten::mm"), key=lambda one: one.time_range.start
    )
    times_s = [1e-6 * (one.device_time_total if device.type == "cuda" else one.cpu_time_total) for one in products]
    phases = ["input", *["forward"] * 2, *["backward"] * 3] * steps
    profiled = {phase: sum(s for its, s in zip(phases, times_s, strict=True) if its == phase) for phase in set(phases)}
    marked = step_marks(timeline.spans(), []).totals_s
    record_property("seconds", {"marks": marked, "profiler": profiled})
    for phase, seconds in profiled.items():
        assert 0.97 * seconds < marked[phase] < (1.2 if device.type == "cuda" else 1.6) * seconds


@pytest.mark.parametrize(("model", "precision"), [("lstm", "fp16"), ("paddle", "fp32")])
def test_only_the_ctc_loss_makes_a_marked_step_wait_for_the_gpu(device, model, precision):
    if device.type == "cpu":
        pytest.skip("a CPU has no queue to wait for")
    _, spec, folder = trainer_for(device, *MODELS[model], f"precision={precision}")
    workload = worker.build(spec, folder, device)
    no_ctc = dataclasses.replace(workload, loss=lambda model, b: model(b.audio, b.audio_lengths.tolist())[0].mean())
    trainer = Trainer(no_ctc, spec, device)
    losses = [trainer.step() for _ in range(3)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        with marks.recording(Timeline(device)):
            losses.append(trainer.step())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


def test_the_link_sweep_reaches_the_gradients_size(device):
    """On one rank, which sends nothing. The stage of two ranks measures a real link."""
    assert [one.bytes for one in link.sweep(1 << 20, 5.0, device)] == [256, 2048, 16_384, 131_072, 1 << 20]
