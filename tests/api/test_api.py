"""`scaling.api`, in one process and in a notebook."""

import importlib
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from scaling import api, console
from scaling.api import keywords as keyword_types
from scaling.api.boundary import called_from_python
from scaling.record.spec import ModelSpec
from tests.api.test_results import assert_is_of_type
from tests.support import add_curve, add_launch, custom, summary_of

QUICK = ["warmup=1", "steps=3", "diagnose=false", *custom("sleeper", sleep_s=0.3)]


@pytest.mark.slow
def test_a_study_is_run_and_added_to_and_planned_in_a_notebook():
    cells = [
        f"from scaling import api\nquick = {QUICK!r}",
        "api.run(['gpus=1', *quick]);",
        "api.run(['gpus=2', *quick], progress=True)",
        "api.summarize('outputs/default', no_mlflow=True).to_frame()[['gpus', 'launches']].values.tolist()",
        "api.plan('outputs/default', gpus=[16, 32])",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.execute(notebook, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.outputs]
    summary, frame, plan = (output.data for output in outputs if output.output_type == "execute_result")
    assert "<th>Speedup</th>" in summary["text/html"] and "<img" in summary["text/html"]
    assert frame["text/plain"] == "[[1, 1], [2, 1]]"
    assert "Ask for" in plan["text/html"] and "Ask for" in plan["text/plain"]
    assert {output.name for output in outputs if output.output_type == "stream"} == {"stderr"}
    assert [bool(cell.outputs) for cell in notebook.cells[:2]] == [False, False]


@pytest.mark.slow
def test_a_failed_launch_is_in_the_summary_and_the_caller_is_left_as_it_was(capfd):
    argv = list(sys.argv)
    summary = api.run(["gpus=1", *QUICK, "+model.fault=raise"])
    assert summary.as_json() == summary_of("outputs/default")
    assert summary.curves == [] and "the real cause" in summary.excluded[0].reason
    assert summary.to_frame().empty and "Left out" in str(summary)
    assert sys.argv == argv and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "sources", "keywords", "flags"),
    [
        ("summarize", ["a", "b"], {"no_mlflow": True}, "--no-mlflow"),
        ("summarize", ["t.csv"], {"column": {"n": "gpus"}, "time_unit": "min"}, "--column n=gpus --time-unit min"),
        (
            "plan",
            ["a"],
            {"gpus": range(16, 33, 16), "samples": 1e6, "deadline": "2h"},
            "--gpus 16,32 --samples 1e6 --deadline 2h",
        ),
        ("plan", ["b"], {"min_efficiency": 0.9, "bandwidth": "1Gbit"}, "--min-efficiency 90% --bandwidth 1Gbit"),
        (
            "compare",
            ["a", "b"],
            {"price": {"a": 1, "b": 2.5}, "fail_below": 0.9},
            "--price a=1 --price b=2.5 --fail-below 0.9",
        ),
    ],
)
def test_the_keywords_are_the_flags_and_the_result_is_the_json(call, capsys, name, sources, keywords, flags):
    add_curve("a"), add_curve("b", own_s=0.1)
    Path("t.csv").write_text("n,time\n1,10\n2,6\n")
    printed = json.loads(call(name, *sources, *flags.split(), "--json").stdout)
    result = getattr(api, name)(*map(Path, sources), **keywords)
    assert result.as_json() == printed == pickle.loads(pickle.dumps(result)).as_json()
    assert all(hasattr(result, field) for field in printed)
    assert len(result.to_frame()) >= 2 and capsys.readouterr() == ("", "")
    assert_is_of_type(result, type(result))


ONLY_FOR_A_TERMINAL = {"json", "notes", "follow"}


@pytest.mark.parametrize("name", ["summarize", "compare", "fit", "tune", "converge"])
def test_every_flag_has_a_typed_keyword(name, capsys):
    with pytest.raises(SystemExit):
        importlib.import_module(f"scaling.{name}.cli").main(["--help"])
    flags = set(re.findall(r"^  --([a-z-]+)", capsys.readouterr().out, re.MULTILINE)) - ONLY_FOR_A_TERMINAL
    expected = {"also" if flag == "try" else flag.replace("-", "_") for flag in flags}
    assert getattr(keyword_types, f"{name.title()}Keywords").__annotations__.keys() == expected


def test_progress_is_printed_if_asked_for_and_is_otherwise_in_the_log(capsys):
    Path("t.csv").write_text("gpus,seconds\n1,10\n2,6\n")
    log = api.plan("t.csv").log
    assert log.startswith("In t.csv, ") and capsys.readouterr() == ("", "")
    assert api.plan("t.csv", progress=True).log == ""
    assert capsys.readouterr() == ("", log)


def test_text_that_must_be_acted_on_and_a_dry_run_are_printed_unasked(capsys):
    with called_from_python((), {}, progress=False) as log:
        with console.always_shown():
            console.tell("To cancel")
        console.say("progress")
    with called_from_python((), {}, ["gpus=2", "dry_run=true"], progress=False):
        console.tell("a launch")
    assert log.getvalue() == "progress\n" and capsys.readouterr() == ("", "To cancel\na launch\n")


def test_a_warning_names_keywords_and_points_at_the_callers_line(capsys):
    add_curve("a")
    with pytest.warns(api.ScalingWarning, match='another folder with out="DIR"') as caught:
        plan = api.plan("a", out="/dev/null/out")
    assert caught[0].filename == __file__ and plan.predictions and capsys.readouterr() == ("", "")


def test_importing_the_api_loads_no_large_library():
    code = "import sys, scaling.api; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "scaling.api" in modules and {"numpy", "scipy", "matplotlib", "hydra"}.isdisjoint(modules)


def test_a_frame_has_a_row_for_each_point_and_a_users_text_stays_text():
    name = "=<b>$x$"
    add_launch(add_curve("study", model=ModelSpec(name, "toy:build", {})), 1, 50)
    summary = api.summarize("study", no_mlflow=True)
    frame = summary.to_frame()
    assert list(frame.gpus) == [1, 2, 4, 1] and list(frame.speedup) == pytest.approx([1, 1.9, 3.2, 1])
    assert [frame.speedup_ci_low[2], frame.speedup_ci_high[2]] == summary.curves[0].points[2].speedup_ci
    assert frame.label[0].startswith(name) and frame.mfu.isna().all() and frame.mfu.dtype == float
    assert "<b>" not in summary._repr_html_() and name in str(summary)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda: api.run(["gpu=2"]), "Did you mean gpus?"),
        (lambda: api.run("--no-such-flag"), "KEY=VALUE"),
        (lambda: api.summarize("nowhere"), "does not exist"),
        (lambda: api.summarize(3), "Give a path"),
        (lambda: api.summarize("a", out="/dev/null/out"), 'with out="DIR"'),
        (lambda: api.plan("a", gpus=[0]), "^gpus: '0' is not a whole number"),
        (lambda: api.plan("a", gpu=8), "no keyword gpu"),
        (lambda: api.plan("a", compression="zip"), "^compression: "),
        (lambda: api.plan("a", deadline=3600), "Give its unit"),
        (lambda: api.compare(), "Name the studies"),
        (lambda: api.compare("a", out="/dev/null/out"), "Check the path"),
    ],
)
def test_a_wrong_request_raises_usage_error(wrong, message):
    add_curve("a")
    with pytest.raises(api.UsageError, match=message):
        wrong()
