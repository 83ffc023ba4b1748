"""NCCL's log, from the sandbox's NCCL on two nodes to the finding. The nodes' Slingshot adapter is made up."""

from pathlib import Path

import pytest

from scaling.record.store import load_runs
from tests.support import cli, summary_of

FACTORY = """
import pathlib, torch
from scaling.rank.probes import network
from scaling.workloads import Workload

network.SYSFS = pathlib.Path("sys")

def build(ctx):
    batches = [torch.ones(ctx.batch_size, 4)] * 100
    return Workload(torch.nn.Linear(4, 4), batches, lambda model, batch: model(batch).mean())
"""


@pytest.mark.slow
def test_one_job_whose_plugin_chose_tcp_is_told_so(slurm, gpu_sandbox):
    gpu_sandbox(nccl_net="tcp")
    Path("sys/class/cxi/cxi0").mkdir(parents=True)
    Path("factory.py").write_text(FACTORY)
    job = ["gpus=2", "cluster=slurm", "cluster.gpus_per_node=1", "cluster.wait=true", "repeats=1"]
    workload = ["model=custom", "model.factory=factory.py:build", "warmup=2", "steps=4", "diagnose=false"]
    done = cli("run", *job, *workload, "mlflow.enabled=false")
    assert done.returncode == 0, done.stderr
    (curve,) = summary_of("outputs/default")["curves"]
    (message,) = [finding["message"] for finding in curve["findings"] if finding["code"] == "tcp_fallback"]
    assert "Libfabric (tcp)" in message and "cxi provider" in message
    (run,) = load_runs(Path("outputs/default")).runs
    assert "NCCL INFO" not in run.files.log.read_text()
