"""The words of findings and notes, on which nothing else depends."""

import json
from pathlib import Path

import pytest

from scaling.analysis.findings.codes import Code, Note
from scaling.report.templates import text_of
from scaling.report.wording import WORDS
from tests.support import REPOSITORY, add_curve, add_launch


def test_every_code_has_words():
    assert set(WORDS) == {code for kind in Code.__subclasses__() for code in kind}


def test_a_part_in_brackets_needs_all_of_its_fields_and_a_users_brackets_stay():
    assert text_of(Note.CROWDED(what="ranks")) == "more ranks than cores"
    assert text_of(Note.CROWDED(what="[{x}]", gpus=1)) == "more [{x}] than cores from 1 GPU on: they took turns"


@pytest.mark.slow
def test_rewording_every_finding_and_note_changes_no_result(call, monkeypatch):
    add_curve("a", environment={"cores": 1}, warmup=0)
    add_curve("b", own_s=0.1, link=1e9)
    add_launch("b", 8, 2000, own_s=0.1)
    Path("odd.csv").write_text("gpus,samples_per_s,speedup\n1,100,1\n2,99,1.9\n4,98,3.5\n")
    commands = [
        ["summarize", "a", "b", "odd.csv", "--no-mlflow"],
        ["summarize", REPOSITORY / "tests" / "stored" / "v1-suite", "--no-mlflow", "--out=suite"],
        *(["plan", source] for source in ("a", "b", "odd.csv")),
        ["compare", "a", "b", "--fail-below=0.9"],
    ]

    def results():
        printed = [json.loads(call(*command, "--json").stdout) for command in commands]
        return [*printed, Path("suite/suite.csv").read_text()]

    def assert_alike(now, then):
        if isinstance(then, dict | list):
            for pair in zip(*(one.values() if isinstance(one, dict) else one for one in (now, then)), strict=True):
                assert_alike(*pair)
        else:
            assert now == then or now == "Other words."

    before = results()
    for code in WORDS:
        monkeypatch.setitem(WORDS, code, "Other words.")
    after = results()
    assert after != before
    assert_alike(after, before)
