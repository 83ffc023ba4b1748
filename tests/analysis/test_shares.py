"""Each loss is counted once, and a rank with more to do is told from one that is slower."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from scaling.analysis.curves.breakdown import breakdown
from scaling.analysis.curves.lost import cost_of, shares_of
from scaling.record.result import InputTotals, RankResult, Result, ScriptFacts, StepMarks, Window
from scaling.record.store import Run, RunFiles
from tests.support import ENVIRONMENT, FACTS, SPEC, add_launch, change_ranks, summarized

STEPS = np.arange(100)
STEADY = np.full(100, 0.1)
NO_WAIT = np.zeros(100)
NOTHING_LOST = dict.fromkeys(("input", "compute", "straggler", "communication", "other"), 0.0)


def marks_and_steps(own_s, input_s, link_s, unseen=()):
    """A step lasts until its last rank is ready, and the all-reduce."""
    step_s = (own_s + input_s).max(axis=0) + link_s
    marks = [
        StepMarks(waits.tolist(), own.tolist(), (step_s - own - waits).tolist(), {}, ["input"] * (rank in unseen))
        for rank, (own, waits) in enumerate(zip(own_s, input_s, strict=True))
    ]
    return marks, step_s.tolist()


def random_launch(random, gpus, has_loader):
    """Return a launch with work that moves between ranks, pauses and waits, and its ranks' mean work."""
    shape = (gpus, 30)
    own_s = random.uniform(0.05, 0.2) * random.uniform(0.3, 1.7, (gpus, 1)) * random.lognormal(0, 0.1, shape)
    own_s += random.choice([0, 0.5]) * (random.random(shape) < 0.1)
    input_s = random.choice([0, 0.01, 0.1], (gpus, 1)) * random.exponential(size=shape)
    link_s = random.choice([0, 0.05]) * (gpus > 1)
    marks, step_s = marks_and_steps(own_s, input_s, link_s, () if has_loader else range(gpus))
    windows = [Window(0, sum(step_s), step_s, [], 300, {}, None, marks=its) for its in marks]
    ranks = [RankResult(rank, ENVIRONMENT, FACTS, window) for rank, window in enumerate(windows)]
    return Run(RunFiles(Path("s/runs/r")), SPEC.but(gpus=gpus), Result("ok", None, 0, ranks)), own_s.mean()


def test_the_shares_add_up_and_none_exceeds_the_loss_unless_the_mean_work_fell():
    random, judged = np.random.default_rng(0), 0
    for _ in range(600):
        has_loader = random.random() < 0.7
        baseline, ideal_s = random_launch(random, int(random.choice([1, 1, 2])), has_loader)
        launch, mean_s = random_launch(random, int(random.choice([3, 4, 8])), has_loader)
        cost = cost_of(launch, breakdown(launch))
        ideal = cost_of(baseline, breakdown(baseline))
        shares = [share for share in shares_of([cost], [ideal]).values() if share is not None]
        loss = 1 - ideal.total / cost.total
        assert sum(shares) == pytest.approx(loss)
        if mean_s >= ideal_s:
            judged += 1
            assert max(shares) <= max(loss, 0) + 1e-9
    assert judged > 200


def add_steps(own_s, input_s=None, unseen=(), ranks=None, **changes):
    """Stores three launches with these times by rank and step. `ranks` are further changes to each rank."""
    for noise in (0.998, 1.0, 1.002):
        own = noise * np.array(own_s)
        marks, step_s = marks_and_steps(own, np.array(input_s or [NO_WAIT] * len(own)), 1e-5, unseen)
        files = add_launch("study", len(own), 10 * len(own) / np.mean(step_s), steps=len(step_s), **changes)
        times = {"step_s": step_s, "window_s": sum(step_s)}
        change_ranks(files, *({"window": times | {"marks": vars(its)}} for its in marks))
        change_ranks(files, *ranks or [{}] * len(own))


def only_finding(**expected):
    (curve,) = summarized().curves
    lost = {part: share or 0.0 for part, share in curve.points[1].lost.items()}
    assert lost == pytest.approx(NOTHING_LOST | expected, abs=0.003)
    (finding,) = curve.findings
    return finding.message


