"""What the guard costs, and that it leaves the checkpoints of three real scripts as they were."""

import contextlib
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import HERE, Bench, command
from scaling.analysis.curves.intervals import geometric_mean, rate_interval, ratio_interval
from scaling.execution.cleanup import helper_folder, scratch_in
from scaling.execution.guarding import guard_settings
from scaling.hook.folder import install_launch_hook
from scaling.record.quoting import hydra_string
from scaling.record.spec import GuardSpec
from scaling.record.store import load_runs
from tests.guard.support import snapshot

SCRIPTS = {
    "plain DDP": "saving.py --width 2048",
    "Hugging Face Trainer": "with_trainer.py steps.log",
    "Lightning": "with_lightning.py 2 steps.log",
}
SAVE_EVERY, SAVES = 4, 30
PAIRS_A_ROUND = 4
# Otherwise chance decides, for each process, how many of its activations' pages it has to fault in anew in each step.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**32), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
ONE_THREAD = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def run(bench: Bench) -> None:
    for loader in ("in memory", "a file for each sample"):
        _steps(bench, loader)
    _saves(bench)
    for name, line in SCRIPTS.items():
        _checkpoints(bench, name, line)


def _steps(bench: Bench, loader: str) -> None:
    """Time pairs of a guarded and a bare process, which take turns of one step on the same core.

    A process keeps a speed of its own for its whole life, so the interval is over the pairs, and not over the turns.
    """
    pairs = [_take_turns(bench, loader) for _ in range(2 if bench.quick else PAIRS_A_ROUND * bench.rounds)]
    ratios = [statistics.median(sum(guarded) / sum(bare) for guarded, bare in turns) for turns in pairs]
    cost = geometric_mean(ratios) - 1
    low, high = rate_interval(ratios)
    all_turns = [turn for turns in pairs for turn in turns]
    step_s = statistics.median(sum(bare) for _, bare in all_turns)
    loading_s = statistics.median(guarded[0] - bare[0] for guarded, bare in all_turns)
    figure = f"{cost:+.2%} ({low - 1:+.2%} to {high - 1:+.2%}) of a step of {step_s * 1e3:.0f} ms"
    figure += f"; its batch {loading_s * 1e6:+.0f} µs"
    bench.target(f"The guard, with 32 samples {loader}", figure, "under 0.5%", cost < 0.005)


def _guarded(environment: dict[str, str], helper: Path) -> dict[str, str]:
    """Return the environment with the guard, whose files go into a helper's folder."""
    hook = install_launch_hook(helper, with_package=False)
    return guard_settings(scratch_in(helper), hook, [], GuardSpec(), None).added_to(environment)


def _take_turns(bench: Bench, loader: str) -> list[tuple[list[float], list[float]]]:
    """Return each turn's seconds of loading and of computing, for the guarded process and for the bare one."""
    folder, _ = bench.new_study()
    folder.mkdir()
    program = [sys.executable, str(HERE / "guard_steps.py"), str(folder), loader, "5" if bench.quick else "60"]
    subprocess.run([*program, "prepare"], check=True)
    with helper_folder(bench.scratch) as helper:
        bare = os.environ | ONE_THREAD | KEEP_FREED_MEMORY
        guarded = _guarded(bare, helper)
        processes = [
            subprocess.Popen([*program, name], env=environment, stdout=subprocess.PIPE)
            for name, environment in (("guarded", guarded), ("bare", bare))
        ]
        return list(zip(*(json.loads(process.communicate()[0]) for process in processes), strict=True))


