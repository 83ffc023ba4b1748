"""`fit` on scripts."""

import subprocess
import sys
from pathlib import Path

import pytest

from scaling import api
from scaling.errors import UsageError
from scaling.fit.api import _check_script
from scaling.record.runtime import Runtime
from tests.support import REPOSITORY, SPEC

SIZED = REPOSITORY / "tests" / "scripts" / "sized.py"
# It needs bf16 from its launcher, and has a module `scaling` of its own.
ACCELERATED = """
import accelerate, scaling, torch
accelerator = accelerate.Accelerator()
model = torch.nn.Linear(scaling.WIDTH, scaling.WIDTH)
model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters()))
for _ in range(3):
    accelerator.backward(model(torch.ones(4, scaling.WIDTH, device=accelerator.device)).sum())
    optimizer.step()
"""
CACHING = """
import os, numpy, torch
features = torch.nn.Linear(4, 4)(torch.ones(4, 4))
numpy.save(os.environ["HF_DATASETS_CACHE"] + "/features.npy", features.detach().numpy())
"""
ENDLESS = """
import torch
while True:
    for batch in torch.utils.data.DataLoader(torch.ones(7, 4), batch_size=8, drop_last=True):
        pass
"""


def keys_for(command, *keys):
    return ["model=script", f"model.command='{command}'", "cluster=local", *keys]


@pytest.mark.slow
def test_a_script_is_sized_at_its_longest_batch_as_the_allocator_has_it(gpu_sandbox):
    arguments = "--batch 32 --width 1024"
    fit = api.fit(keys_for(f"{SIZED} {arguments}", "gpus=1"))
    assert not Path("progress.txt").exists()
    (row,) = fit.rows
    assert (row.strategy, row.precision, row.batch_size, row.upper_bound) == ("ddp", "bf16", 32, True)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    output = subprocess.check_output([*torchrun, "--local-addr=127.0.0.1", SIZED, *arguments.split()], text=True)
    assert row.peak_bytes == pytest.approx(int(output.split()[-1]), rel=0.1)


@pytest.mark.slow
def test_a_launchers_flags_are_heeded_in_the_sites_own_python():
    pytest.importorskip("accelerate")
    Path("job").mkdir()
    Path("job/train.py").write_text(ACCELERATED)
    Path("job/scaling.py").write_text("WIDTH = 65536")
    command = "accelerate launch --multi_gpu --num_processes {gpus} --mixed_precision bf16 job/train.py"
    (row,) = api.fit(keys_for(command, "gpus=2", f"cluster.python={sys.executable}", "cluster.wrapper=env")).rows
    assert (row.strategy, row.precision, row.parameters, row.upper_bound) == ("ddp", "bf16", 65536 * 65537, False)


@pytest.mark.slow
def test_the_hosts_memory_and_caches_are_safe(call, monkeypatch, tmp_path):
    Path("large.py").write_text("import numpy, time; weights = numpy.ones(10**8); time.sleep(60)")
    done = call("fit", *keys_for("large.py", "gpus=1"), "--host-memory", "0.7GB")
    assert done.returncode == 2 and "held over 0.7 GB" in done.stderr
    cache = tmp_path / "my_cache"
    cache.mkdir()
    monkeypatch.setenv("HF_DATASETS_CACHE", str(cache))
    Path("caching.py").write_text(CACHING)
    done = call("fit", *keys_for("caching.py", "gpus=1"))
    assert "would store made-up values" in done.stderr and not list(cache.iterdir())


@pytest.mark.slow
def test_an_endless_loop_over_empty_epochs_is_ended(call):
    Path("endless.py").write_text(ENDLESS)
    done = call("fit", *keys_for("endless.py", "gpus=1", "startup_timeout_s=200"))
    assert done.returncode == 2 and "fewer samples than one batch" in done.stderr


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (keys_for(f"deepspeed {SIZED}"), "DeepSpeed cannot be sized"),
        (keys_for(SIZED, "batch_size=max", "--memory", "80GB"), "only through {batch_size}"),
        (keys_for(f"{SIZED} --batch {{batch_size}}", "batch_size=max"), "--memory 80GB"),
    ],
)
def test_what_cannot_be_sized_is_refused_with_the_reason(call, keys, message):
    done = call("fit", *keys)
    assert done.returncode == 2 and message in done.stderr


def test_a_container_that_only_srun_starts_is_refused():
    _check_script(SPEC.but(runtime=Runtime(srun_flags=["--cpu-bind=cores"])))
    with pytest.raises(UsageError, match="exists only under srun"):
        _check_script(SPEC.but(runtime=Runtime(srun_flags=["--environment=site"])))
