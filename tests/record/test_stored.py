"""A study of each format version, with the summary that its release made of it. These files are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from scaling.record.serial import FORMAT_VERSION
from tests.support import REPOSITORY, summary_of


def assert_holds(now, then):
    """All that was there still is. Fields and findings may be added, and the wording of notes may change."""
    if isinstance(then, dict):
        for key in then.keys() - {"notes", "findings"}:
            assert_holds(now[key], then[key])
        assert all(finding in now["findings"] for finding in then.get("findings", ()))
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then)


@pytest.mark.parametrize("name", [*(f"v{version}" for version in range(1, FORMAT_VERSION + 1)), "v1-jobs", "v1-suite"])
def test_a_stored_study_opens_whole(call, name, monkeypatch):
    monkeypatch.setenv("PATH", "")  # away from its cluster
    stored = REPOSITORY / "tests" / "stored" / name
    done = call("summarize", shutil.copytree(stored, stored.name), "--json")
    assert done.returncode == 0 and "Warning" not in done.stderr
    assert summary_of(stored)["curves"]
    assert_holds(json.loads(done.stdout), summary_of(stored))
    assert Path(name, "suite.csv").exists() == (stored / "suite.json").exists()
