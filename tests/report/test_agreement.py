"""Over random studies, tables and flags, every output has the figures and the count of the JSON, and so of each other.

Only the JSON is trusted. Each figure that is read back from another output must round from its value there.
"""

import json
import random
import re
from pathlib import Path

import pytest
from mlflow import MlflowClient

from scaling.report import plots
from scaling.report.mlflow.contents import description_of
from scaling.report.mlflow.runs import SummaryRun
from tests.report.outputs import from_html, from_latex, from_markdown, from_mlflow, from_terminal
from tests.support import add_launch
from tests.watch.made_up import add_job

KINDS = ("study", "variants", "table", "watched", "target")
SEEDS = range(25)
FILES = {
    "report.html": from_html,
    "summary.md": from_markdown,
    "application.md": from_markdown,
    "summary.tex": from_latex,
    "application.tex": from_latex,
}
WITH_THE_ANSWER = ("plan", "summarize", "report.html", "summary.md", "mlflow")
# By a column's title, the field of the JSON that it shows.
FIELDS = {
    "Nodes": "nodes",
    "Samples/s": "samples_per_s",
    "Speedup": "speedup",
    "95% interval": "speedup_interval",
    "Interval": "speedup_interval",
    "Efficiency": "efficiency",
    "Efficiency to target": "efficiency",
    "To target": "speedup_to_target",
    "Wall time": "wall_s",
    "Time to solution": "wall_s",
    "GPU-hours": "gpu_hours",
    "Rank-hours": "gpu_hours",
    "Node-hours": "node_hours",
    "Cost": "cost",
}
UNITS = {None: 1, "%": 0.01, " ms": 1e-3, " s": 1, " min": 60, " h": 3600, " days": 86400}
NUMBER = r"\d[\d,]*(?:\.\d+)?"


def rates(rng, counts):
    base = rng.uniform(50, 900)
    serial = rng.choice([0.005, 0.03, 0.15])
    return {gpus: base * gpus / (1 + serial * (gpus - 1)) for gpus in counts}


def make_source(kind, rng):
    """Write a study or a table, and return the words that name it."""
    if kind in ("table", "target"):
        rows = [f"{gpus},{rate:.1f}" for gpus, rate in rates(rng, [1, 2, 4, 8, 16, 32][: rng.randint(3, 6)]).items()]
        Path("table.csv").write_text("\n".join(["gpus,samples/s", *rows]))
        return ["table.csv", "--out", "study", *rng.choice([[], ["--gpus-per-node", rng.choice([4, 8])]])]
    if kind == "watched":
        lag_s = rng.choice([0.0, 0.04])
        for gpus in rng.choice([[4], [1, 2], [2, 4]]):
            add_job("study", gpus, steps=30, plant=lambda step, rank: {"backward": lag_s * (rank == 1)})
        return ["study"]
    for precision in ["fp32", "bf16"] if kind == "variants" else ["fp32"]:
        noise = rng.choice([0.005, 0.005, 0.1])
        by_count = rates(rng, [1, 2, 4])
        for repeat in (1, 2):
            for gpus, rate in by_count.items():
                noisy = rate * rng.uniform(1 - noise, 1 + noise)
                add_launch("study", gpus, noisy, repeat=repeat, precision=precision, own_s=9 / by_count[1], link=1e9)
    return ["study"]


def make_request(kind, rng):
    """Return random flags for a plan that is stored, or now and then none."""
    if kind != "target" and rng.random() < 0.25:
        return []
    flags = ["--samples", rng.choice(["3M", "40M"]), "--runs", rng.randint(1, 5)]
    if kind == "target":
        runs = [f"{batch},{10 * (1 + batch / rng.uniform(400, 600)):.2f}" for batch in (16, 64, 256, 1024, 2048)]
        Path("runs.csv").write_text("\n".join(["global_batch_size,epochs_to_target", *runs]))
        flags += ["--convergence", "runs.csv", "--batch-size", 16]
    choices = {"--margin": "15%", "--deadline": "9h", "--price": 2.5, "--startup": "4min", "--gpus": "8,64"}
    choices |= {"--min-efficiency": 0.6, "--pause": "90s/30min"}
    if kind in ("study", "variants"):
        choices["--gpus-per-node"] = 8
    for flag in rng.sample(sorted(choices), rng.randint(0, 4)):
        flags += [flag, choices[flag]]
    return flags


