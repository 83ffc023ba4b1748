"""The finding that NCCL sends over TCP between nodes that have a faster network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.findings.remedies import ByCount
from scaling.analysis.phrases import joined
from scaling.analysis.remarks import Cause, Finding
from scaling.record.result import Environment

VERBS_MEND = "Check NCCL_IB_HCA, and that the job or its container has libibverbs and /dev/infiniband"
MENDS = {  # by the kind of network
    "InfiniBand": VERBS_MEND,
    "RoCE": f"{VERBS_MEND}. Ask the admin whether RoCE is set up, and for its NCCL_IB_GID_INDEX",
    "Slingshot": "Load the site's {plugin} plugin, and libfabric with its cxi provider, inside any container too",
    "EFA": "Install the {plugin} plugin, and libfabric with its efa provider, inside any container too",
}
# The settings with which a user or a site asks for TCP, with their values in lower case.
TCP_SETTINGS = {"NCCL_NET": ("socket",), "FI_PROVIDER": ("tcp", "sockets")}
VERBS_OFF = {"NCCL_IB_DISABLE": ("1",)}
PLUGIN_OFF = {"NCCL_NET_PLUGIN": ("none",)}


@dataclass(frozen=True)
class TcpFallback(Cause):
    """NCCL sent over TCP between nodes that have a faster network."""

    code = "tcp_fallback"

    counts: Sequence[int]
    environment: Environment  # Of one rank that did so.

    def cause(self) -> str:
        environment = self.environment
        library = "RCCL" if environment.is_rocm else "NCCL"
        evidence = "the rank has none of its devices open"
        if environment.nccl_network:
            evidence = f"the log names the network {environment.nccl_network}"
        return (
            f"At gpus={joined(self.counts, ',')}, {library} sent over TCP between nodes, though {environment.host} has "
            f"{environment.fast_network}: {evidence}. Those rates, and forecasts from them, may be far too low."
        )

    def remedy(self) -> str:
        return f"{_mend(self.environment)}. Then measure again, in a new study."


def _mend(environment: Environment) -> str:
    """Return what to do so that NCCL uses a rank's fast network, as a sentence without its full stop."""
    assert environment.fast_network
    needs_plugin = environment.fast_network in ("Slingshot", "EFA")
    switches: Mapping[str, Sequence[str]] = TCP_SETTINGS | (PLUGIN_OFF if needs_plugin else VERBS_OFF)
    for name, values in switches.items():
        value = environment.variables.get(name, "")
        if value.lower() in values:
            return f"Unset {name}, which is {value}"
    plugin = "aws-ofi-rccl or aws-ofi-nccl" if environment.is_rocm else "aws-ofi-nccl"
    return MENDS[environment.fast_network].format(plugin=plugin)


def find_tcp_fallback(by_count: ByCount) -> Finding | None:
    """Return a finding if a rank of any launch on several nodes used TCP, and its node has a faster network."""
    fallen_back: dict[int, Environment] = {}  # One such rank's environment, by count.
    for gpus, runs in by_count.items():
        environments = [rank.environment for run in runs if run.spec.place.nodes > 1 for rank in run.result.ranks]
        for environment in environments:
            if environment.nccl_over_tcp and environment.fast_network in MENDS:
                fallen_back.setdefault(gpus, environment)
    if not fallen_back:
        return None
    return TcpFallback(sorted(fallen_back), fallen_back[max(fallen_back)])
