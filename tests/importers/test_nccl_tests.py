"""nccl-tests logs, as they are read and as a plan uses them."""

import re
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from scaling.errors import UsageError
from scaling.importers.nccl_tests import read_sweeps
from tests.support import add_launch

SIZES = (10**6, 10**7, 10**8, 10**9)


def seconds(size):
    return 0.05 + size / 1e9  # so the peak is far above what 50 MB get


def log(nodes=2, per_node=4, name=None, columns="sum -1", factor=None, wrong="0 0"):
    ranks, (first, second) = nodes * per_node, wrong.split()
    lines = [f"# Collective test starting: {name}"] * bool(name) + ["# nThread 1 nGpus 1 minBytes 8", "# Using devices"]
    lines += [f"#  Rank {n} Group 0 Pid 7 on n{n // per_node} device {n % per_node} [0x1b] GPU" for n in range(ranks)]
    for size in SIZES:
        rate = size / seconds(size) / 1e9
        figures = f"{1e6 * seconds(size):.1f} {rate:.2f} {rate * (factor or 2 * (ranks - 1) / ranks):.2f}"
        lines += [
            f"  {size} {size // 4} float {columns} {figures} {first} {figures} {second}",
            "n0:7:7 [0] NCCL INFO 8",
        ]
    return "\n".join(lines) + "\n"


def without_ranks(text, ranks):
    return re.sub(rf"#  Rank ({'|'.join(map(str, ranks))}) .*\n", "", text)


def with_cpu_times(text):
    return re.sub(r" \d{5,}\.\d ", " 11.5 ", text)


def read(text):
    Path("nccl.log").write_text(text)
    return read_sweeps(Path("nccl.log"))


@pytest.mark.parametrize(
    ("name", "ranks", "nodes", "gigabytes_per_s"),
    [
        ("a100-1-node-old-layout", 8, 1, 235),
        ("h100-1-node-8-gpus", 8, 1, 482),
        ("h100-10-nodes-1-gpu-each", 10, 10, 48.9),
        ("h100-10-nodes-8-gpus-each", 80, 10, 321),
    ],
)
def test_real_logs_with_or_without_the_names_of_their_collectives(shared, name, ranks, nodes, gigabytes_per_s):
    text = (shared / "clusters" / "nccl-tests" / f"{name}.log").read_text()
    (sweep,) = read(text)
    size = max(sweep.seconds)
    assert (sweep.ranks, sweep.nodes) == (ranks, nodes)
    assert 2 * (ranks - 1) / ranks * size / sweep.seconds[size] / 1e9 == pytest.approx(gigabytes_per_s, rel=0.002)
    assert read(text.replace("Collective test", "")) == [sweep]


