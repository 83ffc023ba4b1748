"""The machine's topology is made up. The binding is real."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import REPOSITORY

RANK = """
import os, pathlib, types, pynvml, torch
from scaling.rank.probes import numa, nvml
from scaling.rank.probes.environment import describe_environment
from tests.ranks import made_up_nvml

numa.SYSFS = pathlib.Path("sys")
pynvml.nvmlDeviceGetPciInfo = lambda gpu: types.SimpleNamespace(busId="00000000:DC:00.0")
with made_up_nvml():
    numa.bind(nvml.pci_address("GPU-mine"))
loader = torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda _: sorted(os.sched_getaffinity(0)))
print(describe_environment(torch.device("cpu")).numa_node, *loader)
"""


def bind_to(cores):
    Path("sys/bus/pci/devices/0000:dc:00.0").mkdir(parents=True)
    Path("sys/bus/pci/devices/0000:dc:00.0/numa_node").write_text("1\n")
    for name in ("cpulist", *(f"cpu{core}" for core in cores)):
        Path("sys/devices/system/node/node1", name).mkdir(parents=True)
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY)}
    return subprocess.run([sys.executable, "-c", RANK], env=environment, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="binding shows only with two cores or more")
def test_a_rank_and_its_loader_keep_to_the_jobs_cores_on_the_gpus_node():
    last = max(os.sched_getaffinity(0))
    assert bind_to([last, 9999]).stdout == f"1 [{last}]\n"


@pytest.mark.slow
def test_a_job_with_no_core_there_is_told_what_to_ask_for():
    assert "cluster.exclusive=true" in bind_to([9999]).stderr
