"""Tables as people publish them."""

import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling import api
from scaling.analysis.curves.imported import table_caveats
from scaling.analysis.curves.table_notes import FlatRate
from scaling.analysis.remarks import texts_of
from scaling.errors import UsageError
from scaling.importers.tables.reader import read_table
from scaling.importers.tables.roles import TableOptions
from scaling.sheets.text import CHUNK_BYTES, read_text
from tests.importers.test_table import summarize

VARIANTS = ("FP32", "mixed precision")
COUNTS = {  # of GPUs, in nodes of 4
    "plain": lambda gpus: gpus,
    "worded": lambda gpus: f"{gpus} GPUs",
    "remark": lambda gpus: f"{gpus} ({-(-gpus // 4)} nodes)",
    "product": lambda gpus: f"{-(-gpus // 4)} nodes x {min(gpus, 4)} GPUs",
    "short": lambda gpus: f"{-(-gpus // 4)}n{min(gpus, 4)}g",
    "times": lambda gpus: f"{-(-gpus // 4)}x{min(gpus, 4)}",
}
RATES = {
    "plain": str,
    "unit": lambda rate: f"{rate} img/s",
    "thousands": lambda rate: f"~{rate / 1000}k",
    "millions": lambda rate: f"{rate / 10**6:.6f}M img/s",
    "annotated": lambda rate: f"{rate} (↑3.5%)",
    "spread": lambda rate: f"{rate} ± 12",
}


