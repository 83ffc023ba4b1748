"""Running the commands, and writing studies with known figures."""

import dataclasses
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import soundfile

from scaling.analysis.curves.build import summarize_study
from scaling.record.jobs import load_study
from scaling.record.result import (
    AllReduceTime,
    Diagnosis,
    Environment,
    GradientBucket,
    RankResult,
    Result,
    StepMarks,
    Window,
    WorkloadFacts,
)
from scaling.record.serial import save
from scaling.record.spec import DataSpec, DdpSpec, ModelSpec, Origin, Placement, Spec, Timing, Training
from scaling.record.store import create_run, load_runs
from scaling.report.exports import to_plain_data

REPOSITORY = Path(__file__).resolve().parent.parent
FACTORIES = REPOSITORY / "tests" / "factories.py"
COMMANDS_THAT_PLOT = ("run", "summarize", "tune", "converge")
BUILT_IN_MODELS = sorted({path.stem for path in (REPOSITORY / "conf" / "model").glob("*.yaml")} - {"custom", "script"})


def command(name, *arguments):
    """Return the words that start a command of ours in a new process."""
    if name in COMMANDS_THAT_PLOT and os.environ.get("SCALING_TEST_QUICK_PLOTS"):
        return [sys.executable, str(REPOSITORY / "tests" / "quick_plots.py"), name, *map(str, arguments)]
    return [sys.executable, "-m", f"scaling.{name}", *map(str, arguments)]


def cli(name, *arguments, **options):
    """Run a command in a new process, check that it printed no traceback, and return the finished process."""
    done = subprocess.run(command(name, *arguments), capture_output=True, text=True, timeout=900, **options)
    assert "Traceback" not in done.stdout + done.stderr, done.stderr
    return done


def custom(function, **arguments):
    """Return overrides for one quick launch of a factory in factories.py, which talks to the test through files."""
    overrides = ["device=cpu", "model=custom", f"model.factory='{FACTORIES}:{function}'", "mlflow.enabled=false"]
    return [
        *overrides,
        "repeats=1",
        "startup_timeout_s=400",
        "guard.writable=[.]",
        *(f"+model.{key}={value}" for key, value in arguments.items()),
    ]


def summary_of(folder):
    return json.loads((Path(folder) / "summary.json").read_text())


def wait_for(condition, timeout_s=120):
    """Call `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value


def held():
    """Return how many ranks of the factory `gated` have come to their hold."""
    return len(list(Path().glob("held-*")))


def ranks_alive():
    """Return the processes of the ranks that noted their ids in ./pids and still run."""
    started = {int(path.name) for path in Path("pids").iterdir()}
    assert started
    processes = [process for process in psutil.process_iter(["cmdline"]) if process.pid in started]
    return [process for process in processes if "scaling.worker" in (process.info["cmdline"] or ())]


def statuses(study="outputs/default"):
    """Return the count and the status of each of a study's runs, oldest first."""
    return [(run.spec.gpus, run.result.status) for run in load_runs(Path(study)).runs]


SPEC = Spec(
    Training(
        model=ModelSpec("toy", "toy:build", {"width": 8}),
        data=DataSpec("synthetic", True, "abc", "subsets/abc.json", 1000, 6500.0, 6.0, 7.0, [112_000]),
        batch_size=10,
        global_batch_size=None,
        accumulation=1,
        micro_batch=10,
        precision="fp32",
        threads=1,
        loader_workers=1,
        seed=0,
        ddp=DdpSpec(),
    ),
    Timing(warmup=2, steps=4, timeout_s=60, startup_timeout_s=60),
    Placement(gpus=1, device="cpu"),
    Origin(config={"ddp": {"bucket_mb": 25}}, study_id="made-up"),
)
ENVIRONMENT = Environment("node", "Made-up CPU", None, None, 64, 1, "gloo", {"torch": "2.6.0"}, {})
FACTS = WorkloadFacts(1234, "hash", "AdamW", {}, True, 1000)


def add_launch(
    study,
    gpus,
    samples_per_s=None,
    status="ok",
    environment=None,
    facts=None,
    window=None,
    own_s=None,
    link=None,
    diagnosis=None,
    rank_result=None,
    spec=SPEC,
    **changes,
):
    """Store a made-up launch whose last rank is the slowest, and return its paths.

    `environment`, `facts`, `window`, `diagnosis` and `rank_result` change fields of each rank's records, and
    `changes` those of the spec. For `own_s` and `link`, see `made_up_marks` and `made_up_diagnosis`.
    """
    files, spec = create_run(Path(study), spec.but(gpus=gpus, **changes))
    if status != "ok":
        if status != "running":
            save(files.result, Result(status, f"made-up reason for {status}", time.time()))
        return files
    samples = spec.training.micro_batch * spec.training.accumulation * spec.timing.steps
    slowest_s = samples * gpus / samples_per_s
    rank_environment = dataclasses.replace(ENVIRONMENT, **environment or {})
    rank_facts = dataclasses.replace(FACTS, **facts or {})
    ranks = []
    for rank in range(gpus):
        window_s = slowest_s if rank == gpus - 1 else slowest_s * 0.9
        timed = dataclasses.replace(made_up_window(window_s, spec.timing.steps, samples), **window or {})
        diagnosed = None
        if own_s:
            diagnosed = dataclasses.replace(made_up_diagnosis(spec, rank, own_s, link), **diagnosis or {})
            if not timed.marks:
                timed = dataclasses.replace(timed, marks=made_up_marks(spec, rank, slowest_s, own_s))
        ranks.append(RankResult(rank, rank_environment, rank_facts, timed, diagnosis=diagnosed, **rank_result or {}))
    save(files.result, Result("ok", None, time.time(), ranks))
    return files


