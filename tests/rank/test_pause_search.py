"""One launch looks for rare pauses, and every window that counts then holds whole periods."""

from pathlib import Path

import numpy as np
import pytest

from scaling.rank.pause_search import find_cycle
from scaling.rank.stopping import in_whole_cycles
from scaling.record.pauses import PauseCycle
from scaling.record.store import load_runs
from tests.support import script, summary_of

PAUSING = """
import itertools, time, torch
from torch.utils.data import DataLoader

torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
every_ranks_data = torch.randn(8000, 4, generator=torch.Generator().manual_seed(0))
for step, batch in enumerate(DataLoader(every_ranks_data, batch_size=8), start=1):
    model(batch).square().mean().backward()
    time.sleep(0.05)
    optimizer.step()
    if step % 70 == 0:
        time.sleep(1.5)
"""


def steps_with(pauses, steps=500, first_step=3):
    step_s = np.random.default_rng(0).normal(0.3, 0.005, steps)
    for step, seconds in pauses.items():
        step_s[step] += seconds
    return step_s[first_step:].tolist()


@pytest.mark.parametrize(
    ("pauses", "expected"),
    [
        ({}, None),
        ({150: 15, 300: 15, 450: 15}, (150, 1)),
        ({400: 15}, (400, 1)),
        ({60: 15}, None),  # a cost of starting, which would have come again by now
        ({150: 0.5, 300: 0.5, 450: 0.5}, None),  # too short to move the rate
        ({100: 9, 250: 9, 300: 9}, (497, 3)),
    ],
)
def test_the_cycle_is_found(pauses, expected):
    cycle = find_cycle(steps_with(pauses), 3, 27, 0.02)
    assert (cycle and (cycle.steps, cycle.pauses)) == expected


@pytest.mark.parametrize(("steps", "step_s", "expected"), [(27, 0.3, 150), (160, 0.31, 300), (27, 0.075, 600)])
def test_a_window_holds_whole_cycles_whether_they_go_by_steps_or_by_the_clock(steps, step_s, expected):
    assert in_whole_cycles(steps, step_s, PauseCycle(150, 45.0, 15.0)) == expected


@pytest.mark.slow
def test_a_late_pause_is_in_every_rate_and_a_shared_stream_counts_once(call):
    Path("train.py").write_text(PAUSING)
    done = call("run", "gpus=[1,2]", "cluster=local", "time_cap_s=2", *script("train.py"))
    assert done.returncode == 0, done.stderr
    summary = summary_of("outputs/default")
    assert [run["status"] for run in summary["excluded"]] == ["superseded"]
    (curve,) = summary["curves"]
    assert curve["findings"][0]["code"] == "identical_batches"
    for point in curve["points"]:
        assert point["timed_steps"][0] % 70 == 0 and point["pause_s"] == pytest.approx(1.5, rel=0.2)
        assert point["samples_per_step"] == 8 and point["startup_s"] > 0.5
    scout = load_runs(Path("outputs/default")).runs[0]
    assert scout.result.ranks[0].pause_search.cycle.steps == 70