def layouts(study, count, rate):
    """`study` has a rate by variant and count."""
    counts, (a, b) = list(study[VARIANTS[0]]), (study[name] for name in VARIANTS)
    long = [(name, gpus, study[name][gpus]) for name in VARIANTS for gpus in counts]
    per_node = [[name, -(-gpus // 4), min(gpus, 4), rate(value)] for name, gpus, value in long]
    yield [["precision", "GPUs", "img/s"], *([name, count(gpus), rate(value)] for name, gpus, value in long)]
    yield [["label", "node_num", "gpu_num_per_node", "img/s"], *per_node]
    yield [["label", "gpus", "img/s"], *([f"{gpus}x {name}", gpus, rate(value)] for name, gpus, value in long)]
    for pattern in ("Throughput - {} (img/s)", "{} img/s", "img/s ({})", "Throughput with {} [images/sec]"):
        header = ["GPUs", *map(pattern.format, VARIANTS), "Speedup (FP32 to mixed precision)", "Weak scaling - FP32"]
        rows = ([count(n), rate(a[n]), rate(b[n]), f"{b[n] / a[n]:.4g}", f"{a[n] / a[counts[0]]:.5f}"] for n in counts)
        yield [header, *rows]
    by_variant = [[name, *map(rate, study[name].values())] for name in VARIANTS]
    yield [["img/s", *(f"{gpus} GPUs" for gpus in counts)], *by_variant]
    yield [["Precision", *(f"img/s ({gpus} GPUs)" for gpus in counts)], *by_variant]
    yield [["GPUs", *counts], *([f"{name} (img/s)", *cells] for name, *cells in by_variant)]
    runs = [[f"id{n}", "2026-01-05 10:00:00", f"{n + 1}.5min", f"sly-owl-{n}", *row] for n, row in enumerate(long)]
    yield [["Run ID", "Start Time", "Duration", "Name", "precision", "world_size", "perf/throughput"], *runs]
    names = "run_id start_time metrics.grad tags.mlflow.runName params.precision params.gpus metrics.samples_per_s"
    yield [names.split(), *runs, ["parent", "2026-01-05 09:00:00", "", "sweep", "", "", ""]]


@given(
    counts=st.lists(st.sampled_from([1, 2, 4, 8, 16, 32]), min_size=2, max_size=4, unique=True).map(sorted),
    rates=st.lists(st.integers(1000, 900_000), min_size=8, max_size=8),
    count=st.sampled_from(list(COUNTS)),
    rate=st.sampled_from(list(RATES)),
    delimiter=st.sampled_from(",;\t|"),
)
def test_one_study_gives_the_same_figures_in_every_layout(counts, rates, count, rate, delimiter):
    study = {name: dict(zip(counts, rates[place::2], strict=False)) for place, name in enumerate(VARIANTS)}
    for rows in layouts(study, COUNTS[count], RATES[rate]):
        with Path("t.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)
        curves = summarize(Path("t.csv").read_bytes()).curves
        found = {curve.label: {point.gpus: point.samples_per_s for point in curve.points} for curve in curves}
        assert found == {name: pytest.approx(its) for name, its in study.items()}, rows[0]
        assert not any("changes with the count" in note or "disagrees" in note for note in texts_of(curves[0].notes))


CELLS = ["", "1", "2", "8", "0", "1,5", "2x8", "8 (2 nodes)", "OOM", "~3k", "5 img/s", "1:02", "a", "1e400", "(", "%"]
HEADERS = "gpus|nodes|GPUs / node|img/s|a img/s|b img/s|speedup|efficiency|1 GPU|8 GPUs|4|label|model|bs|ms/step|foo"
HEADERS += "|sync_s|Run ID|Start Time|status|unit|price|time|Weak scaling - a|device|gpu|"


@given(st.lists(st.sampled_from(HEADERS.split("|")), min_size=2, max_size=5), st.data(), st.booleans())
def test_any_grid_gives_curves_or_a_message(header, data, comparing):
    row = st.lists(st.sampled_from(CELLS), min_size=len(header) - 1, max_size=len(header) + 1)
    text = "\n".join(map("|".join, [header, *data.draw(st.lists(row, min_size=1, max_size=4))]))
    try:
        curves = summarize(text, comparing=comparing).curves
    except UsageError as error:
        assert "table.csv" in str(error)
    else:
        assert curves and all(0 < point.speedup < 1e31 for curve in curves for point in curve.points)


def speedups(text, **options):
    return {one.label: [round(point.speedup, 2) for point in one.points] for one in summarize(text, **options).curves}


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("gpus,Model size,throughput\n1,base,40\n8,huge,165\n", {}, {"base": [1], "huge": [1]}),
        ("gpus,Seq,img/s\n1,128,10\n2,128,19\n1,512,2\n2,512,3\n", {}, {"Seq 128": [1, 1.9], "Seq 512": [1, 1.5]}),
        ("gpus,TF,Torch\n1,5,6\n2,9,9\n", {"columns": {"*": "samples_per_s"}}, {"TF": [1, 1.8], "Torch": [1, 1.5]}),
        ("gpus,TF,Torch\n1,5 img/s,6 img/s\n2,9 img/s,9 img/s\n", {}, {"TF": [1, 1.8], "Torch": [1, 1.5]}),
        ("gpus,Time - A (h),Time - B [min]\n1,4,90\n2,2.5,60\n", {}, {"A": [1, 1.6], "B": [1, 1.5]}),
        ("nodes,img/s\n1,5\n2,9\n", {"gpus_per_node": 8}, {"table": [1, 1.8]}),
        ("nodes,gpus,img/s\n1,1,3\n4,2,21\n", {"columns": {"gpus": "gpus_per_node"}}, {"table": [1, 7]}),
        ("nodes,gpus_per_node,img/s\n1,1,2\n1,2,4\n2,1,3\n", {}, {"table": [1, 2], "table, 1 on each node": [1]}),
        ("|GPUs|[A](http://x)<br>img/s|**B** img/s<sup>[1]</sup>|\n|1|2|2|\n|2|4|3|", {}, {"A": [1, 2], "B": [1, 1.5]}),
        ("RUN ID,START TIME,DURATION,gpus,img/s\na,1,9s,1,5\nb,2,9s,2,9\n", {}, {"table": [1, 1.8]}),
        ("img/s,1 GPU,2 GPUs,Notes\na,1,2,old\nb,2,3,\n", {}, {"a": [1, 2], "b": [1, 1.5]}),
        ("|GCDs|img/s|\n|2|10|\n|4|18|\n|8|not yet|\n|16|OOM at 70 GB|", {}, {"table": [1, 1.8]}),
        ("Setup,Time\n2 GPUs (2x1),90\n4 GPUs (2x2),50\n", {}, {"table": [1, 1.8]}),
        ("gpus,seconds\n1x V100,9\n2x V100,5\n2x A100,2\n", {}, {"V100": [1, 1.8], "A100": [1]}),
        (",gpus,seconds\na,1,9\na,2,5\nb,1,6\nb,2,4\n", {}, {"column 1 a": [1, 1.8], "column 1 b": [1, 1.5]}),
        (
            "gpus,A,B,Gain\n1,5,10,2.0\n2,9,15,1.7\n",
            {"columns": {"*": "samples_per_s"}},
            {"A": [1, 1.8], "B": [1, 1.5]},
        ),
        ("gpus,efficiency\n1,100%\n2,90%\n", {"columns": {"efficiency": "efficiency"}}, {"table": [1, 1.8]}),
        (
            "Run 7\n   gpus  step  epoch time\n0     1    10      90.0 s\n1     2            50.0 s\n",
            {},
            {"table": [1, 1.8]},
        ),
        ("┃ GPUs ┃ img/s ┃\n┡━━━━━━╇━━━━━━━┩\n│ 1    │ 1,000.0 │\n│ 2    │ 1,800.0 │\n", {}, {"table": [1, 1.8]}),
        ("1 GPU,2 GPUs,img/s\n5,9,A\n6,9,B\n", {}, {"A": [1, 1.8], "B": [1, 1.5]}),
        ("model,gpus,time\nré,1,9\nre\u0301.,2,5\nb,1,3\n", {}, {"ré": [1, 1.8], "b": [1]}),
        ("\x1b[32m|gpus|time|\x1b[0m\n\x1b[32m|1|9|\x1b[0m\n|2|5|\n", {}, {"table": [1, 1.8]}),
        ("gpus,seconds\n1 (V100),9\n2 (V100),5\n4 (A100),1\n", {}, {"V100": [1, 1.8], "A100": [1]}),
        ("gpus,seconds\n-,-\n1,9\n2,5\n", {}, {"table": [1, 1.8]}),
        ("gpus seconds\n1 9\n2 5\n", {}, {"table": [1, 1.8]}),
        ("run_id,gpus,duration\na,1,10\nb,2,5\n", {}, {"table": [1, 2]}),
    ],
)
def test_each_kind_of_table_gives_its_curves(text, options, expected):
    assert speedups(text, **options) == expected


@pytest.mark.parametrize(
    ("header", "cell", "rate"),
    [
        *(
            (f"tok/s {scale}", "7", 7e3)
            for scale in ("(1e3)", "(x1000)", "[\u00d710³]", "(K)", "in thousands", "('000)")
        ),
        *((header, "7", 7e6) for header in ("Mtok/s", "Throughput (M tokens/s)", "AMP img/s (10^6)")),
        *((header, "7", 7) for header in ("tok/s (4k)", "tok/s (125M)", "img/s (ViT-M)", "img/s (lr 1e-3)")),
        ("k_samples_per_s", "7", 7e3),
        ("tok/s (thousands)", "7k", 7e3),
        ("tok/s", "1,250k", 1.25e6),
        ("Throughput", "7 req/s", 7),
    ],
)
def test_a_scale_in_the_header_or_the_cell_counts_once(header, cell, rate):
    (curve,) = summarize(f"|gpus|{header}|memory|\n|1|{cell}|3.5 GB|\n").curves
    assert curve.points[0].samples_per_s == pytest.approx(rate)


@pytest.mark.parametrize(
    "text",
    [
        "gpus,tok/s,tok/s per GPU\n2,900,450\n4,880,220\n",
        "gpus,All (tok/s),Each (tok/s)\n2,900,450\n4,880,220\n",
        "gpus,tok/s,efficiency\n2,900,100%\n4,880,49%\n",
        "gpus,total tok/s\n2,900\n4,880\n",
        "link,gpus,tok/s\nslow,2,900\nslow,4,880\nfast,2,900\nfast,4,1700\n",
        "gpus,TCP (tok/s),IB (tok/s),Gain\n2,900,900,1.0x\n4,880,1700,1.9x\n",
    ],
)
def test_a_flat_rate_that_the_table_shows_to_be_a_total_is_no_doubt(text):
    curves = summarize(text).curves
    assert [point.samples_per_s for point in curves[0].points] == [900, 880]
    assert "--column" not in " ".join(texts_of(note for curve in curves for note in curve.notes))
    assert len(curves) == 1 + ("1700" in text)


def test_a_row_of_units_belongs_to_the_header():
    (curve,) = summarize("GPUs,Time\n-,[min]\n1,9\n2,5\n").curves
    assert [point.epoch_s for point in curve.points] == [540, 300]


def test_a_comparison_too_doubts_a_rate_that_hardly_rises():
    Path("t.csv").write_text("hardware,gpus,img/s\nA,1,100\nA,8,109\nB,1,50\n")
    notes = table_caveats(read_table(Path("t.csv"), TableOptions(comparing=True)))
    assert [type(note) for note in notes] == [FlatRate]


def test_rows_of_a_turned_table_are_other_work_if_they_are_models():
    assert len({one.task for one in summarize("Model,1 GPU,2 GPUs\na (img/s),1,2\nb (img/s),5,9\n").curves}) == 2


@pytest.mark.parametrize(
    ("text", "said", "withheld"),
    [
        ("gpus,samples_per_s,speedup\n1,64,1\n2,62,1.93\n4,59,3.7\n", "'speedup' disagrees", True),
        ("gpus,seconds,efficiency\n1,100,100%\n2,104,96%\n4,110,91%\n", "'efficiency' disagrees", True),
        ("gpus,A img/s,B img/s,Scaling - B\n1,5,6,-\n2,9,7,1.9\n", "'Scaling - B' disagrees with 'B img/s'", True),
        ("gpus,img/s\n1,64\n2,62\n4,59\n", "if it is each GPU's", True),
        ("gpus,speedup\n1,1.3\n8,1.35\n", "on one GPU is 1.3", True),
        ("gpus,layers,img/s\n1,12,10\n2,24,19\n", "changes with the count (layers)", False),
        ("gpus,img/s\n1,10\n2,19\n4,ERROR\n8,OOM\n", "line 4 (ERROR), 'img/s' in line 5 (OOM)", False),
    ],
)
def test_a_doubt_reaches_the_summary_and_the_plan(text, said, withheld, call):
    Path("t.csv").write_text(text)
    assert said in " ".join(texts_of(summarize(text).curves[0].notes))
    advice = json.loads(call("plan", "t.csv", "--json").stdout)["recommendation"]
    assert said in " ".join(advice["doubts"]) and (advice["gpus"] is None) == withheld


def test_a_price_that_may_be_for_buying_is_not_taken_for_an_hours():
    Path("t.csv").write_text("hardware,gpus,price,samples_per_s\nA,1,2400,50\nB,1,9000,100\n")
    with pytest.raises(UsageError, match="purchase price"):
        api.compare("t.csv")
    assert api.compare("t.csv", column={"price": "price_per_hour"}).to_frame()["price_per_hour"].max() == 9000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("padding", [0, 20_000])
def test_a_letter_outside_ascii_is_kept_wherever_it_stands(encoding, padding):
    text = "label,gpus,seconds\n" + "plain,1,10\n" * padding + "\x1b[31mMüller\u2019s\x1b[0m,1,10\n"
    assert "Müller\u2019s" in speedups(text.encode(encoding))


@pytest.mark.parametrize("before", [CHUNK_BYTES - 2, CHUNK_BYTES - 1, 2 * CHUNK_BYTES - 1])
def test_a_letter_that_straddles_two_chunks_is_still_utf_8(before):
    text = "a" * before + "€ and é\n"
    Path("t.txt").write_bytes(text.encode())
    assert read_text(Path("t.txt"), 10**6, "a test") == text
