import os

import pytest

from scaling.errors import UsageError
from scaling.rank.probes import numa
from scaling.rank.probes.environment import describe_environment, gpu_pci_address


def test_a_rank_is_bound_next_to_its_gpu(device, monkeypatch, record_property):
    if device.type == "cpu":
        pytest.skip("only a GPU has a NUMA node to be bound to")
    before = os.sched_getaffinity(0)
    monkeypatch.setattr(numa, "bound_node", None)
    try:
        numa.bind(gpu_pci_address(device))
    except UsageError as error:
        pytest.skip(str(error))
    cores, environment = os.sched_getaffinity(0), describe_environment(device)
    os.sched_setaffinity(0, before)
    record_property("binding", {"numa_node": environment.numa_node, "cores": len(cores), "of": len(before)})
    assert environment.numa_node is not None and environment.cores == len(cores)