def made_up_window(window_s, steps, samples):
    """Return a window of equal steps, on clips of 6.3 s that are padded to 7 s."""
    return Window(
        started_unix_s=0.0,
        window_s=window_s,
        step_s=[window_s / steps] * steps,
        loss=[1.0] * steps,
        samples=samples,
        work={"audio_s": samples * 6.3, "padded_audio_s": samples * 7.0},
        peak_memory_bytes=2**20,
    )


def change_ranks(files, *changes):
    """Change a stored launch. Each rank gets a dict of dicts, such as {"window": {"neighbours": ["other"]}}."""
    result = json.loads(files.result.read_text())
    for rank, change in zip(result["ranks"], changes, strict=True):
        for record, fields in change.items():
            rank[record] |= fields
    files.result.write_text(json.dumps(result))


def made_up_marks(spec, rank, window_s, own_s):
    """Return the marks of a rank that computes for `own_s` in each step, or for its item if that is a list.

    That is 30% forward, 60% backward and 10% in the optimizer. The rest of the step is its wait for the gradients.
    """
    own_s = own_s[rank] if isinstance(own_s, list) else own_s
    steps = spec.timing.steps
    totals_s = {"forward": 0.3 * own_s * steps, "backward": 0.6 * own_s * steps, "optimizer": 0.1 * own_s * steps}
    totals_s["exchange"] = window_s - own_s * steps
    return StepMarks([0.0] * steps, [own_s] * steps, [window_s / steps - own_s] * steps, totals_s, [])


def made_up_diagnosis(spec, rank, own_s, link):
    """Return a diagnosis in which 100 MB of gradients are ready in halves. `link` is the bus's bytes a second."""
    own_s = own_s[rank] if isinstance(own_s, list) else own_s
    buckets = [GradientBucket(50_000_000, lead_s, 50_000_000, 40_000) for lead_s in (0.3 * own_s, 0.0)]
    sizes = [256, 12_500_000, 100_000_000] if spec.gpus > 1 else []
    sweep = [AllReduceTime(size, 1e-5 + 2 * (spec.gpus - 1) / spec.gpus * size / (link or 1e11)) for size in sizes]
    return Diagnosis(buckets, sweep, 1.0)


def add_curve(study, **changes):
    """Store three launches each of 1, 2 and 4 ranks, with speedups of exactly 1.9 and 3.2."""
    for repeat, noise in enumerate((0.99, 1.0, 1.01), start=1):
        for gpus, rate in ((1, 100), (2, 190), (4, 320)):
            add_launch(study, gpus, rate * noise, repeat=repeat, **changes)
    return Path(study)


def write_corpus(root, lengths, split="dev-clean"):
    """Write clips of noise with these numbers of samples, in LibriSpeech's layout."""
    chapter = root / "LibriSpeech" / split / "1" / "2"
    chapter.mkdir(parents=True)
    for number, length in enumerate(lengths):
        noise = np.random.default_rng(number).normal(0, 0.1, length)
        soundfile.write(chapter / f"1-2-{number:04d}.flac", noise, 16_000)
    (chapter / "1-2.trans.txt").write_text("".join(f"1-2-{number:04d} IT'S NOISE\n" for number in range(len(lengths))))
    return root


def script(*commands):
    """Return overrides for one quick launch of each command, with batches of 8."""
    quoted = ",".join(f"'{line}'" for line in commands)
    return [
        "device=cpu",
        "model=script",
        f"model.command={quoted}",
        "batch_size=8",
        "repeats=1",
        "mlflow.enabled=false",
    ]


def summarized(folder="study"):
    """Return a study's summary as its JSON has it, with attributes in the place of keys."""
    return to_plain_data(summarize_study(load_study(Path(folder))), SimpleNamespace)


LM = ["model=custom", f"model.factory='{REPOSITORY}/examples/lm_factory.py:build'"]


def in_ranks(settings, ranks=2, per_node=2):
    """Run in_ranks.py under torchrun, and return its results. `settings` are lists of overrides, by name."""
    Path("settings.json").write_text(json.dumps(settings))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    program = [str(REPOSITORY / "tests" / "in_ranks.py"), str(per_node)]
    done = subprocess.run([*torchrun, *program], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-6000:]
    return json.loads(Path("results.json").read_text())


# DDP itself waits for the GPU in its first 10 steps.
PLANTED = ["model=custom", f"model.factory='{REPOSITORY}/tests/sandbox/planted.py:build'", "precision=fp32"]
PLANTED += ["warmup=11", "steps=12", "repeats=1", "loader_workers=1", "mlflow.enabled=false"]
