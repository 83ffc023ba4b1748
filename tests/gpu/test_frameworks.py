"""Unchanged scripts of each framework that the manual names, on GPUs."""

import importlib.util
from pathlib import Path

import pytest

from scaling.analysis.curves.figures import launch_figures
from tests.gpu.support import launched
from tests.guard.support import snapshot, write_files
from tests.support import REPOSITORY, script

pytestmark = pytest.mark.slow

# Each logs the time and its tokens so far, after every step.
LOGGING = {
    "accelerate": "with_accelerate.py",
    "lightning": "with_lightning.py {gpus}",
    "transformers": "with_trainer.py",
}
WARMUP, STEPS = 4, 10


@pytest.mark.parametrize("package", LOGGING)
def test_a_frameworks_tokens_are_those_that_it_counts_itself_and_its_checkpoints_harm_nothing(
    gpus, package, monkeypatch
):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    monkeypatch.setenv("SAVE_EVERY", "4")
    write_files({"trained/notes.txt": "real"})
    before = snapshot()
    keys = script(f"{REPOSITORY}/tests/scripts/{LOGGING[package]} {{run_dir}}/steps.log")
    run = launched(*keys, "device=cuda", f"gpus={gpus}", f"warmup={WARMUP}", f"steps={STEPS}")
    assert snapshot() == before
    assert package == "accelerate" or f"wrote {Path.cwd()}/trained/" in run.files.discarded.read_text()
    tokens = [float(line.split()[1]) for line in (run.files.folder / "steps.log").read_text().splitlines()]
    assert (
        sum(rank.window.work["tokens"] for rank in run.result.ranks) == tokens[WARMUP + STEPS - 1] - tokens[WARMUP - 1]
    )
    assert launch_figures(run.result).samples_per_step == 8 * run.spec.training.accumulation * gpus
    first = run.result.ranks[0]
    assert first.environment.backend == "nccl" and first.window.work["flops"] > 0
    assert first.workload.script.strategy == "ddp" or gpus == 1


@pytest.mark.parametrize("way", ["fsdp1", "fsdp2"])
def test_a_script_under_fsdp_is_seen_to_shard_and_to_cast(gpus, way):
    keys = script(f"{REPOSITORY}/tests/scripts/sharding.py {way} bf16")
    run = launched(*keys, "device=cuda", f"gpus={gpus}", f"warmup={WARMUP}", f"steps={STEPS}")
    facts = run.result.ranks[0].workload
    assert (facts.script.strategy, facts.script.precision) == ("fsdp", "bf16")
    assert facts.parameters == 2 * 33 * 256 + 33 + 2 * 257 * 256
    assert facts.state_bytes == pytest.approx(16 * facts.parameters / gpus, rel=0.05)
