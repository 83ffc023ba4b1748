import pytest
import torch

from scaling.execution.sizing import sizes_of
from tests.gpu.support import trainer_for
from tests.support import LM

KEYS = [*LM, "+model.width=512", "+model.layers=2", "+model.context=128"]


@pytest.mark.parametrize("strategy", ["zero1", "fsdp"])
def test_a_strategy_gives_ddps_losses(device, strategy):
    if device.type == "cpu" and torch.__version__ < "2.7" and strategy == "fsdp":
        pytest.skip("FSDP on CPU ranks needs a later torch")
    trainers = [trainer_for(device, *LM, f"strategy={one}")[0] for one in ("ddp", strategy)]
    expected, found = ([trainer.step().item() for _ in range(3)] for trainer in trainers)
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "keys",
    [[*KEYS, "precision=bf16"], [*KEYS, "strategy=fsdp"], ["model=ds2", "precision=fp16", "data.max_duration=7"]],
)
def test_fit_tells_the_allocators_peak(device, keys, record_property):
    if device.type == "cpu":
        pytest.skip("only CUDA has an allocator that tells its peak")
    before = torch.cuda.memory_allocated(device)
    trainer, spec, folder = trainer_for(device, *keys, "batch_size=32")
    for _ in range(spec.timing.warmup):
        trainer.step()
    torch.cuda.reset_peak_memory_stats(device)
    for _ in range(spec.timing.warmup):
        trainer.step()
    peak, (size,) = torch.cuda.max_memory_allocated(device) - before, sizes_of([spec.but(micro_batch=32)], folder)
    record_property("peak bytes", {"allocator": peak, "fit": size.peak_bytes})
    assert size.peak_bytes == pytest.approx(peak, rel=0.1)
