import csv
import datetime
import io
import json
from pathlib import Path

import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from scaling.analysis.curves.imported import summarize_table
from scaling.errors import UsageError
from scaling.importers.tables.reader import read_table
from scaling.importers.tables.roles import TableOptions
from scaling.report.exports import as_csv, as_json, point_rows


def summarize(content, **options):
    Path("table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return summarize_table(read_table(Path("table.csv"), TableOptions(**options)))


@pytest.mark.plots
def test_the_paddle_table_gives_its_published_speedups(call, shared):
    done = call("summarize", shared / "tables" / "paddle_ds2_k40m.csv", "--json")
    (curve,) = json.loads(done.stdout)["curves"]
    assert [point["speedup"] for point in curve["points"]] == pytest.approx([1, 1.97, 3.74, 6.21, 10.70], abs=0.01)
    assert {(point["samples_per_s"], point["speedup_ci"]) for point in curve["points"]} == {(None, None)}
    assert "imported table" in curve["notes"]
    assert Path("outputs/paddle_ds2_k40m-summary/speedup.png").is_file()
    assert not Path("outputs/mlflow.db").exists()


def test_the_superlinear_table_draws_a_finding(shared):
    (curve,) = summarize_table(read_table(shared / "tables" / "lambda_h100_bert_base_superlinear.csv")).curves
    assert [finding.code for finding in curve.findings] == ["superlinear"]


@given(st.dictionaries(st.integers(1, 1024), st.floats(0.001, 1e6), min_size=1, max_size=8))
def test_the_three_measures_agree_in_any_row_order(rates):
    expected = [rates[gpus] / rates[min(rates)] for gpus in sorted(rates)]
    for measure, value in (("samples_per_s", lambda r: r), ("seconds", lambda r: 9 / r), ("speedup", lambda r: r / 3)):
        summary = summarize(f"gpus,{measure}\n" + "".join(f"{gpus},{value(rate)}\n" for gpus, rate in rates.items()))
        for curve in (*summary.curves, *summarize(as_csv(point_rows(summary))).curves):  # our own CSV reads back
            assert [point.speedup for point in curve.points] == pytest.approx(expected)


CLEAN_TABLE = "gpus,seconds\n1,10\n2,6\n"


@given(st.one_of(st.binary(max_size=60), st.text('0123456789,.\n-e" x', max_size=40).map("gpus,seconds\n".__add__)))
@example(CLEAN_TABLE)
def test_any_file_gives_a_summary_or_a_message(content):
    try:
        summary = summarize(content)
    except UsageError as error:
        assert "table.csv" in str(error) and content != CLEAN_TABLE
    else:
        assert json.loads(as_json(summary))["curves"][0]["points"][0]["speedup"] == 1


def test_repeated_rows_are_repeats_and_labels_are_curves():
    a, b = summarize("label,gpus,seconds\na,1,100\na,1,102\na,2,50\na,2,51\nb,2,10\nb,4,8\n").curves
    assert (a.points[1].launches, a.points[1].speedup) == (2, pytest.approx(2))
    assert a.points[1].speedup_ci[0] < 2 < a.points[1].speedup_ci[1]
    assert (b.label, b.baseline_gpus, b.points[1].efficiency) == ("b", 2, 0.625)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("gpus,seconds\n", "no rows"),
        ("n,t\n1,2\n", "no count of GPUs.*--column n=gpus"),
        ("gpus,seconds\n1,10\n2,0\n", "line 3: seconds is '0'"),
        ("gpus,seconds\n1,nan\n", "no column that is surely"),
        ("gpus,queue time\n1,5\n2,9\n", "no column that is surely"),
        ("gpus,throughput per node\n8,5\n16,9\n", "no column that is surely"),
        ("GPU,1 GPU,2 GPUs\nH100,50,26\n125M,90,46\n", "no column that is surely"),  # not hours and minutes
        ("gpus,img/s\n1,5\n2,9 (per GPU)\n", "line 3: img/s is"),
        ("gpus,TF,Torch\n1,5,6\n2,9,11\n", r"'TF', 'Torch', say --column '\*="),
        ("nodes,img/s\n1,5\n2,9\n", "--gpus-per-node"),
        ("nodes,gpus,img/s\n1,1,30\n4,2,220\n", "line 3: .* 4 nodes.*=gpus_per_node"),
        ("nodes,gpus,img/s\n1,8,30\n2,8,55\n", "line 3: .* 2 nodes.*=gpus_per_node"),
        ("gpus,img/s\n8 (new),30\n8 (old),10\n", "line 3: its remark is 'old'"),
        ("run,gpus,img/s\nDDP,8,30\nFSDP,8,10\n", "line 3: run is 'FSDP'"),
        ("gpus,scaling,img/s\n1,weak,3\n2,weak,6\n2,strong,5\n", "line 4: scaling is 'strong'"),
        ("Run ID,Start Time,Duration,gpus\na,10:00,2min,1\nb,11:00,3min,2\n", "no column that is surely"),
        ("label,gpus,seconds\n" + "".join(f"{n}a,1,5\n" for n in range(1000)), "1,000 curves, and the limit is 200"),
        ("gpus,seconds\n1.5,10\n", "whole number"),
        ("gpus,seconds\n1,3,499\n", "cell with no header"),
        ("batch,gpus,seconds\n8,1,10\n16,1,20\n", "line 3: batch is '16'. An earlier row for gpus=1"),
        ("gpus,seconds\n#DIV/0!,5\n2,3\n", "line 2: gpus is '#DIV/0!'"),
        ("gpus,seconds,status\n1,5,odd\n", "line 2: status is 'odd'"),
        ("gpus,seconds\n1,-5\n", "line 2: seconds is '-5'"),
        ("gpus,ms/step\n1,10\n2,11\n", "--scaling weak"),
        ("gpus\tseconds\n1\t3,499\n2\t1,770\n", "line 2: .* --decimal point if it is 3499"),
        ("gpus,seconds\n1,3.499\n2,1.770\n4,934\n", "--decimal"),
        ("gpus,time\n1,58:19\n2,29:30\n", "hours or with minutes"),
        ("gpus,time\n1,58 min\n2,30\n", "line 3: .* this has none"),
        ("gpus,seconds\n1 GPU,10\n2 CPUs,3\n", "line 3: .* count something else"),
        ("gpus,seconds\n2x4090,10\n", "whole number"),
        ("gpus,GPU time,ideal speedup,epochs per hour\n1,1,1,1\n", "no column that is surely"),
        ("gpus,img/s,tokens/s\n1,1,2\n", "could each be"),
        ("gpus,target samples/s\n1,1\n", "no column that is surely"),
        ("gpus,time (hh:mm:ss)\n1,1:25:44\n2,45:10\n", "hours or with minutes"),
        ("# A\ngpus,seconds\n1,10\n# B\ngpus,seconds\n1,20\n", "line 5 starts a second table"),
        ("gpus,mode,time\n1,weak,10\n2,weak,11\n", "line 2 says weak"),
        ("gpus,throughput\n1,5 it/s\n", "not its header's"),
        ("gpus,seconds\nfp32\n1,10\nfp16\n1,5\n", "line 4 starts a second table"),
        ('gpus,seconds,note\n1,10,"open\n2,5,x\n', "line 2 cannot be cut into cells"),
        ("label,gpus,seconds\na,1,10\na,2,5\n,1,20\n", "line 4: label is ''"),
        (b"PK\x03\x04", "no whole xlsx workbook"),
        ("x" * 10_000_001, "over 10 MB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_table_that_could_be_misread_is_refused(content, message):
    with pytest.raises(UsageError, match=message):
        summarize(content)


SECONDS = {1: 3499.5, 2: 1770.25, 8: 563.0}
TIME_CELLS = {
    "Time": lambda seconds: f"{seconds:,}",
    "TRAINING TIME [s]": lambda seconds: f"{seconds:,} s",
    "epoch_time_ms": lambda seconds: f"{1000 * seconds:.1f}",
    "Elapsed (hh:mm:ss)": lambda seconds: f"00:{seconds // 60:02.0f}:{seconds % 60:05.2f}",
    "wallTime": lambda seconds: f"{seconds // 60:.0f}m {seconds % 60}s",
}


@given(
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
    count=st.sampled_from([("# of GPU", "{}"), ("Num GPUs", "{} GPUs"), ("world_size", "{}.0"), ("nGPU", "{}x")]),
    time=st.sampled_from(list(TIME_CELLS)),
    order=st.permutations(list(SECONDS)),
    habits=st.sets(st.sampled_from(["title", "index", "gaps", "footer"])),
)
def test_a_table_reads_the_same_however_it_was_saved(delimiter, encoding, count, time, order, habits):
    rows = [[count[0], time], *([count[1].format(gpus), TIME_CELLS[time](SECONDS[gpus])] for gpus in order)]
    if delimiter == ";" and time != "wallTime":
        rows = [[cell.translate(str.maketrans(",.", ".,")) for cell in row] for row in rows]
    rows = [[place or ""] * ("index" in habits) + row for place, row in enumerate(rows)]
    if delimiter == "|":
        rows = [["", *row, ""] for row in (rows[0], ["--:"] * len(rows[0]), *rows[1:])]
    rows = [one for row in rows for one in [row, *[[]] * ("gaps" in habits)]]
    rows = [["Résultats, 2017"]] * ("title" in habits) + rows + [["Measured last week"]] * ("footer" in habits)
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    (curve,) = summarize(text.getvalue().encode(encoding)).curves
    assert {point.gpus: point.epoch_s for point in curve.points} == pytest.approx(SECONDS)


def test_a_workbook_gives_its_numbers_and_times_as_they_are():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for name, first in (("V100", datetime.time(0, 25, 44)), ("A100", 1.544)):
        for row in (["Results"], [], [None, "GPUs", "Time"], [None, 1, first], [None, 2, 772]):
            (book[name] if name in book else book.create_sheet(name)).append(row)
    book.save(saved := io.BytesIO())
    times = [summarize(saved.getvalue(), sheet=name).curves[0].points[0].epoch_s for name in ("V100", "A100")]
    assert times == [1544, 1.544]
    with pytest.raises(UsageError, match="--sheet"):
        summarize(saved.getvalue())


@pytest.mark.parametrize(
    ("content", "options", "speedup"),
    [
        ("# of GPU,Acceleration Rate\n1,1.00 X\n2,1.97 X\n", {}, 1.97),
        ("gpus,seconds,throughput\n1,100,10\n2,50,10\n", {}, 2),
        ("gpus,speedup,throughput\n1,1,10\n2,1.9,9.5\n", {}, 1.9),
        ("gpus,speedup,time\n1,1,Monday\n2,1.9,Tuesday\n", {}, 1.9),
        ("gpus,time,unit\n1,2,h\n2,80,min\n", {}, 1.5),
        ("gpus,num_workers,time\n1,4,20\n2,4,10\n", {}, 2),
        ("label,gpus,seconds\nmean,1,100\nmean,2,50\nTotal,3,150\n", {}, 2),
        ("gpus,seconds,status\n1,100,ok\n2,3,CANCELLED by 7\n2,50,ok\n", {}, 2),
        ("gpus;speedup\n1;1,000\n2;1,977\n", {}, 1.977),
        ("gpus\tseconds\n1\t1,800\n2\t900\n", {}, 2),
        ("gpus;seconds\n1;1.800\n2;900\n", {}, 2),
        ("gpus,images/sec/GPU\n1,100\n2,95\n", {}, 1.9),
        ("gpus,rate\n1,100\n2,95\n", {"columns": {"Rate": "samples_per_s_per_gpu"}}, 1.9),
        ("gpus,samples/s,minutes\n1,100,3\n2,200,2\n", {"columns": {"minutes": "seconds"}}, 1.5),
        ("gpus,s/iter\n1,0.8\n2,1\n", {"scaling": "weak"}, 1.6),
        ("gpus,s/iter\n1,0.8\n2,1\n", {"scaling": "strong"}, 0.8),
        ("gpus,it/s\n1,10\n2,8\n", {"scaling": "weak"}, 1.6),
        ("gpus,seconds\n1,80\n2,100\n", {"scaling": "weak"}, 1.6),
        ("gpus,seconds\n1,3.000\n2,750\n", {"decimal_mark": ","}, 4),
        ("nodes,gpus per node,hours\n1,4,1-00:00:00\n2,4,16\n", {}, 1.5),
        ("name,gpus,time (mm:ss),efficiency\nsmall,1,2:00,100%\nlarge,2,1:15,80%\nTotal,3,3:15,\n", {}, 1.6),
    ],
)
def test_each_kind_of_figure_gives_its_speedup(content, options, speedup):
    (curve,) = summarize(content, **options).curves
    assert [point.speedup for point in curve.points] == pytest.approx([1, speedup])


def test_a_name_in_the_first_of_its_rows_labels_them_all():
    curves = summarize("Model,GPUs,img/s\nA,1,10\n,2,19\nB,1,5\n,2,8\n").curves
    assert [(curve.label, curve.points[1].samples_per_s) for curve in curves] == [("A", 19), ("B", 8)]


@pytest.mark.parametrize("content", ["precision,gpus,seconds\n,1,9\nfp16,1,5\n", "model,gpus,seconds\na,1,9\nb,2,1\n"])
def test_other_work_is_another_curve(content):
    assert len(summarize(content).curves) == 2


def test_the_commands_say_how_they_read_a_table_and_take_the_flags(call):
    Path("t.csv").write_text("Cards,Tempo,Speedup\n1,10,1\n2,10,2\n4,10,4\n")
    for command in ("summarize", "plan", "compare"):
        done = call(command, "t.csv", "--column", "tempo=step_seconds", "--scaling", "weak", "--time-unit", "ms")
        assert done.returncode == 0
        assert "'Cards' is the count; 'Tempo' is the time of a step, in milliseconds; not read: Speedup" in done.stderr
    Path("t.csv").write_text("gpus,seconds,speedup\n1,10,1\n2,10,2\n")
    assert "'speedup' disagrees with 'seconds'" in call("summarize", "t.csv").stdout


@pytest.mark.parametrize(
    ("text", "scaling", "curves"),
    [
        ("gpus,batch_size,step_s\n1,32,1\n2,32,1.25\n", None, {"t": [32, 51.2]}),
        ("gpus,batch size per GPU,step_s\n1,32,1\n2,16,0.8\n", None, {"t": [32, 40]}),
        ("gpus,bs,step_s\n1,8,1\n2,8,2\n1,16,1\n2,16,1\n", None, {"t, batch 8": [8, 8], "t, batch 16": [16, 32]}),
        (
            "gpus,global batch size,step_s\n1,8,1\n2,8,1\n1,64,4\n2,64,2\n4,64,1\n",
            None,
            {"t, global batch 8": [8, 8], "t, global batch 64": [16, 32, 64]},
        ),
        ("gpus,batch_size,img/s\n1,32,10\n2,n/a,19\n", None, {"t": [10, 19]}),
        ("gpus,batch_size,step_s\n1,32,1\n2,32,0.6\n", "strong", {"t": [None, None]}),  # so 32 is not each GPU's
        ("gpus,batch_size,step_s\n1,32,1\n2,64,1\n", None, None),  # which looks like a global batch
        ("gpus,batch_size,accumulation,step_s\n1,32,2,1\n2,32,1,0.6\n", None, None),
    ],
)
def test_batch_sizes_make_rates_of_step_times_unless_they_are_in_doubt(text, scaling, curves):
    Path("t.csv").write_text(text)
    if curves is None:
        with pytest.raises(UsageError, match="--scaling weak"):
            read_table(Path("t.csv"))
        return
    summary = summarize_table(read_table(Path("t.csv"), TableOptions(scaling=scaling)))
    found = {curve.label: [point.samples_per_s for point in curve.points] for curve in summary.curves}
    assert found == {label: pytest.approx(rates) for label, rates in curves.items()}
