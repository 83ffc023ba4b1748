"""The network's adapters are made up. The logs have the lines that NCCL and its plugin for libfabric write."""

import os
import socket
from pathlib import Path

import pytest

from scaling.rank.probes import network
from scaling.rank.probes.network import Transport

HOST = socket.gethostname().partition(".")[0]
UNKNOWN = Transport(None, is_tcp=False)


@pytest.fixture(autouse=True)
def _made_up_node(monkeypatch):
    monkeypatch.setattr(network, "SYSFS", Path("sys"))
    monkeypatch.setattr(network, "SITE_SETTINGS", Path("nccl.conf"))
    monkeypatch.setenv("HOME", str(Path.cwd()))


def add_port(adapter, driver, link_layer, state="4: ACTIVE", rate="100 Gb/sec (4X EDR)"):
    folder = Path("sys/class/infiniband", adapter)
    (folder / "ports/1").mkdir(parents=True)
    for name, text in {"link_layer": link_layer, "state": state, "rate": rate}.items():
        (folder / "ports/1" / name).write_text(f"{text}\n")
    if driver:
        (folder / "device").mkdir()
        (folder / "device/driver").symlink_to(f"../../bus/pci/drivers/{driver}")


def lines(*texts, pid=None):
    return "".join(f"{HOST}:{pid or os.getpid()}:77 [0] NCCL INFO {text}\n" for text in texts)


def log_to(monkeypatch, pattern):
    monkeypatch.setenv("NCCL_DEBUG", "info")
    monkeypatch.setenv("NCCL_DEBUG_FILE", pattern)


def test_the_fastest_kind_of_network_that_is_up_is_named():
    add_port("rxe0", None, "Ethernet", rate="10 Gb/sec (1X QDR)")
    add_port("mlx5_0", "mlx5_core", "InfiniBand", state="1: DOWN", rate="400 Gb/sec (4X NDR)")
    assert network.fast_network() is None
    add_port("mlx5_1", "mlx5_core", "Ethernet")
    assert (network.fast_network(), network.infiniband_gbit()) == ("RoCE", 100)
    add_port("mlx5_2", "mlx5_core", "InfiniBand")
    assert network.fast_network() == "InfiniBand"
    add_port("rdmap16s27", "efa", "Unknown")
    assert network.fast_network() == "EFA"
    Path("sys/class/cxi/cxi0").mkdir(parents=True)
    assert network.fast_network() == "Slingshot"


@pytest.mark.parametrize(
    ("texts", "name", "is_tcp"),
    [
        (["NET/IB : No device found.", "Using network Socket"], "Socket", True),
        (["Using network IB"], "IB", False),
        (["Using network Socket", "Using network IB"], "IB", False),
        (["NET/OFI Selected Provider is cxi (found 4 nics)", "Using network OFI"], "OFI (cxi)", False),
        (["NET/OFI Selected Provider is tcp;ofi_rxm", "Using network AWS Libfabric"], "AWS Libfabric (tcp)", True),
        (["NET/OFI Selected provider is tcp, fabric is x", "Using network Libfabric"], "Libfabric (tcp)", True),
        (["NET/OFI Selected provider is efa, fabric is efa", "Using network Socket"], "Socket", True),
        (["NET/OFI Selected provider is tcp, fabric is x", "Using network IB"], "IB", False),
        (["Using network Socket", "comm 0x1 rank 0 nRanks 8 nNodes 1 localRank 0 MNNVL 1"], "NVLink", False),
        (["Bootstrap: Using eth0:10.0.0.1<0>"], None, False),
    ],
)
def test_the_log_that_we_ask_for_is_read(monkeypatch, texts, name, is_tcp):
    Path("100%p").mkdir()
    for variable, value in network.log_variables({}, "100%p").items():
        monkeypatch.setenv(variable, value)
    Path(f"100%p/nccl-{os.getpid()}.log").write_text(lines(*texts))
    assert network.nccl_transport(has_started=False) == Transport(name, is_tcp)


@pytest.mark.parametrize("file", ["nccl.conf", ".nccl.conf"])
def test_a_users_own_debug_settings_are_left_alone(file):
    assert network.log_variables({"NCCL_DEBUG": "WARN"}, "logs") == {}
    Path(file).write_text("#NCCL_DEBUG=INFO\nNCCL_IB_HCA=mlx5\n")
    assert network.log_variables(network.current_settings(), "logs")["NCCL_DEBUG"] == "INFO"
    Path(file).write_text("NCCL_DEBUG_FILE=mine.log\n")
    assert network.log_variables(network.current_settings(), "logs") == {}


def test_only_this_processes_lines_of_a_log_that_is_in_use_count(monkeypatch):
    log_to(monkeypatch, "nccl.%h")
    Path(f"nccl.{HOST}").write_text(lines("Using network Socket", pid=os.getpid() + 1))
    assert network.nccl_transport(has_started=False) == UNKNOWN
    Path(f"nccl.{HOST}").write_text(lines("Using network Socket"))
    assert network.nccl_transport(has_started=False).is_tcp
    monkeypatch.delenv("NCCL_DEBUG")  # The file is then an earlier job's.
    assert network.nccl_transport(has_started=False) == UNKNOWN


def test_a_log_that_is_a_pipe_is_not_read(monkeypatch):
    os.mkfifo("pipe")
    log_to(monkeypatch, "pipe")
    assert network.nccl_transport(has_started=False) == UNKNOWN


def test_without_a_log_only_a_started_nccl_with_no_device_open_is_on_tcp(monkeypatch):
    monkeypatch.setattr(network, "FAST_DEVICES", (str(Path("uverbs").resolve()),))
    assert network.nccl_transport(has_started=True) == Transport(None, is_tcp=True)
    assert network.nccl_transport(has_started=False) == UNKNOWN
    with Path("uverbs0").open("w"):
        assert network.nccl_transport(has_started=True) == UNKNOWN
    monkeypatch.setattr(network, "OPEN_FILES", Path("no-proc"))
    assert network.nccl_transport(has_started=True) == UNKNOWN