def rounds_from(text, value):
    """Return whether the numbers in a text, each with its unit, are those of the value to their last digit."""
    shown = re.findall(rf"({NUMBER})(%| ms| s\b| min| h\b| days)?", text)
    values = value if isinstance(value, list) else [value]
    if value is None or len(shown) != len(values):
        return False
    for (digits, unit), exact in zip(shown, values, strict=True):
        last_digit = 10 ** -len(digits.partition(".")[2])
        if abs(float(digits.replace(",", "")) - exact / UNITS[unit or None]) > 0.5001 * last_digit:
            return False
    return True


def records_of(summary, plan):
    """Return the JSON's figures for each curve and count: as it was measured, and as it was planned."""
    options = {(option["label"], option["gpus"]): option for option in plan["options"]}
    planned = []
    for forecast in (plan, *plan["variants"]):
        for count in (*forecast["known"], *forecast["predictions"]):
            planned.append(count | {"label": forecast["label"]} | options.get((forecast["label"], count["gpus"]), {}))
    measured = []
    for curve in summary["curves"]:
        for point in curve["points"]:
            figures = options.get((curve["label"], point["gpus"]), {}) | {"label": curve["label"]}
            known = {name: value for name, value in point.items() if value is not None}
            measured.append(figures | known | {"speedup_interval": point["speedup_ci"]})
    return measured + planned


def check_rows(name, output, records, has_work):
    """Assert that each row of each table is that of one curve at its count. Return the number of figures checked."""
    checked = 0
    for row in output.rows:
        gpus = row.get("GPUs") or row.get("CPU ranks")
        cells = {FIELDS[title]: cell for title, cell in row.items() if title in FIELDS and re.search(r"\d", cell)}
        if not has_work:  # The application's times are then for an amount of its own choice, which nothing else has.
            cells.pop("wall_s", None)
        if not gpus or not gpus.isdecimal() or not cells or "Run type" in row:
            continue
        candidates = [one for one in records if one["gpus"] == int(gpus) and row.get("Variant") in (None, one["label"])]
        agree = [all(rounds_from(cell, one.get(field)) for field, cell in cells.items()) for one in candidates]
        assert any(agree), f"{name} contradicts the JSON in {row}"
        checked += len(cells)
    return checked


def check_request(name, output, plan):
    """Assert that the table of a request has the recommended count, and its hours without and with the margin."""
    rows = [row for row in output.rows if "Run type" in row]
    best = plan["recommendation"]
    if name.startswith("application"):
        assert bool(rows) == bool(best["wall_s"]), f"{name} contradicts the answer on whether to request"
    if not rows:
        return
    factor = 1 + (plan["needs"]["margin"] or 0)
    total = best["node_hours"] or best["gpu_hours"] * plan["needs"]["runs"] * factor
    title = list(rows[0])[-1]
    gpus = int(rows[0].get("GPUs") or rows[0]["CPU ranks"])
    assert best["gpus"] in (gpus, None), f"{name} contradicts the count"
    assert rounds_from(rows[0][title], total / factor), f"{name} contradicts the hours of the runs"
    assert rounds_from(rows[-1][title], total), f"{name} contradicts the total"


def check_sentences(name, output, plan, records):
    """Assert that each count, total and prediction in the running text is the plan's."""
    best = plan["recommendation"]
    for gpus in re.findall(r"[Aa]sk for (\d+)", output.text):
        assert int(gpus) == best["gpus"], f"{name} contradicts the count"
    totals = re.findall(rf"(?:request|=) (?:at least )?({NUMBER}) node-hours", output.text)
    assert all(rounds_from(total, best["node_hours"]) for total in totals), f"{name} contradicts the node-hours"
    claims = re.findall(rf"Predicted for “([^”]*)” on (\d+) [^:]*: ({NUMBER})", output.text)
    claims += [
        (label, gpus, speedup)
        for label, speedup, gpus in re.findall(rf"“([^”]*)” runs ({NUMBER}) times as fast .*?on (\d+)", output.text)
    ]
    for label, gpus, speedup in claims:
        speedups = [one["speedup"] for one in records if (one["label"], one["gpus"]) == (label, int(gpus))]
        assert speedups and all(rounds_from(speedup, one) for one in speedups), f"{name} contradicts a speedup"


def check_agreement(outputs, summary, plan):
    """Assert that all outputs agree with the JSON of `summarize` and of `plan`."""
    answer = plan["answer"]
    assert summary["answer"] == answer and answer["gpus"] == plan["recommendation"]["gpus"]
    sentences = [answer[part] for part in ("verdict", "cause", "remedy", "ask", "request") if answer[part]]
    records = records_of(summary, plan)
    for name, output in outputs.items():
        if name in WITH_THE_ANSWER:
            for sentence in (*sentences, *answer["caveats"], *answer["labels"]):
                assert sentence in output.text, f"{name} contradicts the answer"
        check_sentences(name, output, plan, records)
        check_request(name, output, plan)
        checked = check_rows(name, output, records, has_work=plan["needs"]["samples"])
        assert checked or name == "mlflow", f"{name} had no figure to check"


