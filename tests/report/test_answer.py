"""The answer for each kind of study, and the contradictions that it must not have."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from scaling import api
from tests.support import SPEC, add_curve, add_launch
from tests.watch.made_up import add_job, alive, position

FAR_OUT = [
    "--batch-size",
    "64",
    "--samples",
    "115.2M",
    "--gpus-per-node",
    "8",
    "--runs",
    "1",
    "--gpus",
    "128,256,512,1024",
]


@pytest.fixture(autouse=True)
def _no_files(monkeypatch):
    monkeypatch.setattr("scaling.summarize.api.write_summary", lambda *_: None)
    monkeypatch.setattr("scaling.report.files.write_summary", lambda _, folder, *__: folder.mkdir(exist_ok=True))


@pytest.fixture
def summarize(call):
    def summarize(*arguments):
        done = call("summarize", *arguments, "--no-mlflow", "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return summarize


def add_rates(rates, noise=0.01, **changes):
    for repeat, factor in enumerate((1 - noise, 1, 1 + noise), start=1):
        for gpus, rate in rates.items():
            add_launch("study", gpus, rate * factor, repeat=repeat, **changes)


def test_a_study_has_the_parts_of_its_main_finding_and_the_count_of_the_default_plan(summarize, plan):
    add_rates({1: 100, 2: 180, 4: 260}, own_s=0.1, link=3e9)
    summary = summarize("study")
    answer = summary["answer"]
    assert "runs 2.60 times as fast" in answer["verdict"] and "an efficiency of 65%" in answer["verdict"]
    assert "35 points of efficiency go to communication" in answer["cause"] and answer["remedy"].startswith("Try ")
    assert f"{answer['cause']} {answer['remedy']}" == summary["curves"][0]["findings"][0]["message"]
    assert answer["gpus"] == 2 and answer["labels"] == ["CPU ranks", "synthetic data"]
    assert answer == plan("study")["answer"]
    assert api.plan("study").answer.gpus == api.summarize("study", no_mlflow=True).answer.gpus == 2


def test_the_gain_from_accumulating_is_what_the_steps_then_give(summarize):
    """A step has 90 ms for its batch, 10 ms in the optimizer, and 25 ms of exchange."""
    add_rates({1: 100, 2: 160}, noise=0, own_s=0.1, link=3e9)
    remedies = summarize("study")["curves"][0]["findings"][0]["remedies"]
    (gain,) = [remedy["gain"] for remedy in remedies if remedy["overrides"] == ["accumulation=4"]]
    assert gain == pytest.approx(4 * 125 / (4 * 90 + 10 + 25))


def test_a_remedy_that_a_variant_has_tried_is_not_advised_again(summarize):
    add_rates({1: 100, 2: 160}, own_s=0.1, link=3e9)
    assert "accumulation=4" in summarize("study")["answer"]["remedy"]
    add_rates({1: 50, 2: 90}, accumulation=4)
    remedy = summarize("study")["answer"]["remedy"]
    assert "compression=fp16" in remedy and "accumulation=4" not in remedy
    add_rates({1: 50, 2: 90}, ddp=replace(SPEC.training.ddp, compression="fp16"))
    assert "has the remedy for that already" in summarize("study")["answer"]["remedy"]


def test_noise_is_not_taken_for_good_scaling(summarize):
    add_rates({1: 100, 2: 185}, noise=0.4)
    answer = summarize("study")["answer"]
    assert answer["withheld"] and answer["gpus"] is None and "noise" in answer["cause"]
    assert answer["caveats"][0].endswith("That could change the answer.")


def test_variants_keep_the_warning_of_each(summarize):
    add_rates({1: 100, 2: 260})
    alone = summarize("study")["answer"]["caveats"][0]
    assert "above the ideal" in alone
    add_rates({1: 150, 2: 290}, precision="bf16")
    answer = summarize("study")["answer"]
    assert "“toy, weak, bf16” is fastest" in answer["verdict"]
    assert f"About “toy, weak, fp32”: {alone}" in answer["caveats"]


def test_the_answer_is_about_the_curve_that_was_chosen(plan):
    add_curve("study")
    add_rates({1: 150, 2: 290}, precision="bf16")
    answer = plan("study", "--curve", "bf16")["answer"]
    assert answer["curve"] == "toy, weak, bf16" and answer["verdict"].startswith("“toy, weak, bf16” runs 1.93 times")


def test_one_watched_job_names_its_slow_rank_and_asks_to_watch_another_count(summarize, plan):
    add_job("study", 4, plant=lambda step, rank: {"backward": 0.04} if rank == 2 else {})
    answer = summarize("study")["answer"]
    assert "246.2 samples a second on 4 GPUs" in answer["verdict"]
    assert "wait for rank 2" in answer["cause"] and "another node" in answer["remedy"]
    launch = plan("study")["next_launch"]
    assert launch["command"] == "python -m scaling.watch --study study -- COMMAND"
    assert "watch the job on 8 GPUs" in launch["message"] == answer["next_launch"]


def test_a_stall_comes_before_all_else(summarize):
    def stuck(rank):
        return alive(position=position(100, 2 * (1 - rank), waits=rank == 0, quiet_s=600, location="read (data.py:4)"))

    add_job("study", 2, by_rank=stuck)
    answer = summarize("study")["answer"]
    assert answer["verdict"].startswith("job-000 has taken no step for")
    assert "Behind: rank 1" in answer["cause"] and "data.py:4" in answer["cause"]


def test_a_table_says_that_the_cause_is_unknown_and_what_would_show_it(summarize):
    Path("t.csv").write_text("gpus,samples/s\n1,100\n2,190\n4,280\n")
    answer = summarize("t.csv")["answer"]
    assert "not known" in answer["cause"] and "on 4 GPUs: python -m scaling.watch" in answer["remedy"]
    assert (answer["gpus"], answer["labels"]) == (2, ["imported table"])


def test_the_outlook_heeds_the_size_of_a_node(summarize, plan):
    Path("t.csv").write_text("gpus,samples/s\n1,100\n2,190\n4,370\n8,720\n")
    assert summarize("t.csv")["answer"]["outlooks"][0]["speedup"]
    (outlook,) = summarize("t.csv", "--gpus-per-node", 8)["answer"]["outlooks"]
    assert outlook["speedup"] is None and "2 nodes of 8" in outlook["text"]
    assert plan("t.csv", "--gpus-per-node", 8)["answer"]["outlooks"] == [outlook]


def test_a_guess_at_where_gpus_stop_paying_is_marked_and_is_not_the_verdict(plan, shared):
    table = shared / "tables" / "tf_k80_multinode_resnet50.csv"
    made = plan(table, "--convergence", shared / "convergence" / "mlperf-resnet.csv", *FAR_OUT, "--out", "out")
    assert made["answer"]["gpus"] == 32 and made["answer"]["verdict"].startswith("On 64 GPUs")
    assert "512" not in json.dumps(made["answer"])
    assert "at 512" in made["stops_paying"] and "a guess" in made["stops_paying"]
    assert made["stops_paying"].endswith("ask for 32.")


def test_no_count_is_said_to_pay_while_none_is_recommended(plan):
    Path("t.csv").write_text("gpus,samples/s\n1,100\n2,198\n4,392\n8,776\n")
    Path("runs.csv").write_text("global_batch_size,epochs_to_target\n8,10\n16,10.1\n32,10.2\n64,10.4\n")
    flags = ["t.csv", "--convergence", "runs.csv", "--batch-size", 8, "--samples", "1M", "--out", "out"]
    assert plan(*flags)["stops_paying"].startswith("More GPUs still pay at 8 ")
    made = plan(*flags, "--deadline", "15min")
    assert made["answer"]["withheld"] and made["answer"]["ask"].startswith("No count is recommended")
    assert "left open" in made["stops_paying"] and "still pay" not in json.dumps(made)
