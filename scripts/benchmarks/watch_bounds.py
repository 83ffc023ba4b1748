"""What a rank keeps of a million made-up steps, and what it takes to read a made-up job of 1,024 ranks."""

import dataclasses
import json
import os
import pickle
import random
import sys
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench
from scaling.errors import UsageError
from scaling.rank.watching.history import History
from scaling.record.serial import load, save
from scaling.record.watched.log import WATCHED, Event, MemoryRow, RankLog, StepRow, Totals, job_folders

STEP_S = 0.1
LAG_S = 0.02  # of the slow rank
PAUSES = {500: (Event.CHECKPOINT, 4.0), 333: (Event.EVALUATION, 2.0), 777: (0, 1.0)}  # by period: the event and seconds
RANKS_PER_HOST = 8


def measure(bench: Bench, study_dir: Path) -> None:
    """Report both. The study has a real job, whose file gives all but the tables."""
    (job_folder,) = job_folders(study_dir)
    template = load(job_folder / "0.json", RankLog)
    _long_job(bench, template, 10_000 if bench.quick else 1_000_000)
    _large_job(bench, template, 16 if bench.quick else 1024)


def _long_job(bench: Bench, template: RankLog, steps: int) -> None:
    """Report the largest that a rank's tables and its file get, in the first tenth of a job and in the rest."""
    history = History(world_size=1)
    path = bench.scratch / "long-job.json"
    held_bytes = []
    file_bytes = []
    write_s = []
    for step in _train(history, template, steps, is_slow=False):
        if step % (steps // 200):
            continue
        began_s = time.thread_time()
        save(path, dataclasses.replace(template, **history.tables()), durable=False)  # type: ignore[arg-type]
        write_s.append(time.thread_time() - began_s)
        file_bytes.append(path.stat().st_size)
        held_bytes.append(_bytes_held_by(history))
    tenth = len(held_bytes) // 10
    for what, sizes in (("tables in memory", held_bytes), ("file", file_bytes)):
        figure = f"at most {max(sizes) / 1e3:.0f} kB, and {max(sizes[:tenth]) / 1e3:.0f} kB in the first tenth"
        bench.target(f"A rank's {what}, over {steps:,} steps", figure, "bounded", max(sizes) < 1.5 * max(sizes[:tenth]))
    bench.figure("Writing that file", f"{1000 * sum(write_s) / len(write_s):.1f} ms of CPU time")


def _large_job(bench: Bench, template: RankLog, ranks: int) -> None:
    """Report the time and the memory in which `summarize` finds the slow rank of a large job."""
    steps = 15_000  # Every table is nearly full then.
    tables = {}
    for is_slow in (False, True):
        history = History(ranks)
        for _ in _train(history, template, steps, is_slow=is_slow):
            pass
        tables[is_slow] = history.tables()
    study_dir, _ = bench.new_study()
    folder = study_dir / WATCHED / "large"
    folder.mkdir(parents=True)
    (study_dir / "runs").mkdir()
    slow_rank = 2 * ranks // 3
    position = dataclasses.replace(template.position, steps_done=steps)
    layout = dataclasses.replace(template.training.layout, gradient_ranks=ranks)  # The template had no peers.
    for rank in range(ranks):
        environment = dataclasses.replace(template.training.environment, host=f"node{rank // RANKS_PER_HOST}")
        training = dataclasses.replace(template.training, environment=environment, batch_digests=[], layout=layout)
        log = dataclasses.replace(template, rank=rank, world_size=ranks, position=position, training=training)
        log = dataclasses.replace(log, **tables[rank == slow_rank])  # type: ignore[arg-type]
        save(folder / f"{rank}.json", log, durable=False)
    disk_bytes = sum(path.stat().st_size for path in folder.iterdir())

    cpu_s, peak_bytes = _summarize(study_dir)
    (job,) = json.loads((study_dir / "summary.json").read_text())["jobs"]
    figure = (
        f"{disk_bytes / 1e6:.0f} MB of files, read in {cpu_s:.1f} s of CPU time and {peak_bytes / 1e6:.0f} MB; "
        f"the slow rank is {job['slow_rank']}"
    )
    bench.target(f"A job of {ranks:,} ranks", figure, f"rank {slow_rank}", job["slow_rank"] == slow_rank)


def _train(history: History, template: RankLog, steps: int, *, is_slow: bool) -> Iterator[int]:
    """Add made-up steps with jitter and pauses to a history, and yield the number of each."""
    script = template.training.workload.script
    assert script
    jitter = random.Random(0)
    own_total_s = 0.0
    wait_s = 0.001 if is_slow else 0.001 + LAG_S
    memory_period = 2
    for step in range(2, steps + 1):
        own_s = STEP_S * jitter.uniform(0.98, 1.02) + (LAG_S if is_slow else 0.0)
        events = 0
        for period, (event, pause_s) in PAUSES.items():
            if step % period == 0:
                events |= event
                own_s += pause_s
        own_total_s += own_s
        history.add_step(StepRow(step, own_s + wait_s, 0.0, own_s, wait_s, 256, 0.0, 0), events)
        done = step - 1
        counts = (done * script.micro_batch, 0, 0, done, 0, 0.0, 0.0, 0)
        phases_s = (0.0, own_total_s / 3, 2 * own_total_s / 3, 0.0, done * wait_s, 0.0, 0.0, 0.0)
        history.add_totals(Totals(step, own_total_s + done * wait_s, *counts, *phases_s))
        if step % memory_period == 0 and history.add_memory(MemoryRow(step, 2_000_000_000, 0)):
            memory_period *= 2
        yield step


def _bytes_held_by(history: History) -> int:
    """Return the memory that a copy of a history takes."""
    pickled = pickle.dumps(history)
    tracemalloc.start()
    copy = pickle.loads(pickled)
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del copy
    return held_bytes


def _summarize(study_dir: Path) -> tuple[float, int]:
    """Summarize a study, and return the CPU time and the peak of resident memory that this took."""
    command = [sys.executable, "-m", "scaling.summarize", str(study_dir), "--no-mlflow"]
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ, file_actions=quiet), 0)
    if status:
        raise UsageError(f"scaling.summarize failed on {study_dir}.")
    return usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss
