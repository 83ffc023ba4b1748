"""What the terminal shows: 100 columns, the answer last, each caveat once, and the labels beside the figures."""

import pytest

from scaling.wrapping import wrapped
from tests.support import add_curve, add_launch

WIDE_PLAN = ["--samples", "10M", "--deadline", "6h", "--price", "2", "--runs", "3", "--gpus-per-node", "16"]


@pytest.fixture(autouse=True)
def _default_width(_wide_terminal, monkeypatch):
    monkeypatch.delenv("COLUMNS")


def test_a_wide_plan_fits_and_each_part_of_its_table_marks_the_predictions(call):
    add_curve("study", own_s=0.1)
    add_curve("study", own_s=0.1, precision="bf16", label="a long name, " * 6 + "for a variant")
    lines = call("plan", "study", *WIDE_PLAN).stdout.splitlines()
    assert max(map(len, lines)) <= 100
    headers = [line for line in lines if line.startswith("Variant")]
    assert len(headers) > 1 and all("CPU ranks" in header and "Basis" in header for header in headers)
    assert all(title in " ".join(headers) for title in ("Speedup", "Wall time", "Node-hours", "Cost", "Misses"))


@pytest.mark.parametrize("command", [["summarize", "--no-mlflow"], ["plan"]])
def test_the_answer_is_last_with_each_caveat_once_and_the_other_notes_behind_a_flag(call, command):
    for repeat, noise in enumerate((0.99, 1.0, 1.01), start=1):
        add_launch("study", 1, 100 * noise, repeat=repeat)
        add_launch("study", 2, 260 * noise, repeat=repeat)
    text = call(*command, "study").stdout
    details, answer = text.split("\nThe answer (CPU ranks; synthetic data)\n")
    assert all(
        line.startswith(("Verdict", "Cause", "Remedy", "Count", "Next", "Caveat", " ")) for line in answer.splitlines()
    )
    assert " ".join(text.split()).count("above the ideal 2") == 1
    assert "Note: CPU ranks\nNote: synthetic data\n" in details and "shared one node" not in text
    with_notes = call(*command, "study", "--notes").stdout
    assert "Note: all launches shared one node" in with_notes and with_notes.endswith(answer)


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("To narrow that, time 8: {}", "python -m scaling.run 'model.command=train.py --lr 1' -m gpus=8 repeats=4"),
        ("Try it. {} tries that, and proves the gain.", "python -m scaling.tune --allow batch,numerics"),
        ("Try {} or more.", "model.command='train.py --workers 4 --lr 1 --epochs 3'"),
        ("This run will take at least {}", "4.54 h."),
        ("To add all of that, give {}", "--pause 90s/2000."),
        ("The report is in {} now.", "/a/long-path/that-goes-on/and-on/past-the-width/report.html"),
    ],
)
def test_wrapping_breaks_no_command_and_no_path(text, whole):
    lines = wrapped(text.format(whole), 30).splitlines()
    assert f"  {whole}" in lines
    assert " ".join(line.strip() for line in lines) == text.format(whole)
    assert all(len(line) <= 30 for line in lines if whole not in line)