def _saves(bench: Bench) -> None:
    """Time a guarded and a bare process in turns, each of which only saves and rotates large checkpoints."""
    program = [sys.executable, str(HERE / "guard_saves.py"), "4" if bench.quick else "25"]
    seconds = {"guarded": [], "bare": []}
    for _ in range(2 if bench.quick else 2 * bench.rounds):
        for name, times in seconds.items():
            folder, _ = bench.new_study()
            folder.mkdir()
            with helper_folder(bench.scratch) as helper:
                environment = os.environ | ONE_THREAD
                if name == "guarded":
                    environment = _guarded(environment, helper)
                times.append(float(subprocess.check_output(program, env=environment, cwd=folder)))
    cost = geometric_mean(seconds["guarded"]) / geometric_mean(seconds["bare"]) - 1
    low, high = ratio_interval(seconds["guarded"], seconds["bare"])
    figure = f"{cost:+.1%} ({low - 1:+.1%} to {high - 1:+.1%}) of {geometric_mean(seconds['bare']) * 1e3:.0f} ms"
    bench.target("The guard, on a checkpoint of 156 MB", figure, "within 10%", abs(cost) <= 0.1)


def _checkpoints(bench: Bench, name: str, line: str) -> None:
    """The script first trains for real. Then it is measured, in turns with a bare run on a copy of its folder."""
    file, *arguments = line.split()
    project = bench.new_study()[0]
    (project / "trained").mkdir(parents=True)
    shutil.copy(HERE.parent.parent / "tests" / "scripts" / file, project)
    steps = SAVE_EVERY * (3 if bench.quick else SAVES)
    _run_bare(project, [file, *arguments], 2 * SAVE_EVERY)
    before = snapshot(project)
    bare, ours, starts = [], [], set()
    for _ in range(1 if bench.quick else bench.rounds):
        copy = shutil.copytree(project, bench.new_study()[0])
        bare.append(_median_pause_s(_run_bare(copy, [file, *arguments], steps)))
        study = bench.new_study()[0]
        keys = ["model=script", f"model.command={hydra_string(line)}", "batch_size=8", "gpus=2", "device=cpu"]
        keys += ["repeats=2", "warmup=2", f"steps={steps}", "threads=1", "cluster=local", "mlflow.enabled=false"]
        with _inside(project):
            command("run", *keys, f"output_dir={hydra_string(study.parent)}", f"study={study.name}")
        for log in (launch.files.log.read_text() for launch in load_runs(study).runs):
            ours.append(_median_pause_s(log))
            starts.update(re.findall(r"^started at (\d+)", log, re.MULTILINE))
        bare.append(_median_pause_s(_run_bare(copy, [file, *arguments], steps)))
    is_same = snapshot(project) == before
    state = f"its folder is {'the same' if is_same else 'CHANGED'}, and {len(ours)} launches began at step {starts}"
    bench.target(name, state, "the same, from the real checkpoint", is_same and starts == {str(2 * SAVE_EVERY)})
    ratio = statistics.median(ours) / statistics.median(bare)
    spans = [f"{min(times) * 1e3:.1f} to {max(times) * 1e3:.1f} ms" for times in (ours, bare)]
    figure = f"{ratio - 1:+.1%}: {spans[0]} by launch, against {spans[1]} bare"
    bench.target(f"{name}, a checkpoint's pause", figure, "within 10%", abs(ratio - 1) <= 0.1)


def _run_bare(folder: Path, words: list[str], steps: int) -> str:
    """Return the script's output."""
    with _inside(folder):
        environment = os.environ | ONE_THREAD | {"STOP_AFTER": str(steps)}
        done = subprocess.run(
            [*TORCHRUN, "--nproc-per-node=2", *words], env=environment, capture_output=True, text=True
        )
    if "paused for" not in done.stdout:
        raise RuntimeError(done.stderr)
    return done.stdout


def _median_pause_s(log: str) -> float:
    return statistics.median(map(float, re.findall(r"^paused for (\S+)", log, re.MULTILINE)))


@contextlib.contextmanager
def _inside(folder: Path) -> Iterator[None]:
    before = Path.cwd()
    os.chdir(folder)
    os.environ["SAVE_EVERY"] = str(SAVE_EVERY)
    try:
        yield
    finally:
        del os.environ["SAVE_EVERY"]
        os.chdir(before)
