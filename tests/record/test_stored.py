"""A study of each format version, with the summary that its release made of it. These files are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from scaling.record.serial import FORMAT_VERSION
from tests.support import REPOSITORY, summary_of

STORED = [*(f"v{version}" for version in range(1, FORMAT_VERSION + 1)), "v1-jobs", "v1-suite", "v1-watched"]


def assert_holds(now, then):
    """Every figure is there, but for its last digits, which differ by machine. Advice is free to improve."""
    if isinstance(then, dict):
        for key in then.keys() - {"notes", "findings", "reason"}:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then, rel=1e-12, abs=1e-15) if isinstance(then, float) else then)


@pytest.mark.parametrize("name", STORED)
def test_a_stored_study_opens_whole(call, name, monkeypatch):
    monkeypatch.setenv("PATH", "")  # away from its cluster
    stored = REPOSITORY / "tests" / "stored" / name
    done = call("summarize", shutil.copytree(stored, stored.name), "--json")
    assert done.returncode == 0 and "Warning" not in done.stderr
    assert summary_of(stored)["curves"]
    assert_holds(json.loads(done.stdout), summary_of(stored))
    assert Path(name, "suite.csv").exists() == (stored / "suite.json").exists()
