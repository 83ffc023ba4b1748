"""A plan's time is the start-up, the steps and the pauses, on the whole corpus."""

import dataclasses
from pathlib import Path

import pytest

from scaling.config.data import DataRequest, data_spec, load_subset
from tests.support import SPEC, add_curve, write_corpus

STEPS_S = 3200 / 0.32  # 3.2 million samples on 4 ranks, in 80,000 steps


def option_for(plan, *flags, gpus=4):
    options = plan("study", "--samples=3.2M", *flags)["options"]
    return next(option for option in options if option["gpus"] == gpus)


@pytest.mark.parametrize(
    ("flags", "added_s"),
    [
        ([], 30),
        (["--startup=4min"], 240),
        (["--startup=0", "--pause=none"], 0),
        (["--pause=90s/2000"], 30 + 40 * 90),
        (["--pause", "90s/2k steps", "--pause=1min/1000s"], 30 + 40 * 90 + 10 * 60),
    ],
)
def test_the_start_up_and_the_pauses_are_paid_for(plan, flags, added_s):
    add_curve("study", rank_result={"startup_s": 30.0})
    option = option_for(plan, *flags, "--price=3")
    assert option["wall_s"] == pytest.approx(STEPS_S + added_s, rel=1e-3)
    assert option["cost"] == pytest.approx(option["wall_s"] * 4 * 3 / 3600)


def test_a_start_up_can_break_a_deadline(plan):
    add_curve("study")
    assert option_for(plan, "--deadline=3h")["misses"] == []
    assert option_for(plan, "--deadline=3h", "--startup=20min")["misses"] == ["deadline"]


def test_a_time_is_a_lower_bound_until_all_its_parts_are_known(plan, call):
    add_curve("study")
    stated = ["--startup=1min", "--pause=none"]
    assert len(option_for(plan)["leaves_out"]) == 3
    assert len(option_for(plan, *stated)["leaves_out"]) == 1 and option_for(plan, *stated, gpus=1)["leaves_out"] == []
    assert "80% efficiency, at least 2.78 h" in call("plan", "study", "--samples=3.2M", "--gpus=4").stdout
    add_curve("strong", global_batch_size=40)
    assert "at least" not in call("plan", "strong", "--samples=3.2M", *stated).stdout


@pytest.mark.parametrize("text", ["90s", "90/2000", "90s/0", "90s/often", "/"])
def test_a_wrong_pause_is_refused(call, text):
    done = call("plan", add_curve("study"), "--samples=1M", f"--pause={text}")
    assert done.returncode == 2 and "90s/2000" in done.stderr


def test_an_epoch_is_the_corpus_and_not_the_clips_that_were_timed(plan, call):
    root = write_corpus(Path("corpus").absolute(), [16_000, 16_000, 48_000, 160_000])
    request = DataRequest("librispeech", 0.5, 1.5, 1, root=root)
    data = data_spec(request, load_subset(request))
    add_curve("study", data=data)
    planned = plan("study", "--epochs=6300")
    assert planned["options"][0]["wall_s"] == pytest.approx(6300 * 15 / 630, rel=1e-3)  # 630 s of audio a second
    assert any("corpus's 4 clips" in note and "2 clips of 0.5 to 1.5 s" in note for note in planned["notes"])

    add_curve("older", data=dataclasses.replace(SPEC.training.data, synthetic=False))
    done = call("plan", "older", "--epochs=50")
    assert done.returncode == 2 and "--audio-hours" in done.stderr


def test_one_row_gives_a_time_and_no_efficiency_or_recommendation(plan, call):
    Path("one.csv").write_text("gpus,samples_per_s\n8,1000\n")
    planned = plan("one.csv", "--samples=3.6M")
    assert planned["recommendation"]["gpus"] is None
    assert [(option["wall_s"], option["efficiency"]) for option in planned["options"]] == [(3600, None)]
    assert "100" not in (call("plan", "one.csv").stdout + call("summarize", "one.csv").stdout).replace("1,000", "")
