"""What one watched job shows, and what several show together."""

import json
import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scaling.record.watched.arguments import compared_arguments
from scaling.record.watched.log import Event, Program, WatchSettings
from tests.support import summarized
from tests.watch.made_up import add_job, alive, position


def checkpoints_and_evaluations(step, rank):
    """All ranks evaluate for 1 s after every 50th step, and rank 0 then saves for 4 s after every 200th."""
    planted = {}
    if step % 50 == 1:
        planted = {"optimizer": 1.0, "events": Event.EVALUATION}
    if step % 200 == 1 and rank == 0:
        planted = {"optimizer": 5.0, "events": Event.EVALUATION | Event.CHECKPOINT}
    return planted


def findings_of(summary):
    return [(finding.code, finding.message) for finding in summary.curves[0].findings]


@pytest.mark.parametrize("steps", [1000, 30_000])
def test_each_kind_of_pause_has_its_length_and_period_however_long_the_job(steps):
    folder = add_job(steps=steps, plant=checkpoints_and_evaluations)
    (job,) = summarized().jobs
    assert {(kind.cause, kind.period, round(kind.pause_s, 3), kind.rank, kind.count) for kind in job.pauses} == {
        ("evaluation", 50, 1.0, None, steps // 50 - 1),
        ("checkpoint", 200, 4.0, 0, steps // 200 - 1),
    }
    pauses_s = (steps // 50 - 1) + 4 * (steps // 200 - 1)
    assert job.samples_per_s == pytest.approx(16 * (steps - 3) / (0.09 * (steps - 3) + pauses_s))
    assert (job.slow_rank, job.drift, job.startup_s) == (None, 0, 31)
    assert max(path.stat().st_size for path in folder.iterdir()) < 150_000


def test_a_sample_of_a_long_job_gives_the_shares_of_all_its_steps():
    noise = random.Random(0)
    add_job(
        steps=20_000,
        plant=lambda step, rank: (
            {"optimizer": 60.0, "events": Event.CHECKPOINT}
            if step % 5000 == 1 and rank == 0
            else {"backward": noise.uniform(0, 0.03)}
        ),
    )
    (job,) = json.loads(json.dumps(summarized().jobs, default=vars))
    # The slower of two uniform delays is a third of their range above the faster.
    expected = {"input": 0, "compute": 0.09, "straggler": 0.01 + 3 * 60 / 20_000, "communication": 0.01, "other": 0}
    assert job["parts_s"] == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("planted", "code", "words"),
    [
        ({"input": 0.03}, "input_bound", "rank 5 (node1, GPU-5), which waits 30.0 ms longer for its input"),
        ({"backward": 0.03}, "slow_rank", "rank 5 (node1, GPU-5), which takes 30.0 ms longer"),
    ],
)
def test_one_job_names_its_slow_rank_and_the_cause(planted, code, words):
    add_job(ranks=8, plant=lambda step, rank: planted if rank == 5 else {})
    summary = summarized()
    ((found_code, message),) = findings_of(summary)
    assert found_code == code and words in message
    assert (summary.jobs[0].slow_rank, summary.jobs[0].slow_host) == (5, "node1")


def test_a_healthy_job_with_noise_has_no_finding():
    noise = random.Random(1)
    add_job(ranks=4, steps=60, link_s=0.002, plant=lambda step, rank: {"backward": noise.expovariate(400)})
    assert findings_of(summarized()) == []


def test_a_slow_start_is_warm_up_and_a_slow_end_is_drift():
    add_job(plant=lambda step, rank: {"backward": 2.0 * (step < 7) + 0.04 * (step > 60)})
    summary = summarized()
    assert summary.curves[0].points[0].warmup_steps == [6]
    assert summary.jobs[0].drift == pytest.approx(0.04 / 0.09) and "drift" in dict(findings_of(summary))


@pytest.mark.parametrize(
    ("memory", "creeps"),
    [
        (lambda step, rank: 1e10 + 1e7 * step * rank, True),
        (lambda step, rank: 1e10 + 1e9 * (step > 60), False),  # as after the first evaluation
        (lambda step, rank: 1e10 + 1e9 * (step % 7), False),
    ],
)
def test_only_memory_that_keeps_growing_creeps(memory, creeps):
    add_job(memory=memory)
    summary = summarized()
    assert ("memory_creep" in dict(findings_of(summary))) == creeps
    if creeps:
        creep = summary.jobs[0].creep
        assert (creep.rank, creep.memory, creep.bytes_per_step, creep.steps_left) == (1, "GPU", 1e7, 4000)


def test_a_stalled_job_keeps_its_rate_and_says_who_is_behind_and_where(call):
    def by_rank(rank):
        if rank == 2:
            return alive(position=position(100, 1, quiet_s=90, location="read (data.py:7)"))
        if rank == 3:
            return alive(position=position(100, 3, waits=True), written_unix_s=time.time() - 40)
        return alive(position=position(100, 4 + rank, waits=True, quiet_s=90, location="main (train.py:30)"))

    add_job(ranks=5, by_rank=by_rank)
    output = " ".join(call("summarize", "study", "--no-mlflow").stdout.split())
    assert "job-000 has taken no step for 90.0 s." in output
    assert "Behind: rank 2 (node0), after step 100, in read (data.py:7)." in output
    assert "Behind: rank 3 (node0), after step 100, has stopped reporting" in output
    assert "Rank 0-1, 4 (node0, node1), after step 100, in main (train.py:30)." in output
    assert (summarized().jobs[0].state, round(summarized().jobs[0].samples_per_s)) == ("stalled", 444)


def test_ranks_that_were_killed_at_different_steps_count_up_to_the_last_that_all_recorded():
    short = add_job("other", steps=700)
    folder = add_job(
        steps=900, plant=lambda step, rank: {"backward": 9.0 * (step == 800)}, by_rank=lambda _: {"ending": None}
    )
    (folder / "1.json").write_bytes((short / "1.json").read_bytes())
    (job,) = summarized().jobs
    assert (job.state, job.samples_per_s, job.pauses) == ("killed", pytest.approx(16 / 0.09), [])


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda: (add_job() / "1.json").unlink(), "Only 1 of its 2 ranks"),
        (lambda: add_job(steps=6), "It has taken 6 step(s), and a rate needs 8"),
        (lambda: add_job(strategy=None), "exchange no gradients"),
        (lambda: add_job(by_rank=lambda rank: {"totals": "1,2"}), "It has taken"),
        (lambda: add_job(by_rank=lambda rank: {"steps": "9,nan,0,0,0,0,0,0"}), "damaged"),
        (lambda: (add_job() / "1.json").write_text("{"), "1.json is damaged"),
        (lambda: add_job(by_rank=lambda rank: {"rank": 0}), "not those of one job"),
    ],
)
def test_a_job_that_would_mislead_gives_no_figure(spoil, reason):
    spoil()
    summary = summarized()
    assert summary.curves == [] and reason in summary.excluded[0].reason


