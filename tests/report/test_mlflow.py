"""Against real MLflow: a SQLite store, a server, and its UI in Chromium."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
from pathlib import Path
from types import SimpleNamespace

import mlflow
import psutil
import pytest
import sqlalchemy
from mlflow import MlflowClient
from playwright.sync_api import expect, sync_playwright

from scaling.record.spec import ModelSpec
from tests.support import add_curve, add_launch, cli, command, summary_of, wait_for


def runs_of(client, experiment="study", kind=None):
    condition = f"tags.`scaling.kind` = '{kind}'" if kind else ""
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id], condition)


def store(folder="."):
    return MlflowClient(f"sqlite:///{Path(folder).absolute()}/mlflow.db")


def history(client, run, name):
    return {metric.step: metric.value for metric in client.get_metric_history(run.info.run_id, name)}


@contextlib.contextmanager
def ui(folder):
    with subprocess.Popen(command("ui", folder, "--port", 0), stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            link = process.stdout.readline().strip().removeprefix("study: ")
            assert "ssh -N -L" in process.stdout.readline()
            children = psutil.Process(process.pid).children(recursive=True)
            yield SimpleNamespace(url=url, link=link)
        finally:
            process.terminate()
    assert process.returncode == 0
    assert 1 <= len(children) <= 3
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 20)


def test_launches_and_curves_become_runs_and_importing_again_adds_nothing(call):
    add_curve("study")
    add_launch("study", 8, status="oom")
    add_launch("study", 8, status="interrupted")
    add_launch("study", 8, status="running")
    assert "Warning" not in call("summarize", "study").stderr
    client = store()
    launches = runs_of(client, kind="launch")
    assert sorted(run.info.status for run in launches) == ["FAILED", *["FINISHED"] * 9, "KILLED"]
    (launch,) = [run for run in launches if run.info.run_name == "toy on 2 CPU ranks, synthetic data #2"]
    assert (launch.data.params["gpus"], launch.data.params["ddp.bucket_mb"]) == ("2", "25")
    assert launch.data.metrics["samples_per_s"] == pytest.approx(190)
    assert history(client, launch, "step_time_s") == pytest.approx(dict.fromkeys([1, 2, 3, 4], 20 / 190))
    assert "config.json" in [file.path for file in client.list_artifacts(launch.info.run_id)]
    (summary,) = runs_of(client, kind="summary")
    assert history(client, summary, "speedup") == pytest.approx({1: 1, 2: 1.9, 4: 3.2})
    assert history(client, summary, "efficiency") == pytest.approx({1: 1, 2: 0.95, 4: 0.8})

    before = {run.info.run_id for run in runs_of(client)}
    call("summarize", "study")
    assert {run.info.run_id for run in runs_of(client)} == before

    users_own = client.create_run(launch.info.experiment_id).info.run_id
    client.delete_tag(launch.info.run_id, "scaling.version")  # as if its import had been cut off
    add_launch("study", 8, 500)
    call("summarize", "study")
    (summary,) = runs_of(client, kind="summary")
    assert list(history(client, summary, "speedup")) == [1, 2, 4, 8]
    assert len(runs_of(client, kind="launch")) == 12
    assert client.get_run(users_own).info.lifecycle_stage == "active"


def test_long_launches_and_odd_names_fit_mlflows_limits(call):
    arguments = {f"k{number}": "v" * 900 for number in range(120)} | {"é(x)": 1, "../up": 2}
    add_launch("a b%20c#/study", 1, 100, steps=1200, model=ModelSpec("toy", "toy:build", arguments))
    assert "Warning" not in call("summarize", "a b%20c#/study").stderr
    client = store(Path("a b%20c#").rename("plain"))
    assert len(history(client, runs_of(client, kind="launch")[0], "loss")) == 1200


@pytest.mark.slow
def test_a_question_mark_in_the_path_never_puts_the_store_elsewhere(call):
    add_launch("what?/study", 1, 100)
    done = call("summarize", "what?/study")
    stores = [path for path in Path().rglob("*") if path.is_file() and path.read_bytes().startswith(b"SQLite")]
    if sqlalchemy.__version__.startswith("2.0."):  # which has no way to spell it
        assert stores == [] and "Rename the folder" in done.stderr
    else:
        assert stores == [Path("what?/mlflow.db")]


@pytest.mark.slow
def test_a_moved_store_gets_its_plots_back(call):
    add_launch("here/study", 1, 100)
    call("summarize", "here/study")
    Path("here").rename("there")
    call("summarize", "there/study")
    client = store("there")
    (summary,) = runs_of(client, kind="summary")
    assert {"speedup.png", "report.html"} <= {file.path for file in client.list_artifacts(summary.info.run_id)}
    assert not Path("here").exists()


@pytest.mark.slow
def test_two_writers_at_once_share_a_new_store():
    add_launch("study", 1, 100)
    writers = [subprocess.Popen(command("summarize", "study"), stderr=subprocess.PIPE, text=True) for _ in range(2)]
    for writer in writers:
        assert "Warning" not in writer.communicate(timeout=300)[1]
    assert len(runs_of(store())) == 2


def test_a_dead_server_costs_a_warning_and_no_data(call, monkeypatch):
    add_curve("study")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{unused.getsockname()[1]}")
        done = call("summarize", "study")
    assert done.returncode == 0
    assert "was not updated" in done.stderr and "secret" not in done.stderr
    assert len(summary_of("study")["curves"]) == 1


def test_the_ui_needs_a_store(call):
    done = call("ui", ".")
    assert done.returncode == 2 and "scaling.summarize" in done.stderr


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    subprocess.run(command("summarize", add_curve(folder / "study")), check=True, capture_output=True)
    with ui(folder) as served:
        yield served


@pytest.mark.slow
def test_a_tracking_server_takes_the_runs_and_the_plots(call, server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.url)
    add_launch("remote", 1, 100)
    for _ in range(2):
        assert "Warning" not in call("summarize", "remote").stderr
    client = MlflowClient(server.url)
    assert len(runs_of(client, "remote")) == 2
    (summary,) = runs_of(client, "remote", "summary")
    assert "speedup.png" in [file.path for file in client.list_artifacts(summary.info.run_id)]
    assert not Path("mlflow.db").exists()


@pytest.mark.plots
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_ui_shows_the_runs_the_speedup_chart_and_the_plot(server):
    (summary,) = runs_of(MlflowClient(server.url), kind="summary")
    experiment = f"{server.url}/#/experiments/{summary.info.experiment_id}"
    flags = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]  # it can reach nothing else
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags, chromium_sandbox=os.geteuid() != 0
        )
        page = browser.new_page(viewport={"width": 1500, "height": 2200})
        expect.set_options(timeout=45_000)
        page.goto(server.link)
        expect(page.get_by_text("toy on 4 CPU ranks, synthetic data #3")).to_be_visible()
        page.goto(f"{experiment}/runs/{summary.info.run_id}/model-metrics")
        expect(page.get_by_role("heading", name="speedup", exact=True)).to_be_visible()
        expect(page.locator(".scatterlayer .trace").first).to_be_attached()
        page.goto(f"{experiment}/runs/{summary.info.run_id}/artifacts")
        page.get_by_text("speedup.png").click()
        page.wait_for_function("[...document.images].some(image => image.naturalWidth > 800)")


@pytest.mark.slow
def test_a_deleted_experiment_of_the_studys_name_stays_deleted(call, monkeypatch):
    client = store()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    theirs = client.create_experiment("study", Path("theirs").absolute().as_uri())
    run_id = client.create_run(theirs).info.run_id
    client.delete_experiment(theirs)
    add_launch("study", 1, 100)
    for _ in range(2):
        assert call("summarize", "study").returncode == 0
    assert client.get_experiment(theirs).lifecycle_stage == client.get_run(run_id).info.lifecycle_stage == "deleted"
    assert len(runs_of(client, "study (2)", kind="launch")) == 1


def test_deleted_artifacts_come_back_on_the_same_runs(call):
    call("summarize", add_curve("study"))
    before = {run.info.run_id for run in runs_of(store())}
    shutil.rmtree("mlartifacts")
    assert "Warning" not in call("summarize", "study").stderr
    assert {run.info.run_id for run in runs_of(store())} == before
    assert all(store().list_artifacts(run_id) for run_id in before)


@pytest.mark.slow
def test_a_store_whose_making_was_interrupted_is_made_again():
    def tables():
        with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect("mlflow.db")) as connection:
            return connection.execute("SELECT count(*) FROM sqlite_master WHERE type = 'table'").fetchone()[0]

    with subprocess.Popen(command("summarize", add_curve("study")), stderr=subprocess.PIPE, text=True) as process:
        wait_for(lambda: Path("mlflow.db").exists() and tables())
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    assert "Warning" not in cli("summarize", "study").stderr
    assert len(runs_of(store())) == 10


@pytest.mark.slow
def test_an_export_of_our_own_runs_is_read_back(call):
    call("summarize", add_curve("study"))
    mlflow.set_tracking_uri(store().tracking_uri)
    mlflow.search_runs(experiment_names=["study"]).to_csv("export.csv")
    mlflow.set_tracking_uri(None)
    done = call("summarize", "export.csv", "--json")
    (curve,) = json.loads(done.stdout)["curves"]
    assert [(point["speedup"], point["launches"]) for point in curve["points"]] == [
        (pytest.approx(speedup), 3) for speedup in (1, 1.9, 3.2)
    ]
    assert not any("disagrees" in note for note in curve["notes"])
