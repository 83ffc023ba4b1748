"""The application for compute time, and a request with several kinds of run."""

import csv
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scaling import api
from scaling.analysis.findings.caveats import MAIN_CAVEATS, RATE_CAVEATS
from scaling.analysis.forecast.options import Needs, Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.forecast.request import PlannedCount, RunKind, request_of
from scaling.execution.checkpoints import largest_checkpoint_bytes
from scaling.report.application import statements
from scaling.report.application.request_table import request_table
from tests.support import REPOSITORY, add_curve, add_launch, cli, script

MANUAL = (REPOSITORY / "docs" / "application.md").read_text()
UNROUNDED = r"[1-9]\d*\.\d{7}|\.0*[1-9]\d{6}"  # The zeros that lead a step of 0.0020538 s are no digits of precision.
NOT_FOR_A_REVIEWER = rf"Note:|Caveat|Finding:|Ask for|\bTry\b|--[a-z]|python -m|\w=\w|outputs/|\byou\b|{UNROUNDED}"
EPOCHS = "gpus,nodes,seconds\n4,1,1600\n8,2,820\n16,4,420\n32,8,230\n"
KIND = "kinds:\n- {name: A, study: t.csv, epochs: 1%s}"


def application(folder):
    text = Path(folder, "application.md").read_text()
    assert not re.search(NOT_FOR_A_REVIEWER, text)
    return text


def request_rows(text):
    """Return the cells of the first table in the Markdown, without its header."""
    table = re.search(r"(^\|.*\n)+", text, re.MULTILINE)[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


def number(cell):
    return 0.0 if cell == "-" else float(cell.split()[0].replace(",", ""))


def is_printed_as(value, cell):
    return abs(value - number(cell)) <= 0.500001 / 10 ** len(cell.partition(".")[2])


def check_as_a_reviewer(rows, margin=0.0):
    """Multiply and add the printed cells of a table in node-hours."""
    kinds = [row for row in rows if row[1]]
    for _, runs, nodes, _, steps, step_s, overhead_s, hours in kinds:
        wall_s = number(steps) * number(step_s) + number(overhead_s)
        assert is_printed_as(number(runs) * number(nodes) * wall_s / 3600, hours)
    if margin:
        assert is_printed_as(margin * sum(number(row[-1]) for row in kinds), rows[-2][-1])
    assert is_printed_as(sum(number(row[-1]) for row in rows[:-1]), rows[-1][-1])


@pytest.fixture
def three_kinds():
    """Write the manual's file into a folder of its own, with studies whose steps hold 10 samples a rank."""
    for gpus, rate in ((1, 400), (2, 720)):
        add_launch("grant/outputs/small", gpus, rate)
    for gpus, rate in ((1, 100), (2, 190), (4, 320)):
        files = add_launch("grant/outputs/large", gpus, rate)
    files.result.write_text(json.dumps(json.loads(files.result.read_text()) | {"checkpoint_bytes": 1_250_000_000}))
    Path("grant/request.yaml").write_text(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
    return "grant/request.yaml"


def test_three_kinds_of_run_agree_with_a_sum_by_hand(three_kinds):
    trials_s = 3.6e6 / 400 + 180
    main_s = 115.2e6 / 320 + 180 + 90 * (115.2e6 / 40 / 2000)  # The cheapest in node-hours is the full node.
    tuning_s = 6840 * 1000 / 190 + 180 + 10 * 60
    assert (trials_s, main_s, tuning_s) == (9180, 489_780, 36_780)
    found = api.request(three_kinds, out="out")
    assert [(kind.gpus, kind.wall_s) for kind in found.kinds] == [
        (1, pytest.approx(trials_s)),
        (4, pytest.approx(main_s)),
        (2, pytest.approx(tuning_s)),
    ]
    assert found.node_hours == pytest.approx((20 * trials_s + 3 * main_s + 5 * tuning_s) / 3600 * 1.1)

    text = application("out")
    rows = request_rows(text)
    check_as_a_reviewer(rows, margin=0.1)
    assert rows == request_rows(MANUAL[MANUAL.index("| Run type") :])
    assert "We request at least 561.3 node-hours for 28 training runs, including a margin of 10%." in text
    assert found.message in text and found.message in repr(found)
    assert "115.2 million samples" in text and "a deadline of 6 days" in text and "at least 1.25 GB" in text
    assert text.count("and not on GPUs") == text.count("were taken on synthetic data") == 1
    assert not re.search(r"\b(small|large|grant)\b", text)


def test_a_request_copied_from_a_web_page_gives_the_same_total(three_kinds):
    Path(three_kinds).write_text(Path(three_kinds).read_text().replace(" ", "\N{NO-BREAK SPACE}"))
    assert api.request(three_kinds, out="out").node_hours == pytest.approx(561.3, abs=0.05)


@pytest.mark.plots
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_of_three_kinds_compiles_within_its_margins(three_kinds, call):
    Path(three_kinds).write_text(Path(three_kinds).read_text().replace("Trials", r"'[a] 5% of $x_1$ & \input{y}'"))
    assert call("plan", "--request", three_kinds, "--out=out").returncode == 0
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "application"], cwd="out", capture_output=True)
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout[-2000:]
    assert r"Total &  &  &  &  &  &  & 561.3 \\" in Path("out/application.tex").read_text()


