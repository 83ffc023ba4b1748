"""An unchanged script: what is seen of it, and what is refused."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from scaling.config.request import read_requests
from scaling.errors import UsageError
from scaling.rank.peers import Peers
from scaling.rank.probes.code_watch import CodeWatch
from scaling.rank.sources.script.checks import check_batches
from scaling.rank.sources.script.step import Step
from scaling.record.code import code_hash, source_files
from scaling.record.rules import with_batches
from scaling.record.script import arguments_of
from scaling.record.store import load_runs
from tests.support import REPOSITORY, cli, script, summary_of


@pytest.fixture(autouse=True)
def _train_py():
    shutil.copy(REPOSITORY / "tests" / "scripts" / "plain.py", "train.py")


def test_steps_and_batches_are_counted_in_loops_of_many_kinds():
    seen = json.loads(subprocess.check_output([sys.executable, REPOSITORY / "tests" / "loops.py"], timeout=600))
    assert {name: one["batches"] for name, one in seen.items()} == {
        "accumulating_after_a_dry_run": [[8, 8, 8], [8, 8, 8]],
        "two_optimizers_on_one_loss": [[8], [8]],
        "a_gan": [[8, 8], [8], [8], [8]],  # the generator's turn first shows that the critic goes over a batch twice
        "a_gan_that_freezes_the_other_network": [[8]] * 3,
        "accumulating_beside_a_temperature": [[8, 8]] * 3,
        "overflows": [[8]] * 4,
        "a_closure_with_keywords_and_checkpoints": [[8], [8]],
        "an_average_and_a_validation": [[8], [5]],
        "compiled_and_evaluated_first": [[8], [8]],
        "one_batch_twice_with_a_new_optimizer_each_time": [[8], [8]],
        "stepping_inside_forward": [[8], [8]],
        "scripted": [[8], [8]],
        "inside_a_compiled_function": [[8], [8]],
        "compiled_in_place_and_exported": [[8], [8]],
    }
    assert seen["overflows"]["skipped"] == [True, False, True, False]
    assert seen["two_optimizers_on_one_loss"]["parameters"] == 12 + 4
    assert seen["a_gan_that_freezes_the_other_network"]["parameters"] == 9 + 4
    assert seen["an_average_and_a_validation"]["evaluations"] == 2


@pytest.mark.slow
def test_a_script_that_would_mislead_or_cannot_be_timed_is_told_why():
    reasons = {
        "--habits divides": "It divides its batch among the ranks: say global_batch_size=8",
        "--habits alone": "without joining a process group",
        "--habits unwrapped imports-deepspeed": "do not exchange gradients",  # which an import alone doesn't excuse
        "--steps 4": "after 4 step(s), and 7 are needed. Make it train longer, or use warmup=1 steps=3",
        "--steps 4 --habits leaves": "after 4 step(s), and 7 are needed",
        "--habits tensor-parallel": "gives those ranks different inputs. If they stand for the same samples, say",
        "--habits uneven": "The ranks step unequally: rank 1",
        "--steps 0": "ended without a training step",
    }
    done = cli("run", "-m", "gpus=2", "warmup=2", "steps=5", *script(*(f"train.py {flags}" for flags in reasons)))
    assert done.returncode == 1
    summary = summary_of("outputs/default")
    assert summary["curves"] == []
    for run, reason in zip(summary["excluded"], reasons.values(), strict=True):
        assert reason in run["reason"]


@pytest.mark.slow
def test_a_divided_batch_is_strong_scaling_and_a_scripts_own_all_reduces_are_communication():
    line = "train.py --batch {global_batch_size} --habits divides by-hand"
    done = cli("run", "gpus=[1,2]", "global_batch_size=48", "warmup=2", "steps=8", *script(line))
    assert done.returncode == 0, done.stderr
    (curve,) = summary_of("outputs/default")["curves"]
    assert (curve["label"], curve["parameters"]) == ("train, strong, fp32", 33 * 16 + 17 * 16 + 17 * 4)
    assert [point["samples_per_step"] for point in curve["points"]] == [48, 48]
    assert [run.spec.training.micro_batch for run in load_runs(Path("outputs/default")).runs] == [48, 24]
    last = curve["points"][1]
    assert last["waits_s"]["collectives"] > 5 * last["waits_s"]["exchange"] and last["lost"]["communication"] > 0
    assert sum(last["lost"].values()) == pytest.approx(1 - last["efficiency"])
    assert cli("plan", "outputs/default").returncode == 0


@pytest.mark.slow
def test_a_language_model_is_counted_in_tokens_with_its_mfu_and_epoch_time():
    shutil.copy(REPOSITORY / "examples" / "lm.py", "lm.py")
    line = "lm.py --batch 8 --accumulate 2 --width 128 --layers 2 --context 32"
    done = cli("run", "gpus=2", "warmup=2", "steps=4", "peak_tflops=measure", "label=small", *script(line))
    assert done.returncode == 0 and "tokens/s" in done.stderr + done.stdout, done.stderr
    (curve,) = summary_of("outputs/default")["curves"]
    (point,), flops = curve["points"], 6 * (curve["parameters"] - (512 + 32) * 128) + 12 * 2 * 128 * 32
    assert (curve["label"], curve["unit"], point["tokens_per_s"]) == ("small", "tokens", 32 * point["samples_per_s"])
    assert point["work_per_s"]["flops"] == pytest.approx(flops * point["tokens_per_s"], rel=0.02) and point["mfu"]
    assert point["epoch_s"] == pytest.approx(16_384 / point["samples_per_s"])


@pytest.mark.slow
def test_one_rank_of_a_script_answers_what_ifs_whether_or_not_it_uses_ddp_there(plan):
    habits = ["--habits alone", "--accumulate 3", "--accumulate 3 --habits always-syncs compresses"]
    lines = [f"train.py --sleep 0.01 {one}" for one in habits]
    done = cli("run", "-m", "gpus=1", "warmup=2", "steps=8", *script(*lines))
    assert done.returncode == 0, done.stderr
    size = 4 * (33 * 16 + 17 * 16 + 17 * 4)
    for number, sent in enumerate((size, size, 3 * size / 2), start=1):
        asked = "outputs/default", f"--curve={number}", "--gpus=2", "--bandwidth=1kB/s"
        found, larger = plan(*asked), plan(*asked, "--batch-size=16", "--compression=fp16")
        assert found["predictions"][0]["step_s"] - found["known"][0]["step_s"] == pytest.approx(sent / 1000, rel=0.05)
        assert larger["predictions"][0]["samples_per_s"] > 1.8 * found["predictions"][0]["samples_per_s"]


@pytest.mark.slow
def test_a_script_that_ends_before_its_window_does_is_timed_on_the_steps_that_it_took():
    done = cli(
        "run", "gpus=1", *script("train.py --steps 90 --sleep 0.05 --clock {run_dir}"), "repeats=2", "tolerance=0.2"
    )
    assert done.returncode == 0, done.stderr
    for run in load_runs(Path("outputs/default")).runs:
        ends, window = json.loads((run.files.folder / "clock.json").read_text()), run.result.ranks[0].window
        assert (window.warmup_steps + len(window.step_s), window.samples) == (90, 8 * len(window.step_s))
        assert window.window_s == pytest.approx(ends[-1] - ends[window.warmup_steps - 1], rel=0.03)


def spec_of(line, *overrides, gpus=2):
    (request,) = read_requests([*script(line), *overrides])
    return with_batches(request.spec.but(gpus=gpus))


def test_placeholders_are_filled_and_other_text_stays_as_it_is():
    line = 'python -u train.py -n={gpus} {batch_size} "a b;$(c)" --json "{\\"lr\\": 1}" --name {epoch}'
    assert arguments_of(spec_of(line), Path()) == ["-n=2", "8", "a b;$(c)", "--json", '{"lr": 1}', "--name", "{epoch}"]
    assert arguments_of(spec_of("train.py {batch_size}", "global_batch_size=64"), Path()) == ["32"]
    assert arguments_of(spec_of("train.py {batch_size} {accumulation}", "global_batch_size=64"), Path()) == ["8", "4"]


@pytest.mark.parametrize(
    ("overrides", "batches", "message"),
    [
        ([], [16], "batch_size=8, but the script gives its model 16 samples. Say batch_size=16"),
        (["global_batch_size=8"], [8], "hold 16 samples over 2 rank"),
        (["accumulation=4"], [8, 8], "makes 2 backward pass"),
        ([], [0], "cannot be counted"),
    ],
)
def test_a_batch_that_is_not_as_stated_is_refused(overrides, batches, message):
    with pytest.raises(UsageError, match=message):
        check_batches([Step(batches, False)] * 3, spec_of("train.py", *overrides))
    check_batches([Step(batches, False)] * 3, spec_of("train.py", *overrides, "model.batch_dim=null"))


@pytest.mark.parametrize(
    ("line", "overrides", "message"),
    [
        ("missing.py", [], "there is no file"),
        ("srun python train.py", [], "cluster.launcher=srun"),
        ("torchrun --no-python train.sh", [], "must start a Python on FILE.py"),
        ("torchrun --master-port {masterport} train.py", [], "Did you mean {master_port}?"),
        ("torchrun train.py", ["cluster.launcher=srun"], "starts each rank itself"),
        ("deepspeed --hostfile hosts train.py", [], "Add --no_ssh"),
        ("train.py {node_rank}", [], "only a command that starts with a launcher"),
        ("bash train.sh", [], "must start with FILE.py or -m"),
        ("train.py > log", [], "no shell runs it"),
        ('train.py "open', [], "never closed"),
        ("train.py {batchsize}", [], "Did you mean {batch_size}?"),
        ("train.py", ["ddp.compression=fp16"], "a script sets that itself"),
        ("train.py", ["batch_size=max"], "cannot be searched"),
        ("train.py", ["warmup=0"], "end of its first step"),
    ],
)
def test_a_wrong_command_is_refused_before_anything_starts(call, line, overrides, message):
    done = call("run", *script(line), *overrides)
    assert done.returncode == 2 and message in done.stderr
    assert not Path("outputs").exists()


def test_editing_what_a_script_imports_or_is_configured_by_starts_another_curve():
    Path("parts").mkdir()
    files = {"train.py": "from parts.net import Net", "parts/net.py": "from . import block", "parts/block.py": ""}
    for name, text in (files | {"run.yaml": "", "log.txt": "", "unrelated.py": ""}).items():
        Path(name).write_text(text)
    model = spec_of("train.py --config=run.yaml --log log.txt").model
    changed = []
    for name in (*files, "run.yaml", "log.txt", "unrelated.py"):
        before = code_hash(model, source_files(model))
        Path(name).write_text(Path(name).read_text() + "\n# edited")
        changed.append(code_hash(model, source_files(model)) != before)
    assert changed == [True] * 4 + [False] * 2


def test_the_settings_that_a_script_finds_by_itself_are_part_of_its_code():
    names = ["conf/a.yaml", "conf/b.json", "vocabulary.json", ".cache/c.yaml", "unread.yaml", "written.yaml"]
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("{}")
        os.utime(name, (1, 1))
    watch = CodeWatch(spec_of("train.py").but(created_unix_s=2))
    OmegaConf.load(names[0])
    for name in names[1:4]:
        Path(name).read_text()
    Path("written.yaml").write_text("{}")
    watch.finish([], Peers(0, 1))
    assert watch.files == [str(Path(name).resolve()) for name in names[:2]] and open is not watch
    assert list(watch.read_files) == [str(Path(name).resolve()) for name in names[2:4] if name.endswith(".json")]
