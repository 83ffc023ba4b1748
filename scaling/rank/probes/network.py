"""Which fast network a node has, and whether NCCL uses it or has fallen back to TCP.

The evidence is NCCL's own log, or else the devices that this process has open. Nothing here calls NCCL.
"""

import contextlib
import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

SYSFS = Path("/sys")
OPEN_FILES = Path("/proc/self/fd")
SITE_SETTINGS = Path("/etc/nccl.conf")
MAX_LOG_BYTES = 4_000_000  # NCCL names its network as it starts, so the rest of a long log is not needed.
VERBOSE_LEVELS = ("INFO", "ABORT", "TRACE")  # the values of NCCL_DEBUG at which it does so
TCP_PROVIDERS = ("tcp", "sockets", "net")  # of libfabric
# A process that sends to other nodes without TCP holds one of these open. The last is for NVLink between nodes.
FAST_DEVICES = ("/dev/infiniband/", "/dev/cxi", "/dev/hfi1", "/dev/nvidia-caps-imex-channels/")

# These suit RCCL too. The second is from the plugin for libfabric, whose older releases write "Provider".
_NETWORK = re.compile(r"NCCL INFO Using network (?:plugin )?(.*\S)")
_PROVIDER = re.compile(r"NCCL INFO NET/OFI Selected [Pp]rovider is (\w+)")
_NVLINK_BETWEEN_NODES = re.compile(r"\bMNNVL 1\b")


class Transport(NamedTuple):
    """How NCCL sends to other nodes."""

    name: str | None  # as its log has it, such as "IB", "Socket" or "Libfabric (cxi)". None without a log
    is_tcp: bool  # It is false where that is not known.


def log_variables(settings: Mapping[str, str], folder: str) -> dict[str, str]:
    """Return the variables that make each rank's NCCL log its start to a file of its own in `folder`.

    Return none if `settings`, from `current_settings`, has any NCCL_DEBUG variable: the log is then the user's.
    """
    if any(name.startswith("NCCL_DEBUG") for name in settings):
        return {}
    literal_folder = folder.replace("%", "%%")
    return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT", "NCCL_DEBUG_FILE": f"{literal_folder}/nccl-%p.log"}


def current_settings() -> dict[str, str]:
    """Return the variables as NCCL sees them: the environment's, over the user's file's, over the site's file's."""
    users_file = Path(os.environ.get("NCCL_CONF_FILE") or f"{os.environ.get('HOME', '')}/.nccl.conf")
    settings = {}
    for path in (SITE_SETTINGS, users_file):
        for line in _start_of(path).splitlines():
            name, equals, value = line.partition("=")
            if equals and not name.startswith("#"):
                settings[name] = value
    return settings | dict(os.environ)


def nccl_transport(*, has_started: bool) -> Transport:
    """Return how this process's NCCL sends to other nodes.

    `has_started` says that a communicator is known to exist. Only then does it mean anything that no device is open.
    """
    log = _own_log()
    networks = _NETWORK.findall(log)
    if not networks:
        return Transport(None, is_tcp=has_started and _has_no_fast_device_open())
    if _NVLINK_BETWEEN_NODES.search(log):  # NCCL still names a network, which may carry nothing.
        return Transport("NVLink", is_tcp=False)
    # Each communicator names its own. One on TCP beside one on the fast network is a choice, and no fallback.
    others = [network for network in networks if network != "Socket"]
    if not others:
        return Transport("Socket", is_tcp=True)
    network = others[0]
    provider = _PROVIDER.search(log)
    if provider and network.endswith(("Libfabric", "OFI")):
        return Transport(f"{network} ({provider[1]})", is_tcp=provider[1] in TCP_PROVIDERS)
    return Transport(network, is_tcp=False)


def _own_log() -> str:
    """Return the lines that this process has written to NCCL_DEBUG_FILE, or "" if there are none."""
    settings = current_settings()
    pattern = settings.get("NCCL_DEBUG_FILE")
    if not pattern or settings.get("NCCL_DEBUG", "").upper() not in VERBOSE_LEVELS:
        return ""
    host, _, _ = socket.gethostname().partition(".")
    fields = {"%h": host, "%p": str(os.getpid()), "%%": "%"}
    path = Path(re.sub("%[hp%]", lambda match: fields[match[0]], pattern))
    # Ranks may share the file. Each line has HOST:PROCESS:THREAD, perhaps after a time.
    own_prefix = re.compile(rf"(?<![\w-]){re.escape(host)}:{os.getpid()}:")
    return "\n".join(line for line in _start_of(path).splitlines() if own_prefix.search(line))


def _start_of(path: Path) -> str:
    """Return the start of a file's text, or "" if it cannot be read. Never open a pipe or a terminal."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(MAX_LOG_BYTES).decode(errors="replace")
    return ""


def _has_no_fast_device_open() -> bool:
    """Return whether this process's open files can be listed, and none of them is a fast network's device."""
    targets = []
    for descriptor in OPEN_FILES.glob("*"):
        with contextlib.suppress(OSError):  # It was closed just now.
            targets.append(str(descriptor.readlink()))
    return bool(targets) and not any(target.startswith(FAST_DEVICES) for target in targets)


def fast_network() -> str | None:
    """Return the kind of this node's fast network: "Slingshot", "EFA", "InfiniBand" or "RoCE". None if it has none."""
    with contextlib.suppress(OSError):
        if any(SYSFS.glob("class/cxi/cxi*")):
            return "Slingshot"
    kinds = {_kind_of(port) for port in _active_ports()}
    for kind in ("EFA", "InfiniBand", "RoCE"):  # A node with InfiniBand often has an Ethernet adapter too.
        if kind in kinds:
            return kind
    return None


def _kind_of(port: Path) -> str | None:
    """Return the kind of network at an RDMA port. Return None if it is unknown, or is emulated in software."""
    adapter = port.parent.parent
    try:
        driver = (adapter / "device/driver").readlink().name
        link_layer = (port / "link_layer").read_text().strip()
    except OSError:
        return None
    if driver == "efa":
        return "EFA"
    return {"InfiniBand": "InfiniBand", "Ethernet": "RoCE"}.get(link_layer)


def infiniband_gbit() -> float | None:
    """Return the rate of the fastest active RDMA port in Gbit/s, or None if there is none."""
    rates = []
    for port in _active_ports():
        with contextlib.suppress(OSError, ValueError, IndexError):
            rates.append(float((port / "rate").read_text().split()[0]))  # such as "200 Gb/sec (4X HDR)"
    return max(rates, default=None)


def _active_ports() -> list[Path]:
    """Return the folders of this node's RDMA ports that are up. The kernel writes their state as "4: ACTIVE"."""
    ports = []
    for port in SYSFS.glob("class/infiniband/*/ports/*"):
        with contextlib.suppress(OSError, IndexError):
            if (port / "state").read_text().split()[-1] == "ACTIVE":
                ports.append(port)
    return ports
