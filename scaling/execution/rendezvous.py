"""How the nodes of a launch find each other: through the run's folder, with no fixed port and no scheduler."""

import contextlib
import dataclasses
import fcntl
import ipaddress
import os
import socket
import struct
import time
from typing import NamedTuple

from scaling.errors import UsageError
from scaling.execution.outcome import read_nodes
from scaling.execution.schedulers.registry import compute_node
from scaling.execution.task import Task
from scaling.record.result import NodeReport
from scaling.record.serial import RecordError, load, save
from scaling.record.spec import Spec
from scaling.record.store import RunFiles

POLL_S = 0.1
LOOPBACK = "127.0.0.1"
SIOCGIFADDR = 0x8915  # Linux's request for an interface's address
ADDRESS_BYTES = slice(20, 24)  # of its answer


class Master(NamedTuple):
    """Where the ranks of a launch meet."""

    address: str
    port: int


def own_names() -> list[str]:
    """Return the names that other nodes may know this one by: the scheduler's first, and then the host's."""
    node = compute_node()
    names = [node.name if node else "", socket.gethostname()]
    return [name for name in dict.fromkeys(names) if name]


def meet(files: RunFiles, spec: Spec, task: Task) -> Master:
    """Wait for the launch's other nodes, and return where this task reaches the first.

    The nodes exchange their names and a port through reports in the run's folder. Where needed, gloo is also told which
    network interface to use. The launcher limits the wait.
    """
    me = NodeReport(task.node, own_names())
    if task.leads_node:
        save(files.node(me.node), me)
    if task.ranks.start == 0:  # The others poll only this node's report, since there may be a task for each rank.
        while len(read_nodes(files)) < spec.place.nodes:
            time.sleep(POLL_S)
        save(files.node(0), dataclasses.replace(me, port=_free_port()))
    first = _wait_for_port(files)
    assert first.port
    if spec.place.nodes == 1:
        return Master(use_loopback(), first.port)

    peer = read_nodes(files)[1] if me.node == 0 else first
    own_address = _own_address_towards(_address_of(peer))
    if _resolve(socket.gethostname()) is None:  # gloo would offer its peers an address such as 127.0.1.1.
        _choose_interface(own_address)
    # Use a name of the first node that resolves to more than loopback. On that node itself there may be none.
    return Master(next((name for name in first.names if _resolve(name)), own_address), first.port)


def use_loopback() -> str:
    """Have the ranks of a lone node meet on loopback, which works whatever its name resolves to. Return the address."""
    _choose_interface(LOOPBACK)
    return LOOPBACK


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
        list(files.nodes.iterdir())  # Listing a folder makes NFS look again for files that were not there.
        with contextlib.suppress(RecordError):
            first = load(files.node(0), NodeReport)
            if first.port is not None:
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
    for _, interface in socket.if_nameindex():
        if _address_of_interface(interface) == address:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


def _address_of_interface(interface: str) -> str | None:
    """Return a network interface's IPv4 address, or None if it has none. See netdevice(7)."""
    request = struct.pack("256s", os.fsencode(interface))
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as any_socket:
        answer = fcntl.ioctl(any_socket, SIOCGIFADDR, request)
        return socket.inet_ntoa(answer[ADDRESS_BYTES])
    return None
