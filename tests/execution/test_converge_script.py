"""`converge` on a script: what is refused, what each launch is told, and real launches."""

import json
import math
import shutil
from pathlib import Path

import pytest

from scaling.analysis.convergence.build import of_study
from scaling.config.request import read_requests
from scaling.converge.goals import with_goals
from scaling.errors import UsageError
from scaling.record.first_loss import FirstLoss
from scaling.record.result import Attempt, Learning, Result
from scaling.record.rules import with_batches
from scaling.record.script import arguments_of
from scaling.record.store import create_run, finish_run, load_runs
from tests.support import REPOSITORY, cli, script

BOWL = "bowl.py --batch {batch_size} --accumulate {accumulation}"
WITH_LR = BOWL + " --lr {lr}"


@pytest.fixture(autouse=True)
def _bowl_py():
    shutil.copy(REPOSITORY / "tests" / "scripts" / "bowl.py", "bowl.py")


def requests_of(line, *keys):
    argv = ["model=script", f"model.command='{line}'", "batch_size=8", "converge.target=0.1", *keys]
    return with_goals(read_requests(argv), argv)


def converge(line, *keys):
    done = cli("converge", *script(line), "converge.lr_rule=none", *keys, "--json")
    return done, json.loads(done.stdout)


def exact_steps(batch, target, lr=0.05):
    """Return the steps in which the bowl's expected loss falls from 0.5 to the target."""
    return math.log(target / 0.5) / math.log(1 - (2 * lr - lr**2) / (1 + 64 / batch))


@pytest.mark.parametrize(
    ("line", "keys", "cause"),
    [
        ("bowl.py", ["converge.lr_rule=none"], "{batch_size} and {accumulation}"),
        ("bowl.py --accumulate {accumulation}", ["converge.lr_rule=none", "converge.batches=[4]"], "it {batch_size}."),
        ("bowl.py --batch {batch_size}", ["accumulation=2"], "{accumulation}"),
        (BOWL, [], "converge.lr_rule=none"),
        (BOWL, ["converge.lr_rule=none", "converge.lr_search=[1,2]"], "lr_search cannot"),
        (WITH_LR, [], "model.lr=3e-4"),
        (BOWL, ["model.lr=0.1"], "never see it"),
        (WITH_LR, ["model.lr=0.1", "repeats=2"], "{seed}"),
        (WITH_LR, ["model.lr=0.1", "converge.warmup_steps=5"], "sets that itself"),
        (WITH_LR, ["model.lr=0.1", "converge.mode=max"], "converge.metric="),
    ],
)
def test_a_command_that_cannot_carry_a_setting_is_refused(line, keys, cause):
    with pytest.raises(UsageError) as refusal:
        requests_of(line, *keys)
    assert cause in str(refusal.value)


def test_each_batch_and_factor_has_a_launch_with_its_rate_and_its_share_of_the_budget():
    requests = requests_of(WITH_LR, "model.lr=0.1", "converge.batches=[8,32]", "converge.lr_search=[3,1]")
    told = [arguments_of(with_batches(request.spec), Path())[1::2] for request in requests]
    assert told == [["8", "1", "0.1"], ["8", "1", "0.3"], ["8", "4", "0.2"], ["8", "4", "0.6"]]
    assert [(request.repeats, request.spec.timing.goal.time_s) for request in requests] == [(1, 900)] * 4


def test_other_commands_fill_in_the_rate_as_it_is():
    (request,) = read_requests([*script(WITH_LR), "model.lr=3e-4", "global_batch_size=64"])
    assert arguments_of(request.spec, Path())[-1] == "0.0003"


@pytest.mark.parametrize(("first_loss", "is_withheld"), [(2.2, False), (4.0, True)])
def test_runs_whose_first_losses_differ_give_no_figure(first_loss, is_withheld):
    Path("study/runs").mkdir(parents=True)
    requests = requests_of(BOWL, "converge.lr_rule=none", "converge.batches=[8,16]")
    for request, value in zip(requests, (2.0, first_loss), strict=True):
        first = FirstLoss(value, request.spec.training.global_batch_size, sample_noise=0.1)
        attempt = Attempt(1, 0.1, "reached", 50, 1.0, [1, 50], {"loss": [value, 0.1]})
        learning = Learning([attempt], "none", "hash", synthetic=False, first_loss=first)
        finish_run(*create_run(Path("study"), request.spec), Result("ok", None, 0, learning=learning))
    convergence, law = of_study(load_runs(Path("study")))
    assert (law is None, not convergence.runs, "first loss" in convergence.message.text()) == (is_withheld,) * 3


@pytest.mark.slow
def test_a_planted_critical_batch_is_recovered_from_the_loss_and_planned_with(call):
    line = BOWL + " --habits scaled undivided"
    keys = ["converge.batches=[8,64,512]", "converge.target=0.0005", "gpus=1"]
    done, found = converge(line, *keys)
    assert done.returncode == 0, done.stderr
    assert found["critical_batch"] == pytest.approx(64, rel=0.15)
    for run in found["runs"]:  # None has resumed from another's checkpoint.
        assert run["steps_to_target"] == pytest.approx(exact_steps(run["global_batch_size"], 0.0005), rel=0.12)
    assert not Path("bowl.pt").exists()
    assert converge(line, *keys, "resume=true")[1]["runs"] == found["runs"]

    timed = cli("run", *script(line), "gpus=1", "warmup=2", "steps=10")
    assert timed.returncode == 0, timed.stderr
    plan = json.loads(call("plan", "outputs/default", "--convergence", "outputs/default", "--json").stdout)
    assert plan["known"][0]["global_batch_size"] == 8


@pytest.mark.slow
def test_two_ranks_end_together_at_a_printed_metric_that_rises():
    keys = ["converge.metric=closeness", "converge.mode=max", "converge.target=0.99", "converge.batches=[64]"]
    done, found = converge(WITH_LR + " --report-every 3", *keys, "gpus=2", "model.lr=0.05")
    (run,) = found["runs"]
    assert run["steps_to_target"] == pytest.approx(exact_steps(64, 0.01), rel=0.05), done.stderr


@pytest.mark.slow
def test_a_rate_may_diverge_or_be_outrun_and_a_script_may_end_first():
    keys = ["converge.target=0.01", "model.lr=0.05", "gpus=1"]
    _, found = converge(WITH_LR + " --steps 200", *keys, "converge.batches=[64]", "converge.lr_search=[1,0.2,1000]")
    endings = {run["lr_factor"]: run["ending"] for run in found["runs"] + found["other_runs"]}
    assert endings == {1: "reached", 0.2: "outrun", 1000: "diverged"}
    _, found = converge(WITH_LR + " --steps 200", *keys, "converge.batches=[8]")
    assert (found["batches"][0]["reached"], round(found["batches"][0]["work"])) == (False, 1600)
    assert any("the script ended before the target" in note for note in found["notes"])


@pytest.mark.slow
def test_a_metric_that_never_comes_ends_the_command_with_the_names_seen():
    keys = ["converge.metric=distanse", "converge.target=0.01", "converge.batches=[8,16]", "gpus=1"]
    done, found = converge(BOWL + " --steps 5", *keys)
    (run,) = found["runs"]
    assert done.returncode == 1 and "It reported: distance, closeness. Did you mean distance?" in run["reason"]
