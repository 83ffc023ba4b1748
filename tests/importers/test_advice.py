"""A user who does what the messages say gets the table read, and gets the right figures."""

import argparse
import random
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from scaling.analysis.curves.imported import summarize_table
from scaling.analysis.curves.table_notes import FlatRate, SuspectFigures
from scaling.analysis.remarks import texts_of
from scaling.config.flags import table_options
from scaling.errors import UsageError
from scaling.importers.tables.reader import read_table

FLAG = r"""--[a-z-]+[ =](?:'[^']*'|"[^"]*"|[^\s'"])+"""
ANSWER = re.compile(rf"(?:{FLAG} )*{FLAG}(?= if )")
# Only another file can settle these.
LACKS_DATA = r"is empty|no rows|no line of two cells|Add one, under a header|a cell with no header.*1,544\.$"

PARSER = argparse.ArgumentParser()
for repeated in ("--column", "--skip-lines"):
    PARSER.add_argument(repeated, action="append")
for single in ("--counts", "--decimal", "--scaling", "--time-unit", "--gpus-per-node"):
    PARSER.add_argument(single)


def attempt(flags, comparing=False):
    """Return the curves, or None, and the refusal or the doubts that would withhold a plan."""
    options = table_options(vars(PARSER.parse_args(flags)), comparing=comparing)
    try:
        curves = summarize_table(read_table(Path("t.txt"), options)).curves
    except UsageError as error:
        return None, str(error)
    doubts = [note for curve in curves for note in curve.notes if isinstance(note, SuspectFigures | FlatRate)]
    return curves, " ".join(texts_of(doubts))


def answers_in(message):
    return [shlex.split(answer) for answer in ANSWER.findall(message)]


@dataclass
class Author:
    """Knows what the table means, and so which flags are true of it."""

    counts: list[int]
    roles: dict[str, str] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)  # the value of each other flag
    bad_lines: set[int] = field(default_factory=set)

    def choose(self, message):
        for answer in answers_in(message):
            pairs = [self.filled_in(flag, value) for flag, value in zip(answer[::2], answer[1::2], strict=True)]
            is_one_of_several = "for each by its name" in message and not answer[1].startswith("*")
            if all(self.is_true(flag, value) for flag, value in pairs) and not is_one_of_several:
                return [word for pair in pairs for word in pair]
        figures = {name: role for name, role in self.roles.items() if repr(name) in message and role != "ignore"}
        assert figures and "for each by its name" in message, f"No answer is true: {message}"
        return [f"--column={name}={role}" for name, role in figures.items()]

    def filled_in(self, flag, value):
        if flag == "--counts" and not self.bad_lines:
            return flag, ",".join(map(str, self.counts))
        return flag, self.facts.get(flag, value) if value == "N" else value

    def is_true(self, flag, value):
        if flag == "--column":
            name, _, role = value.rpartition("=")
            return self.roles.get(name) == role
        if flag == "--skip-lines":
            return value in map(str, self.bad_lines)
        if flag == "--counts":
            return "N" not in value
        return self.facts.get(flag) == value


# For each role: headers that say it, headers that hide or belie it, and its value from the total rate and the count.
FIGURES = {
    "samples_per_s": (["img/s", "Throughput"], ["Perf", "Résultat", "BS=64"], lambda rate, gpus: rate),
    "samples_per_s_per_gpu": (["img/s/GPU"], ["img/s", "Bob's", "lr 0.1"], lambda rate, gpus: rate / gpus),
    "seconds": (["Time (s)"], ["Dauer", "H100", "GPU time"], lambda rate, gpus: 4e7 / rate),
    "step_seconds": (["s/iter"], ["Tempo"], lambda rate, gpus: 900 * gpus / rate),
    "speedup": (["Speedup"], ["Gain"], lambda rate, gpus: rate / 2000),
}


