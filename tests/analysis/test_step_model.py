"""The step model's sharding strategies, on made-up launches whose timelines can be worked out by hand."""

import pytest

from scaling.record.result import AllReduceTime, Traffic, Transfer
from tests.support import add_launch

UNIT_BYTES = 100_000_000


def add_sharded_launch(among="all", blocks=3, reshard=True, device="cuda", **changes):
    """Store one rank's step of 1 s: 0.3 s forward, 0.6 s backward and 0.1 s in the optimizer.

    Each block has 100 MB of weights, and so has the root.
    """
    sizes = [UNIT_BYTES] * (blocks + 1)
    transfers = [Transfer("all_gather", "forward", sizes, among, True)]
    if reshard and blocks:
        transfers.append(Transfer("all_gather", "backward", sizes[:-1], among, True))
    transfers.append(Transfer("reduce_scatter", "backward", sizes, among, True))
    if among == "node":
        transfers.append(Transfer("all_reduce", "backward", sizes, "nodes", False))
    diagnosis = {"buckets": [], "traffic": Traffic(transfers, among)}
    rate = 10 * changes.get("accumulation", 1)
    add_launch("study", 1, rate, own_s=1.0, device=device, gpus_per_node=2, diagnosis=diagnosis, **changes)


@pytest.fixture
def waited_s(plan):
    """Return a function that gives the predicted step less its computing, where the optimizer has that many shards."""

    def waited_s(*flags, shards):
        (predicted,) = plan("study", *flags)["predictions"]
        return predicted["step_s"] - 0.9 - 0.1 / shards

    return waited_s


@pytest.mark.parametrize(
    ("launch", "bandwidth", "expected_s"),
    [
        # A collective takes 0.05 s. Only the first two gathers and the last two reduce-scatters are not hidden.
        ({}, "1GB/s", 4 * 0.05),
        # Each of the 11 takes 1 s. The link is never idle, so it hides all the computing.
        ({}, "50MB/s", 11 - 0.9),
        # Without gathers in backward, the link is idle from the last gather until the first block's gradients come.
        ({"reshard": False}, "50MB/s", 8 + 0.1 + 0.2 - 0.9),
        # With the whole model in one unit, nothing is hidden.
        ({"blocks": 0}, "1GB/s", 2 * 0.05),
    ],
)
def test_fsdp_hides_only_what_can_run_beside_another_unit(waited_s, launch, bandwidth, expected_s):
    add_sharded_launch(**launch)
    assert waited_s("--gpus=2", f"--bandwidth={bandwidth}", shards=2) == pytest.approx(expected_s)


def test_fsdp_on_two_nodes_is_no_faster_than_the_link_within_them(waited_s):
    add_sharded_launch()
    flags = ["--gpus=4", "--bandwidth=1000GB/s", "--local-bandwidth=1.5GB/s"]
    assert waited_s(*flags, shards=4) == pytest.approx(4 * 0.05)


def test_hsdp_uses_the_network_and_the_link_within_a_node_at_the_same_time(waited_s):
    add_sharded_launch("node")
    flags = ["--gpus=4", "--bandwidth=250MB/s", "--local-bandwidth=1GB/s"]
    # Four all-reduces of 0.4 s follow the first block's reduce-scatter, while two blocks of 0.2 s still compute.
    assert waited_s(*flags, shards=2) == pytest.approx(2 * 0.05 + 0.05 + 4 * 0.4 - 2 * 0.2)


def test_under_accumulation_only_the_last_batch_hides_hsdps_all_reduce(waited_s):
    add_sharded_launch("node", accumulation=2)
    flags = ["--gpus=4", "--bandwidth=250MB/s", "--local-bandwidth=1000000GB/s"]
    assert waited_s(*flags, shards=2) == pytest.approx(4 * 0.4 - 2 * 0.1, rel=1e-4)


@pytest.mark.parametrize(("gpus", "all_reduce_s", "gather_share"), [(2, 0.1, 0.75), (4, 0.15, 0.5)])
def test_gloo_hides_nothing_and_gathers_slowly_between_two_ranks(waited_s, gpus, all_reduce_s, gather_share):
    add_sharded_launch(device="cpu")
    flags = [f"--gpus={gpus}", "--bandwidth=1GB/s", "--local-bandwidth=1GB/s"]
    assert waited_s(*flags, shards=gpus) == pytest.approx((7 * gather_share + 4) * all_reduce_s)


@pytest.mark.parametrize(("swept_bytes", "is_used"), [(500_000, False), (4_000_000, True)])
def test_a_sweep_that_ended_at_a_small_size_is_not_scaled_up(call, swept_bytes, is_used):
    sweep = [AllReduceTime(256, 0.005), AllReduceTime(swept_bytes, 0.1)]
    add_launch("link", 2, 20, own_s=1.0, diagnosis={"all_reduce": sweep})
    add_launch("study", 1, 10, own_s=1.0)
    done = call("plan", "study", "--gpus=2", "--link=link")
    assert (done.returncode == 0) == is_used
    assert ("no all-reduce that shows a bandwidth" in done.stderr) != is_used
