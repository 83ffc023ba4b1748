"""Indexing a corpus the size of LibriSpeech's training data. Its files are hard links to a few generated clips."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.bench import Bench
from scaling.data import synthetic
from scaling.errors import UsageError
from scaling.record.quoting import hydra_string

UTTERANCES, IN_A_CHAPTER = 281_000, 50


def run(bench: Bench) -> None:
    clips, count = synthetic.generate(100, 2, 17, bench.scratch / "audio"), 1000 if bench.quick else UTTERANCES
    manifest, lines = bench.scratch / "manifest.json", []
    for chapter in range(count // IN_A_CHAPTER):
        split = "tenth" if chapter < count // IN_A_CHAPTER // 10 else "rest"
        (folder := bench.scratch / "LibriSpeech" / split / str(chapter // 3) / str(chapter)).mkdir(parents=True)
        with (folder / f"{chapter}.trans.txt").open("w") as transcript:
            for number in range(chapter * IN_A_CHAPTER, (chapter + 1) * IN_A_CHAPTER):
                clip = clips[number % len(clips)]
                os.link(clip.path, path := folder / f"{chapter}-{number}.flac")
                transcript.write(f"{path.stem} {clip.text.upper()}\n")
                lines.append(json.dumps({"audio_filepath": str(path), "duration": clip.duration_s, "text": clip.text}))
    manifest.write_text("\n".join(lines) + "\n")

    corpus, listed = (
        [f"data.root={hydra_string(bench.scratch)}"],
        ["data=manifest", f"data.manifest={hydra_string(manifest)}"],
    )
    tenth_s, _ = _prepare(bench.scratch / "other-cache", *corpus, "data.splits=tenth")
    for name, keys in (("LibriSpeech", corpus), ("manifest", listed)):
        first_s, _ = _prepare(bench.scratch / "cache", *keys)
        figure = f"{first_s:.1f} s for {count:,} clips, {first_s / tenth_s:.1f} times a tenth of the corpus"
        bench.target(f"{name}, first start", figure, "at most 12 times", first_s <= 12 * tenth_s)
        again_s = sorted(_prepare(bench.scratch / "cache", *keys)[0] for _ in range(bench.rounds))
        figure = (
            f"{again_s[len(again_s) // 2]:.2f} s ({again_s[0]:.2f} to {again_s[-1]:.2f}) for all of scaling.prepare"
        )
        bench.target(f"{name}, cached start", figure, "under 3 s", again_s[len(again_s) // 2] < 3)
    with manifest.open("w") as file:
        file.writelines(f"{line}\n" for _ in range(10) for line in lines)
    for what, keys in (("6 to 7 s", []), ("all", ["data.min_duration=0", "data.max_duration=99"])):
        seconds, peak = _prepare(bench.scratch / "cache", *listed, *keys)
        figure = f"{peak / 1e9:.2f} GB, in {seconds:.0f} s"
        bench.target(f"{10 * count:,} manifest lines, keeping {what}", figure, "within 2 GB", peak < 2e9)


def _prepare(cache: Path, *keys: str) -> tuple[float, int]:
    """Its seconds, and its peak memory in bytes."""
    start, environment = time.perf_counter(), os.environ | {"SCALING_CACHE_DIR": str(cache)}
    command = [sys.executable, "-m", "scaling.prepare", *keys]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise UsageError(f"scaling.prepare {' '.join(keys)} failed.")
    return time.perf_counter() - start, 1024 * usage.ru_maxrss
