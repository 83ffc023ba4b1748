"""The remarks on the hardware: a loss at the node boundary, a slow link, a throttled GPU and AMD's GPUs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.curves.gpu import gpu_figures, mean_of_known
from scaling.analysis.curves.summary import AllReduce, Curve, Point
from scaling.analysis.findings.causes import WORTH_NAMING, clearly_loses
from scaling.analysis.findings.remedies import ByCount, ranks_of, sending_less
from scaling.analysis.phrases import either_of, joined
from scaling.analysis.remarks import Cause, Finding, Remark
from scaling.analysis.units import bit_rate, size
from scaling.record.result import RankResult
from scaling.record.spec import count_of

CLIFF = 0.85  # A second node is a cliff if it leaves less than this fraction of one node's efficiency.
MIN_NETWORK_SHARE = 0.25  # The fraction of the network's rate that an all-reduce should reach.
MIN_NVLINK_BYTES_PER_S = 20e9  # About what PCIe gives.
# A smaller all-reduce shows the latency, and not the bandwidth.
MIN_BYTES_FOR_A_RATE = 4e6
MIN_BYTES_FOR_NVLINK = 32e6
HARMFUL_THROTTLES = frozenset({"hardware_slowdown", "software_thermal", "hardware_thermal", "power_brake"})
THROTTLED_SHARE = 0.1  # The fraction of a GPU's readings that must show throttling for a finding.
CLOCK_DROP = 0.9  # The share of the baseline's clock below which a GPU is slower.


@dataclass(frozen=True)
class RocmUntested(Remark):
    """The launches ran on AMD's GPUs."""

    device_name: str

    def text(self) -> str:
        text = "this tool is untested on AMD's GPUs (ROCm), and reads no utilisation, power or energy from them"
        if "MI250" in self.device_name:
            text += ". A GPU here is one of an MI250's two dies, so halve GPU-hours where a site bills whole modules"
        return text


@dataclass(frozen=True)
class NodeCliff(Cause):
    """Efficiency falls steeply where the ranks first span two nodes."""

    code = "node_cliff"

    inside: Point  # The last point on one node.
    across: Point  # The next one.
    device: str | None

    def cause(self) -> str:
        inside = self.inside
        across = self.across
        text = (
            f"At the node boundary, efficiency falls from {inside.efficiency:.0%} on "
            f"{count_of(inside.gpus, self.device)} to {across.efficiency:.0%} on {across.gpus}"
        )
        before = inside.all_reduce.bus_bytes_per_s if inside.all_reduce else None
        after = across.all_reduce.bus_bytes_per_s if across.all_reduce else None
        if before and after:
            text += f", and the bus bandwidth from {bit_rate(before)} to {bit_rate(after)}"
        return f"{text}."

    def remedy(self) -> str:
        text = "Stay on one node, or send less"
        if self.remedies:
            text += f" with {either_of(self.remedies)}"
        return f"{text}."


@dataclass(frozen=True)
class SlowNetwork(Cause):
    """An all-reduce between nodes is far slower than their network."""

    code = "slow_link"

    link: AllReduce
    network_gbit: float
    device: str | None
    avoids_tcp: bool = False  # NCCL's log shows that it has not fallen back to TCP.

    def cause(self) -> str:
        return (
            f"Between nodes, an all-reduce of {size(self.link.bytes)} reaches {bit_rate(self.link.bus_bytes_per_s)}, "
            f"on a network of {self.network_gbit:g} Gbit/s."
        )

    def remedy(self) -> str:
        if self.device == "cpu":
            return "Check GLOO_SOCKET_IFNAME."
        if self.avoids_tcp:
            return "Check that NCCL uses all of a node's adapters, and GPUDirect RDMA."
        return (
            "NCCL may have fallen back to TCP: run with NCCL_DEBUG=INFO, and check NCCL_IB_HCA and NCCL_SOCKET_IFNAME."
        )


@dataclass(frozen=True)
class SlowNvlink(Cause):
    """An all-reduce within a node that has NVLink is no faster than PCIe."""

    code = "slow_link"

    link: AllReduce
    gpus: int
    device: str | None

    def cause(self) -> str:
        return (
            f"On {count_of(self.gpus, self.device)} with NVLink, an all-reduce of {size(self.link.bytes)} reaches "
            f"{bit_rate(self.link.bus_bytes_per_s)}, which is PCIe's speed."
        )

    def remedy(self) -> str:
        return "See whether nvidia-smi topo -m links them all, and that NCCL_P2P_DISABLE is unset."


@dataclass(frozen=True)
class Throttling(Finding):
    """A GPU often lowered its clock, for heat or power."""

    code = "throttling"

    gpus: int
    device: str | None
    rank: int
    host: str
    gpu: str | None
    share: float  # The fraction of its readings that show throttling.
    reasons: Sequence[str]
    slower_mhz: float | None  # Its clock, if that is well below the baseline's.
    baseline_mhz: float | None

    def text(self) -> str:
        text = (
            f"On {count_of(self.gpus, self.device)}, rank {self.rank} ({self.host}, {self.gpu}) was throttled in "
            f"{self.share:.0%} of its readings ({joined(self.reasons)})"
        )
        if self.slower_mhz and self.baseline_mhz:
            text += f", at {self.slower_mhz:,.0f} MHz against the baseline's {self.baseline_mhz:,.0f}"
        return f"{text}. Tell the admin, or try another node."


