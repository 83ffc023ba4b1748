import pytest
import torch

from scaling.workloads.speech import graphs
from scaling.workloads.speech.recurrence import SummedBidirectional
from tests.ranks import one_rank


@pytest.fixture(scope="session")
def device_type(pytestconfig):
    return pytestconfig.getoption("--device")


@pytest.fixture(scope="module")
def device(device_type):
    """With a process group of one rank."""
    with one_rank(device_type) as device:
        yield device


@pytest.fixture
def cuda_branches(device, monkeypatch):
    if device.type == "cpu":
        monkeypatch.setattr(SummedBidirectional, "on_cpu", SummedBidirectional.on_gpu)
        monkeypatch.setattr(graphs, "record", record_without_a_gpu)


def record_without_a_gpu(work):
    """As a graph does, it reads the same tensors and writes the same one each time."""
    output = torch.full_like(work(), float("nan"))
    return lambda: output.copy_(work()), output
