"""Real training: a planted critical batch, the steps at a size left out, and whether a small DeepSpeech2 learns."""

import json
import shlex
import shutil
from pathlib import Path
from typing import Any

from benchmarks.bench import Bench, command, custom
from scaling.analysis.convergence.build import of_runs
from scaling.importers.convergence import TrainingRun
from scaling.record.quoting import hydra_string

BOWL = Path(__file__).resolve().parents[2] / "tests" / "scripts" / "bowl.py"
BOWL_CRITICAL_BATCH = 64


def run(bench: Bench) -> None:
    _planted_script(bench)
    _digits(bench)
    _speech(bench)


def _planted_script(bench: Bench) -> None:
    """Recover the critical batch of tests/scripts/bowl.py, by its loss and by the metric that it prints."""
    line = f"{shlex.quote(str(BOWL))} --batch {{batch_size}} --accumulate {{accumulation}} --seed {{seed}}"
    keys = ["model=script", f"model.command={hydra_string(line)}", "batch_size=8", "gpus=1", "device=cpu"]
    keys += ["converge.batches=[8,64,512]", "converge.target=0.0005", "converge.lr_rule=none", "repeats=1"]
    for value, more_keys in {"loss": [], "printed metric": ["converge.metric=distance"]}.items():
        found = json.loads(command("converge", *keys, *more_keys, *bench.new_study()[1], "--json"))["critical_batch"]
        error = found / BOWL_CRITICAL_BATCH - 1
        figure = f"{found:.1f} against {BOWL_CRITICAL_BATCH}, {error:+.1%}"
        bench.target(f"A script's critical batch, by its {value}", figure, "within 15%", abs(error) <= 0.15)


def _digits(bench: Bench) -> None:
    keys = ["batch_size=16", "converge.batches=[16,64,256,1024]", "converge.target=0.15", "repeats=2"]
    runs = _converge(bench, *custom("digits"), *keys)
    for batch in (256, 1024):
        others = [TrainingRun(run["global_batch_size"], run["samples_to_target"], True) for run in runs]
        law = of_runs([run for run in others if run.batch != batch], "samples", "")[1]
        own = [run["steps_to_target"] for run in runs if run["global_batch_size"] == batch]
        assert law
        predicted, real = law.work(batch)[0] / batch, sum(own) / len(own)
        figure = f"{predicted:.0f} against {real:.0f}, {predicted / real - 1:+.1%}"
        bench.target(f"Steps on the digits at batch {batch}", figure, "within 25%", abs(predicted / real - 1) <= 0.25)


def _speech(bench: Bench) -> None:
    if not bench.root:
        print("Not measured: the speech model needs --root.")
        return
    keys = ["batch_size=4", "converge.batches=[4]", "converge.target=0.2", "converge.held_out=0", "repeats=1"]
    keys += ["data.cache=true", "loader_workers=0", "model.hidden_size=128", "converge.budget=10min"]
    data = ["data=librispeech", f"data.root={hydra_string(_four_clips(bench.root, bench.scratch / 'few'))}"]
    (run,) = _converge(
        bench, "model=ds2_tiny", *data, "data.min_duration=1", "data.max_duration=40", "data.max_buckets=1", *keys
    )
    figure = f"{run['values']['wer'][-1]:.0%} after {run['at_steps'][-1]} steps"
    bench.target("WER on the four clips that it trains on", figure, "under 20%", run["ending"] == "reached")


def _four_clips(root: Path, few: Path) -> Path:
    for clip in sorted(root.rglob("*.flac"))[:4]:
        (chapter := few.joinpath("LibriSpeech", *clip.parts[-4:-1])).mkdir(parents=True, exist_ok=True)
        shutil.copy(clip, chapter)
        transcripts = next(clip.parent.glob("*.trans.txt"))
        with (chapter / transcripts.name).open("a") as file:
            file.writelines(line for line in transcripts.read_text().splitlines(True) if line.startswith(clip.stem))
    return few


def _converge(bench: Bench, *keys: str) -> Any:
    keys = (*keys, "gpus=1", "threads=1", f"device={bench.device}", *bench.new_study()[1])
    return json.loads(command("converge", *keys, "--json"))["runs"]
