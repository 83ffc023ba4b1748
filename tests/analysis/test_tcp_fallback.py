"""The finding that NCCL sent over TCP, in made-up launches."""

import pytest

from tests.support import add_launch, summarized

ON_TCP = {"fast_network": "InfiniBand", "nccl_network": "Socket", "nccl_over_tcp": True}
TWO_NODES = {"device": "cuda", "nodes": 2, "ranks_per_node": [4, 4]}


def findings():
    (curve,) = summarized().curves
    return {finding.code: finding.message for finding in curve.findings}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "libibverbs"),
        ({"fast_network": "RoCE"}, "NCCL_IB_GID_INDEX"),
        ({"fast_network": "EFA"}, "efa provider"),
        ({"fast_network": "Slingshot", "variables": {"NCCL_IB_DISABLE": "1"}}, "cxi provider"),
        ({"fast_network": "Slingshot", "versions": {"rocm": "6.4"}}, "aws-ofi-rccl"),
        ({"variables": {"NCCL_IB_DISABLE": "1"}}, "Unset NCCL_IB_DISABLE"),
        ({"nccl_network": None}, "none of its devices open"),
    ],
)
def test_a_single_job_gets_the_mend_for_its_network(changes, words):
    add_launch("study", 8, 400, environment=ON_TCP | changes, **TWO_NODES)
    assert words in findings()["tcp_fallback"]


def test_there_is_none_on_one_node_or_without_a_faster_network():
    add_launch("study", 4, 400, environment=ON_TCP, device="cuda")
    add_launch("study", 8, 800, environment=ON_TCP | {"fast_network": None}, **TWO_NODES)
    assert findings() == {}


def test_a_slow_link_is_not_put_down_to_tcp_where_the_log_rules_that_out():
    on_verbs = {"infiniband_gbit": 200.0, "fast_network": "InfiniBand", "nccl_network": "IB"}
    add_launch("study", 8, 400, own_s=0.1, link=1.2e9, environment=on_verbs, **TWO_NODES)
    assert "TCP" not in findings()["slow_link"]


def test_it_keeps_the_curve_whole_and_reaches_the_plan(call):
    add_launch("study", 4, 400, device="cuda")
    logging = {"variables": {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": "nccl-%p.log"}}
    add_launch("study", 8, 500, environment=ON_TCP | logging, **TWO_NODES)
    assert "gpus=8" in findings()["tcp_fallback"]
    assert "sent over TCP" in " ".join(call("plan", "study").stdout.split())