def script_facts(evaluations=0):
    return {"workload": {"script": asdict(ScriptFacts("fp32", 10, 1, True, 1, evaluations, False, 100, "ddp"))}}


def sizes(values):
    return {"window": {"input_sizes": np.broadcast_to(values, 100).tolist()}}


SCRIPT = {"model": type(SPEC.model)("train", "train.py:__main__", {"command": "train.py", "batch_dim": 0})}


def test_a_rank_that_validates_alone_is_told_to_divide_the_validation():
    add_steps([STEADY + 1.0 * (STEPS % 20 == 10)], ranks=[script_facts(50)], **SCRIPT)
    add_steps([STEADY + 1.0 * (STEPS % 10 == 5), STEADY], ranks=[script_facts(100), script_facts()], **SCRIPT)
    assert "Divide the validation" in only_finding(straggler=0.25)


def test_pauses_out_of_phase_are_named_even_without_a_loader():
    collections = [0.5 * (2 + 5 * rank == STEPS % 10) for rank in (0, 1)]
    add_steps([STEADY], collections[:1], unseen=[0])
    add_steps([STEADY] * 2, collections, unseen=[0, 1])
    assert "out of phase: each rank stops for 500 ms every 10 steps" in only_finding(straggler=0.25)


def test_one_rank_with_a_loader_is_enough_for_input():
    loading = script_facts() | {"window": {"input": vars(InputTotals(20.0, 0, 0, 0.0, 0))}}
    add_steps([STEADY], [STEADY], ranks=[loading], **SCRIPT)
    add_steps([STEADY] * 2, [2 * STEADY, NO_WAIT], unseen=[1], ranks=[loading, script_facts()], **SCRIPT)
    assert "on rank 0, which loads for the others too" in only_finding(input=1 / 3)


TURNS = [rank == STEPS % 2 for rank in (0, 1)]


@pytest.mark.parametrize(
    ("own_s", "input_sizes", "words"),
    [
        ([1.5 * STEADY, 0.5 * STEADY], [80, 80], "more work: rank 0 computes"),
        ([1.5 * STEADY, STEADY], [120, 80], "rank 0 has inputs 1.50 times the size"),
        ([STEADY + 0.05 * turn for turn in TURNS], [80 + 40 * turn for turn in TURNS], "batches of uneven size"),
        ([STEADY + 0.05 * turn for turn in TURNS], [80, 80], "size of their inputs does not explain it"),
        ([1.5 * STEADY, STEADY], [80, 80], "on inputs of the same size. Check what else runs there"),
        ([1.5 * STEADY, STEADY], [85, 80], "a slow rank"),
    ],
)
def test_more_work_is_told_from_a_slower_device(own_s, input_sizes, words):
    add_steps([STEADY])
    add_steps(own_s, ranks=list(map(sizes, input_sizes)))
    assert words in only_finding(straggler=1 / 3)


def test_a_loader_that_hides_slower_computing_is_no_gain():
    add_steps([STEADY], [STEADY / 5])
    add_steps([1.8 * STEADY] * 2)
    assert "computing that slows" in only_finding(compute=1 / 3)


def test_no_finding_states_a_share_that_may_be_zero_and_the_small_sure_one_is_named():
    for own_s in (0.100, 0.101, 0.099):
        add_launch("study", 1, 10 / own_s, own_s=own_s)
    for own_s in (0.105, 0.12, 0.14):
        add_launch("study", 2, 20 / (own_s + 0.004), own_s=own_s, link=1e9)
    (curve,) = summarized().curves
    assert curve.points[1].lost["compute"] > 0.1 and curve.points[1].lost_ci["compute"][0] < 0
    assert [finding.code for finding in curve.findings] == ["communication_bound", "noisy"]


def test_the_free_repair_of_no_sync_comes_before_a_larger_batch():
    add_launch("study", 1, 100, own_s=0.1, diagnosis={"exchanges": 4})
    add_launch("study", 2, 100, own_s=0.1, link=4e9, diagnosis={"exchanges": 4})
    (finding,) = summarized().curves[0].findings
    assert "It exchanges 4 times a step, and once would do" in finding.message and finding.remedies == []