def check_metrics(metrics_by_label, summary):
    """Assert that MLflow's metrics, which are triples of a name, a count and a value, are those of the points."""
    for curve in summary["curves"]:
        metrics = {(name, gpus): value for name, gpus, value in metrics_by_label[curve["label"]]}
        for point in curve["points"]:
            for name in ("samples_per_s", "speedup", "efficiency"):
                assert metrics[name, point["gpus"]] == pytest.approx(point[name])


@pytest.fixture(autouse=True)
def _no_drawing(monkeypatch):
    """The plots are no part of this test, and would take most of its time."""
    monkeypatch.setattr(plots, "images_of", lambda folder, name, suffixes, *_: dict.fromkeys(suffixes, b"plot"))


@pytest.fixture
def mlflow_runs(monkeypatch):
    """The runs that MLflow would be given, in the place of a store."""
    runs = []
    monkeypatch.setattr("scaling.interface.tracking.update_mlflow", lambda _, new, *__, **___: runs.extend(new))
    return runs


@pytest.fixture
def make_outputs(call):
    def make_outputs(seed):
        """Plan and summarize a random source. Return the outputs by name, and the JSON of the summary and the plan."""
        rng = random.Random(seed)
        kind = KINDS[seed % len(KINDS)]
        source = make_source(kind, rng)
        request = make_request(kind, rng)
        done = [call("plan", *source, *request, "--json"), call("plan", *source, *request)]
        outputs = {}
        if request:
            outputs["plan's report"] = from_html(Path("study/report.html").read_text())
        done.append(call("summarize", *source))
        assert not any(one.returncode or "Warning" in one.stderr for one in done), [one.stderr for one in done]
        outputs |= {"plan": from_terminal(done[1].stdout), "summarize": from_terminal(done[2].stdout)}
        outputs |= {name: read(Path("study", name).read_text()) for name, read in FILES.items()}
        return outputs, json.loads(Path("study/summary.json").read_text()), json.loads(done[0].stdout)

    return make_outputs


def label_of(run_name):
    return run_name.removeprefix("Summary: ").partition(" (")[0]


@pytest.mark.parametrize("seed", SEEDS)
def test_all_outputs_agree(make_outputs, mlflow_runs, seed):
    outputs, summary, plan = make_outputs(seed)
    runs = {label_of(run.name): run for run in mlflow_runs if isinstance(run, SummaryRun)}
    check_agreement(outputs, summary, plan)
    if summary["curves"][0]["kind"] == "measured":  # MLflow holds no tables.
        metrics = {label: [(one.name, one.step, one.value) for one in run.metrics] for label, run in runs.items()}
        check_metrics(metrics, summary)
        for run in runs.values():
            check_agreement({"mlflow": from_mlflow(" ".join(description_of(run)))}, summary, plan)


def test_a_real_store_agrees(make_outputs):
    _, summary, plan = make_outputs(KINDS.index("variants"))
    store = MlflowClient(f"sqlite:///{Path.cwd()}/mlflow.db")
    experiment = store.get_experiment_by_name("study").experiment_id
    metrics = {}
    for run in store.search_runs([experiment], "tags.`scaling.kind` = 'summary'"):
        history = [one for name in run.data.metrics for one in store.get_metric_history(run.info.run_id, name)]
        metrics[label_of(run.info.run_name)] = [(one.key, one.step, one.value) for one in history]
        check_agreement({"mlflow": from_mlflow(run.data.tags["mlflow.note.content"])}, summary, plan)
    check_metrics(metrics, summary)


def test_a_planted_contradiction_is_found_in_every_output(make_outputs, mlflow_runs):
    outputs, summary, plan = make_outputs(KINDS.index("table"))
    for name, output in outputs.items():
        other_count = output._replace(text=f"{output.text} Ask for 3 GPUs.")
        row = next(row for row in reversed(output.rows) if re.fullmatch(NUMBER, row.get("Speedup", "")))
        last_digit_off = output._replace(rows=[row | {"Speedup": f"{float(row['Speedup']) + 0.01:.2f}"}])
        for planted in (other_count, last_digit_off):
            with pytest.raises(AssertionError, match=f"{name} contradicts"):
                check_agreement({name: planted}, summary, plan)
