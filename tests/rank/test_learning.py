"""Training to a target, on one rank inside this process."""

import dataclasses
import itertools
import math
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from scaling.rank.learning import learn
from scaling.rank.peers import Peers
from scaling.record.result import Learning
from scaling.record.serial import load, save
from scaling.record.spec import Goal
from scaling.workloads import Workload
from tests.ranks import one_rank
from tests.support import SPEC

GOAL = Goal(
    target=0.01,
    evaluate_every=1,
    max_steps=30,
    lr_rule="none",
    warmup_steps=0,
    held_out=0,
    lr_search=[1],
    base_batch=10,
    metric=None,
    time_s=1000,
)
STEPS = math.log(0.01) / math.log(0.25)  # Each step halves the weight, and so quarters its square.


@pytest.fixture(scope="module", autouse=True)
def _process_group():
    with one_rank():
        yield


def attempt(evaluate, lr=0.25, **goal):
    """Train one weight from 1 towards 0. `evaluate` gets its square, and the number of the evaluation."""
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    turns = itertools.count()
    workload = Workload(
        model,
        [torch.ones(10, 1)],
        lambda wrapped, batch: wrapped(batch).square().mean(),
        torch.optim.SGD(model.parameters(), lr),
        evaluate=evaluate and (lambda trained: evaluate(trained.weight.item() ** 2, next(turns))),
    )
    spec = SPEC.but(goal=dataclasses.replace(GOAL, **goal))
    beat = SimpleNamespace(count_step=lambda: None)
    save(Path("learning.json"), learn(spec, lambda: workload, torch.device("cpu"), Peers(0, 1), beat))
    return load(Path("learning.json"), Learning).attempts[0]


def test_the_loss_that_evaluate_gives_is_not_the_training_loss():
    found = attempt(lambda square, _: {"loss": 16 * square})
    assert found.steps == pytest.approx(STEPS + 2)
    assert found.values["loss"][:3] == pytest.approx([16, 4, 1])
    assert found.values["train_loss"][:2] == pytest.approx([1, 0.25])


@pytest.mark.parametrize("evaluate", [None, lambda square, _: {"error": 0.0}])
def test_the_training_loss_can_be_the_metric(evaluate):
    assert attempt(evaluate, metric="loss").steps == pytest.approx(STEPS + 1)  # A step's loss is from before it.


@pytest.mark.parametrize(
    "side",
    [
        lambda turn: {"f1": math.nan},
        lambda turn: {"f1": math.inf if turn == 2 else 1.0},
        lambda turn: {"f1": 1.0} if turn % 2 else {},
    ],
)
def test_a_side_metric_does_not_end_a_run(side):
    found = attempt(lambda square, turn: {"error": square, **side(turn)})
    assert (found.ending, found.steps) == ("reached", pytest.approx(STEPS))


def test_the_metric_may_be_undefined_at_first():
    found = attempt(lambda square, turn: square if turn > 1 else math.inf)
    assert (found.ending, found.steps) == ("reached", pytest.approx(STEPS))


def test_a_run_diverges_by_its_metric_or_its_training_loss():
    assert attempt(lambda square, turn: square if turn < 2 else math.nan).ending == "diverged"
    assert attempt(lambda square, turn: {"loss": 1.0}, lr=5).ending == "diverged"
