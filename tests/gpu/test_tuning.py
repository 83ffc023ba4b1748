import shutil

import pytest
import torch

from tests.gpu.support import PADDLE, difference_from_reference, need_precision, trainer_for


@pytest.mark.parametrize("compression", ["fp16", "bf16", "powersgd"])
def test_each_compression_trains(device, real_values, compression):
    if compression == "bf16":
        need_precision(device, "bf16")
        if device.type == "cpu":
            pytest.skip("the bf16 hook needs NCCL")
    trainer, _, _ = trainer_for(device, "model=ds2_tiny", f"ddp.compression={compression}", "ddp.bucket_mb=0.1")
    losses = [trainer.step().item() for _ in range(12)]
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.slow
@pytest.mark.parametrize("key", ["channels_last", "cudnn_benchmark", "compile"])
def test_tuning_leaves_the_results_as_they_are(device, real_values, key, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    if key == "compile" and not shutil.which("g++"):
        pytest.skip("torch.compile needs a C++ compiler")
    # A batch size of its own, since cuDNN keeps the plan that it first chose for a shape.
    size = f"batch_size={5 if key == 'cudnn_benchmark' else 4}"
    loss, gradient = difference_from_reference(device, *PADDLE, size, "model.rnn_layers=2", steps=3, **{key: True})
    assert loss < 1e-4 and gradient < 1e-2
