"""How the nodes of a launch find each other: through the run's folder, with no fixed port and no scheduler."""

import contextlib
import dataclasses
import ipaddress
import os
import socket
import time

import psutil

from scaling.errors import UsageError
from scaling.execution.outcome import read_nodes
from scaling.execution.schedulers.registry import compute_node
from scaling.record.result import NodeReport
from scaling.record.serial import save
from scaling.record.spec import Spec
from scaling.record.store import RunFiles

POLL_S = 0.1
TIMEOUT_MARGIN_S = 60  # torchrun waits longer than the launcher, whose message says which node is missing.


def own_names() -> list[str]:
    """Return the names that other nodes may know this one by: the scheduler's first, and then the host's."""
    node = compute_node()
    names = [node.name if node else "", socket.gethostname()]
    return [name for name in dict.fromkeys(names) if name]


def meet(files: RunFiles, spec: Spec, me: NodeReport) -> list[str]:
    """Wait for the launch's other nodes, and return the flags with which torchrun on this node reaches the first.

    `me` is this node's report. The nodes exchange their names and a port through such reports in the run's folder.
    Where needed, gloo is also told which network interface to use. The launcher limits the wait.
    """
    if spec.place.nodes == 1:  # Loopback works whatever the host's name resolves to, and port 0 is any free one.
        _choose_interface("127.0.0.1")
        return ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]

    save(files.node(me.node), me)
    nodes = read_nodes(files)
    while len(nodes) < spec.place.nodes:
        time.sleep(POLL_S)
        nodes = read_nodes(files)
    peer = nodes[1] if me.node == 0 else nodes[0]
    own_address = _own_address_towards(_address_of(peer))
    if _resolve(socket.gethostname()) is None:  # gloo would offer its peers an address such as 127.0.1.1.
        _choose_interface(own_address)

    if me.node == 0:
        save(files.node(0), dataclasses.replace(me, port=_free_port()))
    first = _wait_for_port(files)
    # Use a name of the first node that resolves to more than loopback. On that node itself there may be none.
    master = next((name for name in first.names if _resolve(name)), own_address)
    timeout_s = round(spec.timing.startup_timeout_s) + TIMEOUT_MARGIN_S
    return [
        f"--node-rank={me.node}",
        f"--master-addr={master}",
        f"--master-port={first.port}",
        f"--rdzv-conf=timeout={timeout_s}",
    ]


def _own_address_towards(peer_address: str) -> str:
    """Return the address of this machine's network interface that leads to another machine."""
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        route.connect((peer_address, 1))  # Connecting a UDP socket sends nothing. It only picks the route.
        address, _ = route.getsockname()
    return str(address)


def _free_port() -> int:
    """Return a TCP port that is free on this machine at the moment."""
    with socket.create_server(("", 0)) as server:
        _, port = server.getsockname()
    return int(port)


def _wait_for_port(files: RunFiles) -> NodeReport:
    """Wait until the first node has chosen the port that the others connect to, and return its report."""
    while True:
        first = read_nodes(files).get(0)
        if first and first.port is not None:
            return first
        time.sleep(POLL_S)


def _address_of(node: NodeReport) -> str:
    """Return the IPv4 address of another node. Raise UsageError if none of its names leads there."""
    for name in node.names:
        if address := _resolve(name):
            return address
    raise UsageError(
        f"The name {node.names[0]} does not lead to another node from {socket.gethostname()}. Every node must be able "
        "to look up the others' names: add them to /etc/hosts, or ask the cluster's admin."
    )


def _resolve(name: str) -> str | None:
    """Return a host's IPv4 address, or None if it has none or only a loopback address."""
    with contextlib.suppress(OSError):
        address = socket.gethostbyname(name)
        return None if ipaddress.ip_address(address).is_loopback else address
    return None


def _choose_interface(address: str) -> None:
    """Tell gloo to use the network interface that has this address, unless the user has chosen one."""
    for interface, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
