"""`scaling.run` with real torchrun and gloo, on workloads whose right answers are known."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from scaling.record.jobs import load_study
from scaling.record.store import load_runs
from tests.factories import regression
from tests.support import FACTORIES, REPOSITORY, cli, custom, script, summary_of


@pytest.mark.slow
def test_a_sleeping_workloads_throughput_is_read_correctly():
    # A step is 0.1 s of loading and 0.2 s of computing, and 0.2 s more on the last rank. The first step, which takes
    # 3 s more, is warm-up.
    workload = custom("sleeper", load_s=0.1, sleep_s=0.2, last_rank_extra_s=0.2, first_step_s=3)
    overrides = [*workload, "batch_size=10", "warmup=2", "steps=6", "threads=2"]
    alone = cli("run", "gpus=2", *overrides)
    assert alone.returncode == 0, alone.stderr
    assert "on 2 CPU ranks. A speedup needs a second count." in alone.stdout

    # The command that it prints adds the baseline to the same curve.
    printed = shlex.split(alone.stdout.partition("For a speedup, add the baseline: ")[2].splitlines()[0])
    assert printed == ["python", "-m", "scaling.run", *overrides, "gpus=1"]
    assert cli("run", *printed[3:]).returncode == 0
    (curve,) = summary_of("outputs/default")["curves"]
    for point in curve["points"]:
        assert 0.8 * 20 * point["gpus"] < point["samples_per_s"] <= 20 * point["gpus"]
        assert point["work_per_s"] == {"tokens": pytest.approx(3 * point["samples_per_s"])}
        assert point["step_percentiles_s"]["p50"] == pytest.approx(0.5, rel=0.25)
        assert point["speedup_ci"] is None
    ranks = [rank for run in load_study(Path("outputs/default")).runs for rank in run.result.ranks]
    assert [(rank.environment.threads, rank.environment.backend) for rank in ranks] == [(2, "gloo")] * 3
    assert '"gpus": 2' in cli("summarize", "--json", "--no-mlflow", cwd="/").stdout  # the study last run


@pytest.mark.slow
def test_ranks_and_accumulation_give_one_ranks_gradients(tmp_path):
    workload = custom("regression", out=f"'{tmp_path}'")
    done = cli("run", "gpus=[1,2]", "batch_size=4", "global_batch_size=16", "warmup=0", "steps=3", *workload)
    assert done.returncode == 0, done.stderr
    saved = {path.stem: torch.load(path) for path in tmp_path.glob("*.pt")}
    assert sorted(saved) == ["1x4-rank0", "2x2-rank0", "2x2-rank1"]

    # The same three steps with neither DDP nor our loop.
    torch.manual_seed(0)
    ctx = type("Context", (), {"rank": 0, "world_size": 1, "batch_size": 16})
    plain, expected = regression(ctx, None), []
    optimizer = torch.optim.SGD(plain.model.parameters(), lr=0.1)
    for batch in plain.batches:
        optimizer.zero_grad()
        (plain.model(batch[:, :5])[:, 0] - batch[:, 5]).square().mean().backward()
        expected.append(torch.cat([parameter.grad.flatten() for parameter in plain.model.parameters()]))
        optimizer.step()
    for rank in saved.values():
        torch.testing.assert_close(rank["gradients"], torch.stack(expected))
    assert saved["2x2-rank1"]["synchronised"] == [False, True] * 3
    for curve in summary_of("outputs/default")["curves"]:
        assert "strong" in curve["label"]
        assert [point["samples_per_step"] for point in curve["points"]] == [16, 16]


@pytest.mark.slow
def test_ds2_tiny_trains_on_librispeech(shared):
    data = ["data=librispeech", f"data.root='{shared}/librispeech/LibriSpeech'"]
    quick = ["repeats=1", "warmup=0", "epochs=1", "batch_size=4", "accumulation=2", "mlflow.enabled=false"]
    done = cli("run", "gpus=2", "device=cpu", "model=ds2_tiny", *data, *quick)
    assert done.returncode == 0, done.stderr
    (curve,) = summary_of("outputs/default")["curves"]
    sizes = [curve["data"][name] for name in ("utterances", "audio_s", "corpus_clips", "corpus_audio_s")]
    assert sizes == pytest.approx([128, 828.5, 160, 1105.0], abs=0.05)
    assert "synthetic data" not in curve["notes"]
    (point,) = curve["points"]
    assert 6 < point["audio_s_per_s"] / point["samples_per_s"] < 7
    assert point["padding_share"] == pytest.approx(1 - point["audio_s_per_s"] / point["samples_per_s"] / 7)
    assert (point["timed_steps"], point["passes_over_data"], point["epoch_timed"]) == ([8], 1, True)
    assert point["audio_s_per_s"] * point["epoch_s"] == pytest.approx(828.5, abs=0.05)  # each clip once
    assert point["peak_memory_bytes"] > 10**8
    loss = load_study(Path("outputs/default")).runs[0].result.ranks[0].window.loss
    assert loss[-1] < 0.7 * loss[0]


def test_asking_for_gpus_that_are_not_there_is_an_error():
    done = cli("run", "gpus=8", "cluster=local")
    assert done.returncode == 2
    assert "no CUDA device" in done.stderr and "device=cpu" in done.stderr
    assert not Path("outputs").exists()


def test_a_factory_that_cannot_be_imported_is_found_before_any_launch():
    Path("broken.py").write_text("import os\nimport no_such_module\n")
    done = cli("run", "device=cpu", "model=custom", "model.factory=broken.py:build")
    assert done.returncode == 2
    assert "at line 2: ModuleNotFoundError" in done.stderr
    assert not Path("outputs").exists()


@pytest.mark.slow
def test_by_default_the_ranks_agree_on_their_own_warmup_and_steps():
    done = cli("run", "gpus=2", "time_cap_s=9", "tolerance=0.001", *custom("uneven"))
    assert done.returncode == 0, done.stderr
    (run,) = load_study(Path("outputs/default")).runs
    first, second = (rank.window for rank in run.result.ranks)
    assert run.spec.timing.warmup == first.warmup_steps == second.warmup_steps > 12
    assert run.spec.timing.steps == len(first.step_s) == len(second.step_s)
    assert first.windows > 1 and first.window_s < 2 * 9
    timed = np.loadtxt("clock-1")[first.warmup_steps :][: len(first.step_s)]  # (steps, start and end)
    own_rate = 64 * len(timed) / (timed[-1, 1] - timed[0, 0])
    (point,) = summary_of("outputs/default")["curves"][0]["points"]
    assert point["samples_per_s"] == pytest.approx(own_rate, rel=0.05)
    assert point["samples_per_s"] < 64 / 0.029  # Rank 1 sleeps for 30 ms in the mean step.
    assert "reached their cap" in Path("outputs/default/summary.md").read_text()


@pytest.mark.slow
def test_the_largest_batch_is_searched_for_once_until_the_factory_is_edited():
    shutil.copy(FACTORIES, "mine.py")
    overrides = ["batch_size=max", "warmup=2", "steps=2", *custom("hungry", fits=37), "model.factory=mine.py:hungry"]
    assert cli("run", "gpus=1", *overrides).returncode == 0
    Path("sizes").unlink()
    done = cli("run", "gpus=2", *overrides)
    assert "batch_size=max is 37" in done.stderr
    assert Path("sizes").read_text().split() == ["37", "37"]
    (curve,) = summary_of("outputs/default")["curves"]
    assert [point["samples_per_step"] for point in curve["points"]] == [37, 74]
    Path("mine.py").write_text(Path("mine.py").read_text().replace("len(batch) > fits", "len(batch) > fits / 2"))
    assert "batch_size=max is 18" in cli("run", "gpus=1", *overrides).stderr


@pytest.mark.slow
def test_powersgd_compresses_the_first_timed_step_in_several_buckets():
    ddp = ["ddp.compression=powersgd", "ddp.powersgd_rank=2", "ddp.bucket_mb=0.05", "ddp.static_graph=true"]
    done = cli("run", "gpus=2", "warmup=2", "steps=20", "diagnose=false", *ddp, *custom("wide"))
    assert done.returncode == 0, done.stderr
    ranks = [int(rank) for rank in Path("ranks-1").read_text().split()]
    assert min(ranks[:2]) > 20 and ranks[2:] == [2] * 20
    assert "changes the numerics" in Path("outputs/default/summary.md").read_text()


@pytest.mark.slow
def test_an_unchanged_script_is_timed_as_by_its_own_clock_and_stopped_cleanly():
    shutil.copy(REPOSITORY / "tests" / "scripts" / "plain.py", "train.py")
    line = "train.py --accumulate 2 --sleep 0.15 --late 0.15 --clock {run_dir}"
    done = cli("run", "-m", "gpus=1,2", "warmup=3", "steps=15", *script(line), "mlflow.enabled=true")
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    (curve,) = summary_of("outputs/default")["curves"]
    for point, run in zip(curve["points"], load_runs(Path("outputs/default")).runs, strict=True):
        ends = json.loads((run.files.folder / "clock.json").read_text())  # which its `finally` block wrote
        assert point["samples_per_s"] == pytest.approx(15 * 16 * point["gpus"] / (ends[17] - ends[2]), rel=0.05)
        assert len(ends) < 30 and "Traceback" not in run.files.log.read_text()
    assert point["lost"]["straggler"] == pytest.approx(0.48, abs=0.12)
    assert curve["findings"][0]["code"] == "slow_rank"
    assert "MLflow:" in done.stdout and Path("outputs/default/report.html").is_file()
