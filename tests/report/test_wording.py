"""The words of findings and notes, on which nothing else depends."""

import dataclasses
import importlib
import inspect
import json
import types
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path

import pytest

from scaling.analysis.findings.timing_notes import Crowded
from scaling.analysis.remarks import Finding, Remark
from tests.support import REPOSITORY, add_curve, add_launch

for command in ("summarize", "plan", "compare", "fit", "tune"):
    importlib.import_module(f"scaling.{command}.api")


def concrete_subclasses(base):
    for subclass in base.__subclasses__():
        if not inspect.isabstract(subclass):
            yield subclass
        yield from concrete_subclasses(subclass)


REMARKS = list(concrete_subclasses(Remark))
EXAMPLES = {
    bool: True,
    int: 2,
    float: 1.5,
    str: "start-up",  # LowerBounds takes only some strings, and this is one.
    object: 1,
    typing.Any: 1,
    Remark: Crowded("ranks", 2, "cpu"),
}


def example(kind):
    """Return a value of that type, with every optional part present."""
    if kind in EXAMPLES:
        return EXAMPLES[kind]
    origin = typing.get_origin(kind)
    arguments = [argument for argument in typing.get_args(kind) if argument is not ...]
    if origin in (types.UnionType, typing.Union):
        return example(arguments[0])
    if origin in (tuple, list, Sequence):
        return tuple(example(argument) for argument in arguments)
    if origin in (dict, Mapping):
        return {example(arguments[0]): example(arguments[1])}
    remark = kind(**{field.name: example(field.type) for field in dataclasses.fields(kind)})
    if hasattr(remark, "phase"):  # It is one of a few words.
        return dataclasses.replace(remark, phase="forward")
    if hasattr(remark, "fast_network"):  # So is this.
        return dataclasses.replace(remark, fast_network="InfiniBand")
    if hasattr(remark, "overhead_s"):  # It is a part of wall_s.
        return dataclasses.replace(remark, overhead_s=0.5)
    return remark


def test_every_remark_gives_a_sentence_of_its_own():
    texts = {kind.__name__: example(kind).text() for kind in REMARKS}
    assert len(texts) == len(REMARKS) > 150
    for name, text in texts.items():
        assert text and text == text.strip(), name
        assert not any(slip in text for slip in ("{", "None", "  ", "Remedy(")), name
    stored_words = {"SuspectFigures", "DataNote"}  # These repeat what they are given.
    worded = [text for name, text in texts.items() if name not in stored_words]
    assert len(set(worded)) == len(worded)


def test_every_finding_has_a_code_and_ends_its_sentence():
    for kind in concrete_subclasses(Finding):
        assert kind.code.isidentifier() and example(kind).text().endswith("."), kind


def test_a_count_is_of_gpus_or_of_cpu_ranks():
    assert Crowded("ranks", 1, "cuda").text() == "more ranks than cores from 1 GPU on: they took turns"
    assert Crowded("ranks", 2, "cpu").text() == "more ranks than cores from 2 CPU ranks on: they took turns"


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
        for result in printed:
            if "answer" in result:  # Its sentences are put together from those of the remarks.
                result["answer"] = [result["answer"][name] for name in ("curve", "gpus", "withheld")]
        return [*printed, Path("suite/suite.csv").read_text()]

    def assert_alike(now, then):
        if isinstance(then, dict | list):
            for pair in zip(*(one.values() if isinstance(one, dict) else one for one in (now, then)), strict=True):
                assert_alike(*pair)
        else:
            assert now == then or now == "Other words."

    before = results()
    for kind in REMARKS:
        monkeypatch.setattr(kind, "text", lambda self: "Other words.")
    after = results()
    assert after != before
    assert_alike(after, before)