def counts_by_curve():
    curves = summarized().curves
    return sorted((curve.scaling, curve.strategy, [point.gpus for point in curve.points]) for curve in curves)


def test_weak_and_strong_are_read_from_the_batches_and_share_their_baseline():
    add_job(ranks=1, batch=32, strategy=None)
    for ranks in (2, 4):
        add_job(ranks=ranks, batch=32)
        add_job(ranks=ranks, batch=32 // ranks)
    add_job(ranks=4, batch=32, strategy="fsdp")
    assert counts_by_curve() == [("strong", "ddp", [1, 2, 4]), ("weak", "ddp", [1, 2, 4]), ("weak", "fsdp", [1, 4])]
    strong = next(curve for curve in summarized().curves if curve.scaling == "strong")
    assert strong.points[-1].speedup == pytest.approx(0.32 / 0.09)


def test_accumulating_less_on_more_ranks_is_strong_scaling():
    for ranks in (1, 2, 4):
        add_job(ranks=ranks, accumulation=4 // ranks)
    add_job(ranks=2, batch=16)
    assert counts_by_curve() == [("strong", "ddp", [1, 2, 4]), ("strong", "ddp", [2, 4])]


@pytest.mark.parametrize(
    "difference",
    [{"batch": 12}, {"precision": "bf16"}, {"arguments": ["--gradient-checkpointing"]}, {"accumulation": 2}],
)
def test_jobs_that_differ_in_more_than_the_count_are_not_pooled(difference):
    add_job(ranks=2)
    add_job(ranks=4, **difference)
    assert len(summarized().curves) == 2


def test_an_argument_that_one_job_declares_harmless_is_so_for_the_whole_study():
    add_job(ranks=2, arguments=["--note", "first"])
    add_job(ranks=4, arguments=["--note", "second"], settings=WatchSettings(ignored=["--note"]))
    assert counts_by_curve() == [("weak", "ddp", [2, 4])]


def test_watched_jobs_get_intervals_shares_and_a_plan_with_their_start_up_and_pauses(plan, call):
    for ranks in (1, 2, 4):
        for noise_s in (0.0, 0.001):
            add_job(
                ranks=ranks,
                steps=2003,
                plant=lambda step, rank, s=noise_s: checkpoints_and_evaluations(step, rank) or {"backward": s},
            )
    last = summarized().curves[0].points[-1]
    assert last.speedup_ci and last.lost["communication"] == pytest.approx(0.01 / 0.1305, abs=0.002)
    option = next(
        one for one in plan("study", "--samples", 32 * 10_000, "--min-efficiency=0.5")["options"] if one["gpus"] == 4
    )
    assert option["wall_s"] == pytest.approx(33 + 10_000 * 0.1305, rel=0.002)
    assert not {"start-up", "checkpoints and evaluation"} & set(option["leaves_out"])
    add_job("faster", ranks=4, steps=100)
    assert call("compare", "study", "faster").returncode == 0


def compared(line, outputs=()):
    return " ".join(
        compared_arguments(Program(target="", is_module=False, arguments=line.split(), outputs=[*outputs]), [])
    )


def test_only_arguments_that_may_change_the_speed_are_compared():
    harmless = "--local_rank=0 --devices 4 --per_device_train_batch_size 8 --output_dir a --seed=1 trainer.max_steps=9"
    assert compared(f"{harmless} --lr -1e-3 --clock n4.json", outputs=["n4.json"]) == "--clock"
    assert compared("cfg.yaml --workers=4 --bf16 lora.rank=8") == compared("cfg.yaml lora.rank=8 --bf16 --workers 4")
    for line in ("--save_steps 5", "--eval_batch_size 4", "lora.rank=8", "--seq-len 9", "--data cache", "small"):
        assert compared(line, outputs=["cache"]) == line


@settings(max_examples=50)
@given(st.lists(st.text("ab-=._ 1", max_size=6), max_size=6))
def test_any_arguments_can_be_compared_and_a_seed_never_matters(words):
    program = Program(target="", is_module=False, arguments=words)
    seeded = Program(target="", is_module=False, arguments=[*words, "--seed", "3"])
    assert compared_arguments(seeded, []) == compared_arguments(program, [])
