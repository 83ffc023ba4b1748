"""Which stored launches are the same work as a new request."""

from pathlib import Path

import pytest

from scaling.record.code import code_hash, file_hashes, source_files
from tests.config.support import LAPTOP, plan
from tests.support import add_launch

MINE = ["gpus=[1,2]", "device=cpu", "repeats=1", "model=custom", "model.factory=mine.py:build"]


@pytest.fixture(autouse=True)
def _my_model():
    Path("mine.py").write_text("import layers\ndef build(ctx): ...\n")
    Path("layers.py").write_text("WIDTH = 1\n")


def missing(*overrides):
    return [spec.gpus for spec in plan(LAPTOP, *MINE, *overrides, "resume=true")]


def finish(spec, loaded=(), read_files=(), **changes):
    files = [*source_files(spec.model), *(Path(name).absolute() for name in loaded)]
    facts = {
        "code_hash": code_hash(spec.model, files),
        "code_files": list(map(str, files)),
        "read_files": dict(read_files),
    }
    add_launch("outputs/default", spec.gpus, 100, spec=spec, facts=facts, **changes)


def test_only_whole_launches_of_the_present_curve_count(monkeypatch):
    one, two = plan(LAPTOP, *MINE)
    finish(one)
    finish(two, status="failed")
    assert missing() == [2]
    finish(two, environment={"driver": "upgraded"})
    assert missing() == [1]
    monkeypatch.setenv("NCCL_P2P_DISABLE", "1")
    assert missing() == [1, 2]


@pytest.mark.parametrize(
    ("edited", "to_run"), [("mine.py", [1, 2]), ("layers.py", [1, 2]), ("plugin.py", [1, 2]), ("notes.py", [])]
)
def test_an_edit_to_any_module_that_the_ranks_loaded_starts_again(edited, to_run):
    Path("plugin.py").write_text("# which the factory imports by a name that it works out\n")
    for spec in plan(LAPTOP, *MINE):
        finish(spec, loaded=["plugin.py"])
    assert missing() == []
    with Path(edited).open("a") as file:
        file.write("DEPTH = 2\n")
    assert missing() == to_run


def test_a_key_starts_again_exactly_when_it_would_split_the_curve():
    for spec in plan(LAPTOP, *MINE):
        finish(spec)
    for same in ("seed=1", "steps=7", "warmup=3", "timeout_s=5", "ddp.powersgd_rank=8", "diagnose=false"):
        assert missing(same) == [], same
    for other in ("accumulation=2", "epochs=1", "tune.compile=true", "ddp.bucket_mb=1", "batch_size=max", "+model.a=1"):
        assert missing(other) == [1, 2], other


def test_a_spoilt_launch_and_one_that_read_a_file_since_edited_are_done_again():
    Path("settings.json").write_text("1")
    one, two = plan(LAPTOP, *MINE)
    finish(one, read_files=file_hashes(["settings.json"]))
    finish(two, read_files=file_hashes(["settings.json"]), window={"neighbours": ["other"], "core_wait_s": 9.0})
    assert missing() == [2]
    Path("settings.json").write_text("2")
    assert missing() == [1, 2]