def made_up_table(rng):
    """Return a table's text, its author, and the true rates of each curve by count."""
    counts = sorted(rng.sample([4, 8, 16, 32], 3))
    author = Author(counts, facts={"--gpus-per-node": "4"})
    count_name, write_count, count_role = rng.choice(
        [
            ("GPUs", str, "gpus"),
            ("卡数", str, "gpus"),
            ("Nodes", lambda gpus: str(gpus // 4), "nodes"),
            ("GPUs", lambda gpus: f"A100*C{gpus}", "gpus"),
            ("Scale", {4: "small", 8: "medium", 16: "large", 32: "huge"}.get, "ignore"),
        ]
    )
    author.roles[count_name] = count_role
    columns = {count_name: [write_count(gpus) for gpus in counts]}

    role = rng.choice(list(FIGURES))
    plain_names, odd_names, value_of = FIGURES[role]
    name = rng.choice(plain_names + odd_names)
    mark = rng.choice(["point", "comma"])
    decimals = rng.choice([0, 1, 3]) if role.startswith(("samples", "seconds")) else 4
    author.facts |= {"--decimal": mark, "--scaling": "weak" if role == "step_seconds" else "strong"}
    curves = []
    for variant in rng.choice([[""], [" (FP32)", " (AMP)"]]):
        each = rng.uniform(1100, 2000)
        rates = {gpus: gpus * each * rng.uniform(0.9, 1) ** index for index, gpus in enumerate(counts)}
        if role == "samples_per_s" and rng.random() < 0.3:  # a slow link
            rates = {gpus: each * (1 - index / 50) for index, gpus in enumerate(counts)}
        cells = [f"{value_of(rates[gpus], gpus):,.{decimals}f}" for gpus in counts]
        if mark == "comma" and decimals:
            cells = [cell.translate(str.maketrans(",.", ".,")) for cell in cells]
        elif mark == "comma":
            author.facts["--decimal"] = "point"
        columns[name + variant] = cells
        author.roles[name + variant] = role
        curves.append(rates)
    if rng.random() < 0.4:
        columns["Job"] = ["a7", "b2", "c9"]
    if rng.random() < 0.3:
        columns["Seq"] = ["512"] * 3
        author.roles["Seq"] = "ignore"
    else:
        author.roles["*"] = role
    if rng.random() < 0.2:
        columns["status"] = ["✅"] * 3
        author.roles["status"] = "ignore"

    rows = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    title = ["Results, in 2031"] if rng.random() < 0.3 else []
    if rng.random() < 0.3 and count_name == "GPUs" and write_count is str:
        rows.append(["64", *(["-3"] * len(curves)), *rows[1][1 + len(curves) :]])
        author.bad_lines.add(len(title) + len(rows))
    separators = ["|", "\t", "   "]
    if author.facts["--decimal"] == "comma":
        separators.append(";")
    separator = rng.choice(separators)
    return "\n".join(title + [separator.join(row) for row in rows]), author, curves


@pytest.mark.parametrize("seed", range(3))
def test_true_answers_lead_to_the_true_figures(seed):
    rng = random.Random(seed)
    for _ in range(70):
        text, author, truth = made_up_table(rng)
        Path("t.txt").write_text(text, encoding="utf-8")
        flags = []
        seen = []
        curves, message = attempt(flags)
        while message:
            assert message not in seen and len(seen) < 6, (text, flags, message)
            seen.append(message)
            flags += author.choose(message)
            curves, message = attempt(flags)
        assert len(curves) == len(truth), (text, flags)
        for curve, rates in zip(curves, truth, strict=True):
            expected = {gpus: rate / rates[min(rates)] for gpus, rate in rates.items()}
            assert {point.gpus: point.speedup for point in curve.points} == pytest.approx(expected, rel=0.01), text
            if curve.points[0].samples_per_s:
                assert curve.points[0].samples_per_s == pytest.approx(rates[min(rates)], rel=0.01), (text, flags)


HEADERS = "gpus|gpus|GPUs|nodes|GPUs / node|img/s|img/s|a img/s|b img/s|speedup|efficiency|1 GPU|8 GPUs|2 nodes|label"
HEADERS += "|model|bs|ms/step|foo|-x|it's|status|unit|price|time|Weak scaling - a|gpu|"
CELLS = ["1", "2", "4", "8"] * 5 + [
    "",
    "0",
    "1,500",
    "8 (2 nodes)",
    "4 (x)",
    "OOM",
    "5 img/s",
    "3 h",
    "1:02",
    "a",
    "9%",
]


@pytest.mark.parametrize("seed", range(3))
def test_every_refusal_offers_flags_and_none_leads_back_to_it(seed):
    rng = random.Random(seed)
    for _ in range(100):
        header = rng.choices(HEADERS.split("|"), k=rng.randint(2, 5))
        rows = [rng.choices(CELLS, k=len(header)) for _ in range(rng.randint(1, 4))]
        text = "\n".join(";".join(row) for row in [header, *rows])
        Path("t.txt").write_text(text, encoding="utf-8")
        comparing = rng.random() < 0.2
        flags = []
        _, message = attempt(flags, comparing)
        for _ in range(20):
            if not message or re.search(LACKS_DATA, message):
                break
            outcomes = []
            for answer in answers_in(message):
                filled = [re.sub(r"\bN\b", "8", word) for word in answer]
                outcomes.append((filled, attempt(flags + filled, comparing)[1]))
            assert outcomes, (text, flags, message)
            for answer, outcome in outcomes:
                assert outcome != message and "--column names" not in outcome, (text, flags, answer, outcome)
            answer, message = rng.choice(outcomes)
            flags += answer
        else:
            pytest.fail(f"{text!r} is still not read with {flags}: {message}")


@pytest.mark.parametrize(("choice", "seconds"), [(0, [8, 5]), (1, [4, 3])])
@pytest.mark.parametrize("between", ["\nGPUs,Time (s)", "With AMP,"])
def test_either_of_two_tables_can_be_chosen(between, choice, seconds):
    Path("t.txt").write_text(f"gpus,seconds\n1,8\n2,5\n{between}\n1,4\n2,3\n")
    (curve,), _ = attempt(answers_in(attempt([])[1])[choice])
    assert [point.epoch_s for point in curve.points] == seconds