@pytest.mark.parametrize("prefix", ["", " 0: ", "[1,0]<stdout>:", "2026-01-05 10:00:00 "])
@pytest.mark.parametrize("columns", ["sum -1", "sum"])
def test_old_and_new_columns_under_any_launcher(prefix, columns):
    (sweep,) = read("".join(f"{prefix}{line}\r\n" for line in log(columns=columns).splitlines()))
    assert (sweep.ranks, sweep.nodes, sweep.seconds) == (8, 2, pytest.approx({size: seconds(size) for size in SIZES}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (log(name="alltoall_perf") + log(name="sendrecv_perf"), "no all-reduce, only alltoall_perf, sendrecv_perf"),
        (log(factor=7 / 8), "no all-reduce"),  # reduce-scatter
        (log(per_node=1, columns="sum 0"), "no all-reduce"),  # reduce, whose factor on two ranks is the same
        (log(per_node=1, wrong="0 N/A"), "no all-reduce"),  # and send-receive
        (log(nodes=1, per_node=1), "one GPU"),
        (log().replace("Rank", ""), "Using devices"),
        (without_ranks(log(), [2, 3]), "lacks rank 2"),
        (without_ranks(log(), range(4, 8)), "at rank 3, but"),  # which would pass for a link within a node
        (without_ranks(log(name="all_reduce_perf"), range(1, 8)), "at rank 0, but"),
        (log(wrong="0 12"), "failed: line 11 counts wrong values"),
        (log(wrong="2.5e+06 0"), "wrong values"),
        (log() + "# Out of bounds values : 3 FAILED\n", "line 19 says .*3 FAILED"),
        (log() + "n1: Test NCCL failure common.cu:9 'remote process exited'\n", "Test NCCL failure"),
        ("gpus,seconds\n1,2\n", "no results of nccl-tests"),
    ],
)
def test_a_log_that_shows_no_link_is_refused_with_the_cause(text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


@pytest.mark.parametrize("header", ["", "# size count type redop root cputime algbw busbw #wrong\n"])
def test_the_cpus_times_are_not_taken_for_the_links(header):
    (sweep,) = read(with_cpu_times(log()).replace("# Using", header + "# Using"))
    assert sweep.seconds == pytest.approx({size: seconds(size) for size in SIZES[1:]}, rel=0.03)


def test_rounding_errors_and_the_failure_of_another_collective_do_no_harm():
    whole = log(name="all_reduce_perf", wrong="2e-07 0e+00") + "# Avg bus bandwidth : 1.2\n"
    failed = "Test CUDA failure\n" + log(name="alltoall_perf", wrong="4 4") + "# Out of bounds values : 8 FAILED\n"
    assert read(whole + failed) == read(log())


def test_a_real_log_that_lacks_its_last_node_is_refused(shared):
    text = (shared / "clusters" / "nccl-tests" / "h100-10-nodes-8-gpus-each.log").read_text()
    with pytest.raises(UsageError, match="at rank 71, but"):
        read(without_ranks(text, range(72, 80)))


@given(st.sampled_from(SIZES), st.integers(0, 70), st.integers(0, 70), st.text("0123456789.e-+ \n#N/A", max_size=10))
def test_damage_to_one_row_leaves_the_other_rows_as_they_were(size, start, cut, inserted):
    (row,) = (line for line in log().splitlines() if line.startswith(f"  {size} "))
    try:
        (sweep,) = read(log().replace(row, row[:start] + inserted + row[start + cut :]))
    except UsageError as error:
        assert "counts wrong values" in str(error)
        return
    assert (sweep.ranks, sweep.nodes) == (8, 2)
    assert min(*sweep.seconds, *sweep.seconds.values()) > 0
    for other in set(SIZES) - {size}:
        assert sweep.seconds[other] == pytest.approx(seconds(other))


@given(st.integers(0, len(log())), st.integers(0, 80), st.text("0123456789.e-+ \n#N/A", max_size=10))
@example(0, 0, "")
def test_a_log_that_is_damaged_anywhere_is_read_or_refused(start, cut, inserted):
    try:
        sweeps = read(log()[:start] + inserted + log()[start + cut :])
    except UsageError as error:
        assert (cut or inserted) and "nccl.log" in str(error)
    else:
        assert sweeps
        for sweep in sweeps:
            assert sweep.ranks >= 2 and min(*sweep.seconds, *sweep.seconds.values()) > 0


def test_a_plan_takes_each_log_for_its_own_link_at_the_size_of_the_models_buckets(plan):
    add_launch("study", 1, 10, own_s=1.0, device="cuda", gpus_per_node=4)  # the last 50 MB are not hidden
    for name, text in (("across", log()), ("inside", log(nodes=1)), ("thin", log(nodes=8, per_node=1))):
        Path(name).write_text(text)
    inside, across = plan("study", "--gpus=4,8", "--link=inside")["predictions"]
    assert (inside["step_s"], across["step_s"]) == (pytest.approx(1 + seconds(50e6)), None)
    found = plan("study", "--gpus=8", "--link=across", "--link=thin")
    assert found["predictions"][0]["step_s"] == pytest.approx(1 + seconds(50e6))
    assert any("875 MB/s at the 50.0 MB" in note for note in found["notes"])
    assert not any("on each node" in note for note in found["notes"])
    assert any("1 rank on each node" in note for note in plan("study", "--gpus=8", "--link=thin")["notes"])


def test_a_log_that_ends_before_it_shows_a_bandwidth_is_refused(call):
    add_launch("study", 1, 10, own_s=1.0, device="cuda", gpus_per_node=4)
    Path("small.log").write_text(re.sub(r"  (100000000|1000000000) .*\n", "", log()))
    done = call("plan", "study", "--link=small.log")
    assert done.returncode == 2 and "larger sizes" in done.stderr
