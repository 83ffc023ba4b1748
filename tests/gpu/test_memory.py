"""What a step holds on the GPU, and `scaling.fit` against CUDA's allocator."""

import pytest
import torch
import torch.distributed as dist

from scaling.execution.cleanup import create_scratch
from scaling.fit.sizing import sizes_of
from scaling.rank import worker
from scaling.rank.probes import memory
from scaling.rank.sources.factory.trainer import Trainer
from tests.gpu.support import need_cuda, need_precision, spec_for
from tests.support import LM, custom

LANGUAGE_MODEL = [*LM, "+model.width=512", "+model.layers=2", "+model.context=128", "batch_size=32"]
WIDE_LAYERS = [*custom("wide_layers", width=2048, layers=16), "device=auto", "precision=bf16"]
SPEECH = ["model=ds2", "precision=fp16", "data.max_duration=7", "batch_size=32"]
SIZED = {
    "lm": [*LANGUAGE_MODEL, "precision=bf16"],
    "lm-fsdp": [*LANGUAGE_MODEL, "strategy=fsdp"],
    "ds2": SPEECH,
    "ds2-fsdp": [*SPEECH, "strategy=fsdp"],
    "ds2-short": ["model=ds2", "precision=fp16"],
    "ds2-short-fsdp": ["model=ds2", "strategy=fsdp"],
    "ddp": WIDE_LAYERS,
    "powersgd": [*WIDE_LAYERS, "ddp.compression=powersgd"],
    "checkpointing": [*WIDE_LAYERS, "strategy=fsdp", "activation_checkpointing=true"],
}


@pytest.fixture(autouse=True)
def _cuda(device):
    need_cuda(device, "only CUDA has an allocator that tells its peak")
    need_precision(device, "bf16")
    # This makes cuBLAS's workspaces, which scaling.fit leaves out.
    torch.nn.Linear(8, 8, device=device)(torch.ones(8, 8, device=device)).sum().backward()


def peak_of_training(spec, folder, device):
    """Return the most that was allocated at a time, from the first step until all shapes have come twice."""
    dist.group.WORLD._wait_for_pending_works()
    dist.all_reduce(torch.ones(1, device=device))  # Only now does NCCL let go of an earlier trainer's tensors.
    memory.release(device)
    before = torch.cuda.memory_allocated(device)
    trainer = Trainer(worker.build(spec, folder, device), spec, device)
    torch.cuda.reset_peak_memory_stats(device)
    for _ in range(2 * spec.timing.warmup):
        trainer.step()
    return torch.cuda.max_memory_allocated(device) - before


def test_fit_tells_the_allocators_peak(device, record_property):
    specs, folders = zip(*(spec_for(device, *keys) for keys in SIZED.values()), strict=True)
    create_scratch(folders[0])
    sized = {name: size.peak_bytes for name, size in zip(SIZED, sizes_of(specs, folders[0]), strict=True)}
    # PowerSGD's callbacks run on 32 streams in turn, and each gets a workspace from cuBLAS.
    peak_of_training(spec_for(device, *SIZED["powersgd"])[0], folders[0], device)
    allocated = {name: peak_of_training(spec, folders[0], device) for name, spec in zip(SIZED, specs, strict=True)}
    record_property("peak bytes", {"allocator": allocated, "fit": sized})
    assert sized == pytest.approx(allocated, rel=0.1)


@pytest.mark.parametrize(
    "keys", [["strategy=fsdp"], ["activation_checkpointing=true"], ["strategy=fsdp", "activation_checkpointing=true"]]
)
def test_forward_leaves_no_16_bit_copy_of_the_model(device, keys):
    spec, folder = spec_for(device, *WIDE_LAYERS, *keys)
    workload = worker.build(spec, folder, device)
    trainer = Trainer(workload, spec, device)
    held = []
    workload.model.register_forward_pre_hook(lambda *_: held.append(torch.cuda.memory_allocated(device)))
    workload.model.register_forward_hook(lambda *_: held.append(torch.cuda.memory_allocated(device)))
    trainer.step()
    trainer.step()
    whole_copy_bytes = 2 * sum(weight.numel() for weight in trainer.parameters)
    assert held[-1] - held[-2] < 0.3 * whole_copy_bytes  # FSDP keeps the last unit that it gathered.