def find_node_cliff(curve: Curve, by_count: ByCount) -> Finding | None:
    """Return a finding if efficiency falls steeply from several ranks on one node to the next count, on more nodes.

    There is none if the step's measured parts show that communication is not the cause.
    """
    for inside, across in itertools.pairwise(curve.points):
        crosses_boundary = inside.gpus > 1 and inside.nodes == 1 and (across.nodes or 1) > 1
        falls = across.efficiency < CLIFF * inside.efficiency and clearly_loses(across)
        if crosses_boundary and falls and _may_be_the_network(inside, across):
            # The seconds of each step that crossing the node boundary has added.
            added_s = (1 - across.efficiency / inside.efficiency) * (across.step_s or 0)
            return NodeCliff(inside, across, curve.device, remedies=sending_less(by_count, curve, across, added_s))
    return None


def _may_be_the_network(inside: Point, across: Point) -> bool:
    """Return whether the network may explain a fall in efficiency from one node (`inside`) to several (`across`).

    It may if the efficiency lost to communication grew by WORTH_NAMING or more, or was not measured across nodes.
    """
    lost_across = across.lost["communication"]
    if lost_across is None:
        return True
    lost_inside = inside.lost["communication"] or 0.0
    return lost_across - lost_inside >= WORTH_NAMING


def find_slow_link(curve: Curve, by_count: ByCount) -> Finding | None:
    """Return the finding for the largest count whose all-reduce is far slower than its network or NVLink allows."""
    for point in reversed(curve.points):
        link = point.all_reduce
        if link is None or link.bytes < MIN_BYTES_FOR_A_RATE:
            continue
        run = by_count[point.gpus][-1]
        environments = [rank.environment for rank in run.result.ranks]
        slowest_infiniband_gbit = min(environment.infiniband_gbit or 0.0 for environment in environments)
        gbit = run.spec.place.network_gbit or slowest_infiniband_gbit  # It is 0 if the network's rate is unknown.
        min_bytes_per_s = MIN_NETWORK_SHARE * gbit * 1e9 / 8  # From Gbit/s to bytes a second.
        if run.spec.place.nodes > 1 and link.bus_bytes_per_s < min_bytes_per_s:
            avoids_tcp = all(environment.nccl_network and not environment.nccl_over_tcp for environment in environments)
            return SlowNetwork(link, gbit, curve.device, avoids_tcp)
        on_nvlink = run.spec.place.nodes == 1 and all(environment.nvlinks for environment in environments)
        is_slow_for_nvlink = link.bytes >= MIN_BYTES_FOR_NVLINK and link.bus_bytes_per_s < MIN_NVLINK_BYTES_PER_S
        if on_nvlink and is_slow_for_nvlink:
            return SlowNvlink(link, point.gpus, curve.device)
    return None


def find_throttling(curve: Curve, by_count: ByCount) -> Finding | None:
    """Return the finding for the first GPU that was often throttled, looking at the largest count first."""
    baseline_ranks = ranks_of(by_count[curve.baseline_gpus])
    baseline_mhz = mean_of_known([gpu_figures(rank.window.gpu).sm_clock_mhz for rank in baseline_ranks])
    for gpus in sorted(by_count, reverse=True):
        for rank in ranks_of(by_count[gpus]):
            finding = _throttling_of(rank, gpus, curve.device, baseline_mhz)
            if finding:
                return finding
    return None


def _throttling_of(rank: RankResult, gpus: int, device: str | None, baseline_mhz: float | None) -> Finding | None:
    """Return a finding if that rank's GPU was harmfully throttled in enough of its readings.

    A busy GPU is often at its power cap. That is a problem only where it runs slower than the baseline's did.
    """
    if not (rank.window.gpu and rank.window.gpu.samples):
        return None
    mhz = gpu_figures(rank.window.gpu).sm_clock_mhz
    is_slower = False
    if mhz and baseline_mhz:
        is_slower = mhz < CLOCK_DROP * baseline_mhz
    harmful = set(HARMFUL_THROTTLES)
    if is_slower:
        harmful.add("power_cap")
    reasons_by_reading = [harmful.intersection(sample.throttle_reasons or ()) for sample in rank.window.gpu.samples]
    share = sum(bool(reasons) for reasons in reasons_by_reading) / len(reasons_by_reading)
    if share < THROTTLED_SHARE:
        return None
    return Throttling(
        gpus=gpus,
        device=device,
        rank=rank.rank,
        host=rank.environment.host,
        gpu=rank.environment.device_uuid,
        share=share,
        reasons=sorted(set().union(*reasons_by_reading)),
        slower_mhz=mhz if is_slower else None,
        baseline_mhz=baseline_mhz,
    )
