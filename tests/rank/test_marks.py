"""What the marks of a step come to, on one real gloo rank and on made-up spans."""

import threading
import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional_collectives
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from scaling.rank import marks
from scaling.rank.clock import Timeline
from scaling.rank.step_split import step_marks
from tests.ranks import one_rank

CPU = torch.device("cpu")


@pytest.fixture(scope="module", autouse=True)
def _process_group():
    with one_rank():
        yield


class Checkpointed(nn.Linear):
    def forward(self, x):
        return checkpoint(super().forward, x.requires_grad_(), use_reentrant=True)


@pytest.mark.parametrize("kind", [nn.Linear, Checkpointed])
def test_the_wait_for_the_gradients_is_told_from_backward(kind):
    def slow_link(state, bucket):
        threading.Timer(0.3, (future := torch.futures.Future()).set_result, [bucket.buffer()]).start()
        return future

    model = nn.parallel.DistributedDataParallel(kind(4, 1))
    model.register_comm_hook(None, slow_link)
    with marks.recording(timeline := Timeline(CPU)):
        output = model(torch.ones(2, 4))
        output.register_hook(lambda gradient: time.sleep(0.6))
        output.sum().backward()
        timeline.mark(marks.STEP)
    totals_s = step_marks(timeline.spans(), []).totals_s
    assert (totals_s["backward"], totals_s["exchange"]) == pytest.approx((0.65, 0.33), abs=0.12)


def test_buffers_and_other_collectives_are_marked_only_while_a_window_is_open():
    model = nn.parallel.DistributedDataParallel(nn.BatchNorm1d(4))
    with marks.recording(timeline := Timeline(CPU)):
        model(torch.ones(2, 4))
        dist.all_reduce(torch.ones(1))
    dist.all_reduce(torch.ones(1))
    waits = [name for name, _ in timeline.spans() if name != marks.OWN]
    assert waits[0] == "buffers" and waits[1:] in (["collectives"], ["collectives"] * 2)


def test_the_wait_for_a_functional_collective_is_marked_at_its_first_use():
    with marks.recording(timeline := Timeline(CPU)):
        result = functional_collectives.all_reduce(torch.ones(1), "sum", dist.group.WORLD)
        assert not timeline.spans()
        assert result + result + result == 3
    assert [name for name, _ in timeline.spans()] == [marks.OWN, marks.COLLECTIVES]


@pytest.mark.parametrize(("own_stage", "name"), [(set(), marks.TRANSFERS), ({0}, marks.COLLECTIVES)])
def test_a_transfer_is_told_from_a_collective_unless_it_stays_in_a_stage(monkeypatch, own_stage, name):
    def send(group, tensors, peer, tag):  # A lone rank has nobody to send to.
        return handle

    monkeypatch.setattr(marks, "own_stage", own_stage)
    handle = dist.all_reduce(torch.ones(1), async_op=True)
    with marks.recording(timeline := Timeline(CPU)):
        marks._marked_transfer("send", send, dist.group.WORLD, [torch.ones(1)], 0, 0).wait()
    assert [mark for mark, _ in timeline.spans() if mark != marks.OWN] == [name, name]


def test_what_follows_the_last_wait_delays_the_next_step():
    step = [("input", 1), ("own", 2), ("buffers", 3), ("forward", 4), ("backward", 5), ("exchange", 6)]
    found = step_marks([*step, ("step", 100), *step, ("step", 7)], [])
    assert (found.input_s, found.own_s, found.wait_s) == ([1, 1], [18, 111], [9, 9])
    assert found.totals_s == {"input": 2, "forward": 12, "buffers": 6, "backward": 10, "exchange": 12, "optimizer": 107}


@given(st.lists(st.tuples(st.sampled_from(["input", "own", "forward", "step", *marks.WAITS]), st.integers(0, 9))))
def test_no_time_is_lost_or_counted_twice(spans):
    found = step_marks(spans := [*spans, ("step", 1)], [])
    assert len(found.own_s) == [name for name, _ in spans].count("step")
    assert sum(found.input_s + found.own_s + found.wait_s) == sum(found.totals_s.values()) == sum(s for _, s in spans)
