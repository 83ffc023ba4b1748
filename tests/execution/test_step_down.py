"""`batch_size=max` after a launch has run out of memory. The launches are made up; tests/gpu has real ones."""

import dataclasses
import shutil
import time
from pathlib import Path

import pytest

from scaling.execution import here, launcher
from scaling.execution.place import Place
from scaling.record.code import code_hash, source_files
from scaling.record.machine import Machine
from scaling.record.result import RankResult, Result, Window
from tests.support import ENVIRONMENT, FACTORIES, FACTS, custom, summary_of

KEYS = [*custom("hungry", fits=1), "model.factory=mine.py:hungry", "cluster=local", "batch_size=max", "steps=2"]


@pytest.fixture
def memory(monkeypatch):
    """The largest batch that fits, by count. Under "launched", it gains each launch's count and batch."""
    state = {1: 100, 2: 85, 4: 100, "launched": []}

    def launch(files, spec, *_):
        batch = spec.training.micro_batch
        if not spec.timing.search_for_ranks:
            state["launched"].append((spec.gpus, batch))
            if batch > state[spec.gpus]:
                return Result("oom", "made-up", time.time())
        facts = dataclasses.replace(FACTS, code_hash=code_hash(spec.model, source_files(spec.model)))
        window = Window(0.0, 1.0, [0.5] * 2, [1.0] * 2, 2 * batch * spec.training.accumulation, {}, 1)
        ranks = [RankResult(rank, ENVIRONMENT, facts, window, largest_batch=state[1]) for rank in range(spec.gpus)]
        return Result("ok", None, time.time(), ranks)

    shutil.copy(FACTORIES, "mine.py")
    monkeypatch.setattr(here, "find_place", lambda *_: Place([Machine([], 4, ENVIRONMENT.device_name)]))
    monkeypatch.setattr(launcher, "launch", launch)
    return state


def points():
    (curve,) = summary_of("outputs/default")["curves"]
    return [(point["gpus"], point["launches"], point["samples_per_step"]) for point in curve["points"]]


def test_every_count_ends_at_one_size_with_all_its_repeats(call, memory):
    done = call("run", *KEYS, "gpus=[1,2,4]", "repeats=2")
    assert done.returncode == 0, done.stderr
    assert memory["launched"] == [(1, 100), (2, 100), (2, 90), (2, 75), (4, 75), (1, 75), (2, 75), (4, 75), (1, 75)]
    assert points() == [(1, 2, 75), (2, 2, 150), (4, 2, 300)]
    assert [run["status"] for run in summary_of("outputs/default")["excluded"]] == ["superseded"] * 3


def test_an_earlier_commands_launches_are_repeated_and_a_later_one_starts_at_the_new_size(call, memory):
    for gpus in (1, 2, 4):
        assert call("run", *KEYS, f"gpus={gpus}").returncode == 0
    assert memory["launched"][-2:] == [(1, 75), (4, 75)]
    assert points() == [(1, 1, 75), (2, 1, 150), (4, 1, 300)]


def test_resume_counts_no_superseded_launch(call, memory):
    call("run", *KEYS, "gpus=[1,2]")
    shutil.rmtree(max(Path("outputs/default/runs").glob("*-n1-*"), key=lambda run: run.stat().st_mtime_ns))
    memory["launched"].clear()
    assert call("run", *KEYS, "gpus=[1,2]", "resume=true").returncode == 0
    assert memory["launched"] == [(1, 75)]


def test_a_count_that_fits_at_no_size_fails_and_leaves_the_others_as_they_are(call, memory):
    memory[2] = 0
    assert call("run", *KEYS, "gpus=[1,2,4]", "repeats=2").returncode == 1
    assert [batch for gpus, batch in memory["launched"] if gpus == 2] == [100, 90, 75, 50, 25, 100]
    assert points() == [(1, 2, 100), (4, 2, 400)]


def test_strong_scaling_keeps_its_global_batch(call, memory):
    assert call("run", *KEYS, "gpus=[1,2]", "global_batch_size=200").returncode == 0
    assert points() == [(1, 1, 200), (2, 1, 200)]
    assert memory["launched"][-2:] == [(2, 50), (1, 50)]
