"""Reading the scale of a script's loss, and the values that it reports."""

import importlib.util
import io
import json
import logging
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from scaling.errors import UsageError
from scaling.guard.trackers import OFFLINE_VARIABLES
from scaling.rank.peers import Peers
from scaling.rank.sources.script.step import Step
from scaling.rank.sources.script.to_target.backward import StepLosses
from scaling.rank.sources.script.to_target.loss import Batching, settle_scale
from scaling.rank.sources.script.to_target.loss_graph import form_of, possible_weights
from scaling.rank.sources.script.to_target.reports import Reports, _ListeningStream, values_in
from scaling.record.first_loss import FirstLoss
from tests.support import REPOSITORY

BATCH = 6
LOGITS = torch.linspace(0, 1, BATCH * 5).view(BATCH, 5).requires_grad_()
LABELS = torch.tensor([0, 1, 2, 3, -100, -100])  # 4 tokens count.


def mean():
    return F.cross_entropy(LOGITS, LABELS)


def summed():
    return F.cross_entropy(LOGITS, LABELS, reduction="sum")


def masked():
    return (F.cross_entropy(LOGITS, LABELS, reduction="none") * (LABELS >= 0)).sum() / 4


def opaque():
    return mean().abs()


@pytest.mark.parametrize(
    ("loss", "passes", "replicas", "weights"),
    [
        (mean, 1, 1, [1]),
        (mean, 4, 2, [4]),
        (lambda: mean() / 4, 4, 2, [1]),
        (lambda: mean() / 2, 2, 2, [1]),
        (lambda: (mean() * (1 / 3)).float().mean() / 1, 3, 1, [1]),
        (lambda: (LOGITS.square() / 4).mean(), 4, 1, [1]),
        (lambda: summed() / torch.tensor(4 * 3 * 2) * 2, 3, 2, [1]),  # as Trainer does
        (lambda: summed() / torch.tensor(4 * 3 * 2), 3, 2, [0.5]),  # for gradients that are added up
        (lambda: summed() / 4, 3, 1, [3]),
        (summed, 3, 1, [3]),
        (lambda: summed() / 8, 8, 1, [1]),
        (lambda: LOGITS.sum() / BATCH, 4, 1, [4]),
        (lambda: mean() / 12, 3, 4, [0.25]),
        (lambda: 0.5 * mean(), 4, 2, [4]),
        (lambda: 0.3 * mean() / 4, 4, 1, [1]),
        (lambda: LOGITS.square().sum() / 2 + 0.5 * mean(), 2, 1, [2]),
        (lambda: opaque() / 4, 4, 2, [1]),
        # The graph leaves these open.
        (opaque, 4, 1, [1, 4]),
        (masked, 3, 1, [1, 3]),
        (lambda: 0.5 * mean(), 2, 1, [1, 2]),
        (lambda: LOGITS.sum() / BATCH, BATCH, 1, [1, BATCH]),
        (lambda: mean() / 2, 1, 2, []),
        (lambda: mean() * 1024, 1, 1, []),
    ],
)
def test_the_graph_tells_what_a_steps_losses_add_up_to(loss, passes, replicas, weights):
    forms = [form_of(loss())] * (passes * replicas)
    assert possible_weights(forms, passes=passes, batch=BATCH, replicas=replicas, averages_gradients=True) == weights


def test_reading_the_graph_does_not_run_a_checkpointed_model_again():
    calls = []

    def model(logits):
        calls.append(1)
        return F.mse_loss(logits, logits.detach() + 1, reduction="sum")

    form_of(checkpoint(model, LOGITS, use_reentrant=False))
    assert len(calls) == 1


def settled(loss, earlier):
    """Return the scale of four passes of that loss, beside earlier runs with these first losses."""
    losses = StepLosses([loss.detach()] * 4, [form_of(loss)] * 4)
    first_losses = [FirstLoss(value, BATCH, sample_noise=0.1) for value in earlier]
    return settle_scale([(Step([BATCH] * 4, False), losses)], Batching(4 * BATCH, 1, True), first_losses, Peers(0, 1))


def test_an_earlier_run_settles_what_the_graph_leaves_open():
    value = mean().item()
    assert settled(opaque(), [1.1 * value]).weight == 4
    assert settled((mean() / 4).abs(), [1.1 * value]).weight == 1
    with pytest.raises(UsageError, match="may or may not divide"):
        settled(opaque(), [])


def test_a_first_loss_must_agree_with_the_earlier_ones():
    with pytest.raises(UsageError, match="one target would not mean the same"):
        settled(mean(), [2 * mean().item()])


@pytest.mark.parametrize(
    ("line", "values"),
    [
        (
            "{'loss': '2.5', 'learning_rate': '3e-05', 'eval/wer': 1}",
            {"loss": 2.5, "learning_rate": 3e-5, "eval/wer": 1},
        ),
        ("step 100: train loss 1.25, val loss 1.5", {"step": 100, "train loss": 1.25, "val loss": 1.5}),
        ("epoch 3/10 loss=tensor(0.5, grad_fn=<Mean>) acc = 91.5%", {"loss": 0.5, "acc": 91.5}),
        (
            "\x1b[32mloss:\x1b[0m  -.5 | ppl: 1,234.5 | top-1: np.float64(0.25).",
            {"loss": -0.5, "ppl": 1234.5, "top-1": 0.25},
        ),
        ("loss:  45%|####  | 45/100 [00:10<00:12, val_loss=0.3] at 12:30", {"val_loss": 0.3}),
    ],
)
def test_names_and_values_are_read_from_a_line(line, values):
    assert dict(values_in(line)) == values


def test_a_value_belongs_to_the_steps_before_it_and_a_bar_counts_it_once():
    reports = Reports("loss")
    stream = _ListeningStream(io.StringIO(), reports.add_line)
    print("loss=0.1 is the aim", file=stream)
    reports.steps_done = 1
    print("loss:", 3, file=stream)
    for reports.steps_done in (2, 3):
        stream.write(f"\r{reports.steps_done}/9, loss=2")
    assert reports.pop_values(before_step=4) == [(1, 3), (2, 2)]
    assert stream.getvalue().startswith("loss=0.1 is the aim\nloss: 3\n")


def test_a_trackers_number_counts_before_its_printed_copy():
    reports = Reports("val.loss")
    reports.steps_done = 1
    reports.add_numbers({"val": {"loss": torch.tensor(0.125)}, "image": object()}.items())
    reports.add_line(logging.makeLogRecord({"msg": "val.loss %.1f", "args": (0.125,)}).getMessage())
    assert reports.pop_values(before_step=2) == [(1, 0.125)]


@pytest.mark.slow
def test_real_loggers_and_trackers_are_heard():
    expected = {"logging": [0], "tqdm": [1], "wandb": [1.5, 2], "mlflow": [2.5, 3], "tensorboard": [4]}
    line = [sys.executable, REPOSITORY / "tests" / "scripts" / "reporting.py", *expected]
    output = subprocess.check_output(line, env=os.environ | OFFLINE_VARIABLES, text=True, timeout=300)
    installed = {channel: values for channel, values in expected.items() if importlib.util.find_spec(channel)}
    assert json.loads(output.splitlines()[-1]) == installed