@settings(max_examples=50)
@given(
    st.lists(
        st.tuples(st.integers(1, 500), st.integers(1, 512), st.floats(1, 1e7), st.floats(1e-3, 60), st.floats(0, 1e5)),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([0.0, 0.1, 0.125, 1.5]),
)
def test_the_printed_cells_give_the_printed_results(figures, margin):
    kinds = []
    for runs, nodes, steps, step_s, overhead_s in figures:
        overhead_s = round(overhead_s, 3)
        chosen = PlannedCount(
            Prediction(gpus=4 * nodes, nodes=nodes, step_s=step_s),
            Option(gpus=4 * nodes, wall_s=steps * step_s + overhead_s, overhead_s=overhead_s),
        )
        needs = Needs(samples=1, runs=runs, margin=margin)
        rest = {"device": "cuda", "counts": {}, "self_test": None, "to_target": False, "assumptions": []}
        kinds.append(RunKind(name="a", label="a", needs=needs, chosen=chosen, **rest))
    request = request_of(kinds)
    rows = request_table(request).rows
    check_as_a_reviewer(rows, margin)
    assert is_printed_as(request.hours(by_node=True), rows[-1][-1])


def test_epochs_and_a_deadline_make_a_request(plan):
    Path("t.csv").write_text(EPOCHS)
    plan("t.csv", "--epochs=50", "--deadline=6h", "--out=out")
    text = application("out")
    assert request_rows(text)[0] == ["Training", "1", "4", "16", "50", "420", "-", "23.33"]
    for expected in ("We request at least 23.33 node-hours", "50 epochs", "a deadline of 6 h", "an imported table"):
        assert expected in text


def test_a_prediction_is_called_one_and_without_nodes_the_request_is_in_gpu_hours(plan):
    Path("t.csv").write_text("gpus,seconds\n1,3500\n2,1770\n4,934\n")
    advice = plan("t.csv", "--epochs=50", "--only-gpus=8", "--out=out")["recommendation"]
    text = application("out")
    assert advice["gpus"] == 8 and f"We request at least {advice['gpu_hours']:.1f} GPU-hours" in text
    assert "Its rate is a prediction" in text and "| predicted |" in text


def test_the_table_and_the_request_have_the_same_time_to_the_target(shared, plan):
    with (shared / "clusters" / "step-times.csv").open() as file:
        rows = [row for row in csv.reader(file) if row[:4] == ["t4", "4", "deepspeech2", "40"]]
    Path("t4.csv").write_text("\n".join(["batch_size,gpus,nodes,step_s", *(",".join(row[3:7]) for row in rows)]))
    runs = shared / "convergence" / "pollux-deepspeech2.csv"
    advice = plan("t4.csv", "--convergence", runs, "--only-gpus=12", "--out=out")["recommendation"]
    text = application("out")
    time = f"at least {advice['wall_s'] / 60:.1f} min"
    assert f"| 480 | {advice['efficiency']:.1%} | {time} |" in text and f"It takes {time}" in text
    check_as_a_reviewer(request_rows(text))


@pytest.mark.parametrize("kind", ["study: flat.csv, samples: 1M", "study: t.csv, epochs: 50, deadline: 1min"])
def test_one_kind_without_a_count_leaves_no_total_and_no_request(kind):
    Path("t.csv").write_text(EPOCHS)
    Path("flat.csv").write_text("gpus,samples/s\n1,100\n2,99\n4,98\n")
    Path("r.yaml").write_text(KIND % "" + f"\n- {{name: B, {kind}}}")
    found = api.request("r.yaml", out="out")
    assert found.kinds[0].node_hours and (found.node_hours, found.gpu_hours, found.kinds[1].gpus) == (None, None, None)
    assert "no count for “B”" in found.message
    assert not re.search("request|hours", application("out"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: A", "under the key kinds"),
        (KIND % ", margin: 10%", "kind 1: A margin applies once"),
        (KIND % ", dedline: 1h", "Did you mean deadline?"),
        (KIND % ", runs: many", "kind 1: runs: 'many' is not a whole number"),
        (KIND % ", runs: [1, 2]", "runs takes a plain value"),
        (KIND % ", deadline: ''", "deadline has no value"),
        (KIND % "" + "\nbudget: 5", "budget belongs to one kind"),
        (KIND % "" + "\n- {name: A, study: t.csv, epochs: 2}", "kind 2: An earlier kind is called 'A'"),
        ("kinds: [{name: A, study: t.csv}]", "has no work"),
        ("kinds: [{name: A, study: gone, epochs: 1}]", "“A”: gone does not exist"),
        (KIND % "" + "\n- {name: B, study: cpu, epochs: 2}", "“B” ran on CPU ranks"),
    ],
)
def test_a_mistake_in_the_file_gets_a_short_message(call, text, message):
    Path("t.csv").write_text(EPOCHS)
    add_launch("cpu", 1, 100)
    Path("r.yaml").write_text(text)
    done = call("plan", "--request=r.yaml")
    assert done.returncode != 0 and message in " ".join(done.stderr.split())
    assert not Path("outputs").exists()


def test_a_flag_beside_the_file_is_not_passed_over(call):
    assert "--deadline goes into the file" in call("plan", "--request=r.yaml", "--deadline=1h").stderr


def test_a_caveat_is_stated_once_and_without_advice(call):
    add_curve("study")
    for label in ("a", "b"):
        for rate in (100, 190, 260):
            add_launch("study", 1, 100, label=label, precision="bf16" if label == "a" else "fp16")
            add_launch("study", 2, rate, label=label, precision="bf16" if label == "a" else "fp16")
    call("summarize", "study", "--no-mlflow")
    assert application("study").count("For “a” and “b”, the speedup on 2 CPU ranks is uncertain") == 1


def test_every_caveat_has_a_statement():
    with_fields = re.findall(r"case (\w+)\(\)", Path(statements.__file__).read_text())
    assert {*with_fields, *(each.__name__ for each in statements.FIXED_STATEMENTS)} == {
        each.__name__ for each in RATE_CAVEATS
    }
    assert set(statements.LABELS) == set(MAIN_CAVEATS)


def test_a_checkpoint_is_a_file_or_a_numbered_folder_that_training_wrote():
    def write(name, size, unix_s=200):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(b"0" * size)
        os.utime(name, (unix_s, unix_s))

    write("run/downloaded.pth", 900, unix_s=50)
    write("run/log.txt", 800)
    assert largest_checkpoint_bytes([Path("run"), Path("gone")], since_unix_s=100) is None
    write("run/saved/1.pt", 30)
    write("run/saved/2.pt", 30)
    assert largest_checkpoint_bytes([Path("run")], since_unix_s=100) == 30
    for step in (5, 10):
        write(f"run/checkpoint-{step}/model.safetensors", 20)
        write(f"run/checkpoint-{step}/optimizer.pt", 40)
    assert largest_checkpoint_bytes([Path("run")], since_unix_s=100) == 60


SAVES = """
import torch

torch.save(torch.zeros(500_000), "prepared.pt")
model = torch.nn.Linear(250, 100)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(1000):
    model(torch.ones(8, 250)).sum().backward()
    optimizer.step()
    torch.save(model.state_dict(), "last.pt")
"""


@pytest.mark.slow
def test_the_size_of_a_scripts_checkpoint_reaches_the_application():
    Path("train.py").write_text(SAVES)
    done = cli("run", *script("train.py"), "gpus=1", "warmup=2", "steps=5", "cluster=local", "diagnose=false")
    assert done.returncode == 0, done.stderr
    api.plan("outputs/default", samples="1M", runs=1, gpus=1)
    assert "A checkpoint takes at least 102 kB" in application("outputs/default")
    assert not Path("last.pt").exists()
