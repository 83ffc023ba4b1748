"""Against real MLflow: its SQLite store. test_mlflow_ui.py has its server and its UI."""

import contextlib
import html
import json
import shutil
import signal
import socket
import sqlite3
import subprocess
from pathlib import Path

import mlflow
import pytest
import sqlalchemy
from mlflow import MlflowClient

from scaling.record.spec import ModelSpec
from scaling.ui.studies import Studies, studies_at
from tests.support import add_curve, add_launch, cli, command, summary_of, wait_for
from tests.watch.made_up import add_job

DESCRIPTION = "mlflow.note.content"


def runs_of(client, experiment="study", kind=None):
    condition = f"tags.`scaling.kind` = '{kind}'" if kind else ""
    return client.search_runs([client.get_experiment_by_name(experiment).experiment_id], condition)


def store(folder="."):
    return MlflowClient(f"sqlite:///{Path(folder).absolute()}/mlflow.db")


def history(client, run, name):
    return {metric.step: metric.value for metric in client.get_metric_history(run.info.run_id, name)}


def artifacts(run):
    return Path(run.info.artifact_uri.removeprefix("file://"))


def assert_summaries_show_the_study(study, curves):
    """Check that each summary's run has the study's own report and plot, and starts with its answer."""
    summaries = runs_of(store(study.parent), study.name, "summary")
    assert len(summaries) == curves
    for run in summaries:
        assert artifacts(run).is_relative_to(study.parent.absolute())
        for name in ("report.html", "summary.json", "throughput.png"):
            assert (artifacts(run) / name).read_bytes() == (study / name).read_bytes()
        assert html.unescape(run.data.tags[DESCRIPTION]).startswith(summary_of(study)["answer"]["verdict"])
    return summaries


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
    assert history(client, launch, "samples_per_s") == pytest.approx({2: 190})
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


def test_a_copied_store_keeps_its_runs_and_leaves_the_original_alone(call):
    add_launch("here/study", 1, 100)
    call("summarize", "here/study")
    theirs = store("here").create_experiment("theirs", Path("elsewhere").absolute().as_uri())
    before = {run.info.run_id for run in runs_of(store("here"))}
    original = {path: path.read_bytes() for path in Path("here").rglob("*") if path.is_file()}
    shutil.copytree("here", "there")
    assert "Warning" not in call("plan", "there/study", "--samples=1e6", "--runs=2").stderr
    assert Path("there/study/report.html").read_bytes() != original[Path("here/study/report.html")]
    assert_summaries_show_the_study(Path("there/study"), curves=1)
    assert {run.info.run_id for run in runs_of(store("there"))} == before
    assert sorted(item.name for item in store("there").search_experiments()) == ["Default", "study", "theirs"]
    assert store("there").get_experiment(theirs).artifact_location.endswith("/elsewhere")
    assert {path: path.read_bytes() for path in Path("here").rglob("*") if path.is_file()} == original


def test_the_ui_prefers_a_copy_in_the_working_folder_to_the_study_last_run(monkeypatch):
    add_launch("old/study", 1, 100)
    monkeypatch.setattr("scaling.ui.studies.last_study", lambda: Path("old/study"))
    assert studies_at(None).output_dir == Path("old").absolute()
    shutil.copytree("old", "outputs")
    Path("outputs/mlflow.db").touch()
    add_launch("outputs/newer", 1, 100)
    assert studies_at(None) == Studies(Path("outputs").absolute(), ["study", "newer"])


def test_the_report_is_the_studys_own_whatever_else_was_written(call):
    study = add_curve("study")
    Path("runs.csv").write_text("global_batch_size,samples_to_target\n10,1e6\n20,1.1e6\n40,1.3e6\n80,1.7e6\n")
    Path("study/private.png").write_text("the user's own")
    call("plan", study, "--convergence=runs.csv", "--samples=1e6")
    assert not Path("mlflow.db").exists()
    call("summarize", study, "--out=elsewhere")
    (run,) = assert_summaries_show_the_study(study, curves=1)
    assert (artifacts(run) / "target.png").exists() and not (artifacts(run) / "private.png").exists()
    call("plan", study, "--samples=1e6", "--runs=2")
    assert_summaries_show_the_study(study, curves=1)
    assert not (artifacts(run) / "target.png").exists()


def test_watched_jobs_that_share_a_baseline_keep_one_run_each_and_the_users_notes(call):
    study = Path("study")
    first = add_job(ranks=1, batch=32, strategy=None, steps=40)
    call("summarize", study)
    client = store()
    (summary,) = runs_of(client, kind="summary")
    client.set_tag(summary.info.run_id, DESCRIPTION, summary.data.tags[DESCRIPTION] + "\n\nMy note.")
    client.set_tag(summary.info.run_id, "owner", "me")
    add_job(ranks=2, batch=32, steps=40)
    add_job(ranks=2, batch=16, steps=40)
    call("summarize", study)
    summaries = assert_summaries_show_the_study(study, curves=2)
    (noted,) = [run for run in summaries if "owner" in run.data.tags]
    assert noted.data.tags[DESCRIPTION].endswith("\n\nMy note.")
    assert summary.data.tags[DESCRIPTION].splitlines()[0] not in noted.data.tags[DESCRIPTION]
    launches = runs_of(client, kind="launch")
    assert [list(history(client, run, "samples_per_s")) for run in launches] == [[2], [2], [1]]
    assert "weak" in launches[-1].info.run_name and "strong" in launches[-1].info.run_name

    shutil.rmtree(first)  # The study's id came from this job.
    call("summarize", study)
    summaries = assert_summaries_show_the_study(study, curves=2)
    assert sum(run.data.tags[DESCRIPTION].count("My note.") for run in summaries) == 1


def test_runs_of_an_earlier_release_are_replaced_once_and_keep_what_the_user_added(call):
    add_launch("study", 2, 190)
    call("summarize", "study")
    client = store()
    earlier = {
        "launch": ("my best", {"scaling.version": "ok", DESCRIPTION: "Was *fast*."}),
        "summary": ("Summary: toy", {"scaling.version": "0123", DESCRIPTION: "    Each step.\n    CPU ranks\nMine."}),
    }
    for run in runs_of(client):
        name, tags = earlier[run.data.tags["scaling.kind"]]
        identity = {key: run.data.tags[key] for key in ("scaling.kind", "scaling.key")}
        client.delete_run(run.info.run_id)
        stored = client.create_run(run.info.experiment_id, tags={**identity, **tags, "owner": "me"}, run_name=name)
        client.log_metric(stored.info.run_id, "samples_per_s", 190, step=0)
        client.log_metric(stored.info.run_id, "my_score", 0.5, step=7)
        client.log_param(stored.info.run_id, "my_param", "a")
        client.log_text(stored.info.run_id, "mine", "notes/mine.txt")
    call("summarize", "study")
    (summary,) = assert_summaries_show_the_study(Path("study"), curves=1)
    (launch,) = runs_of(client, kind="launch")
    assert list(history(client, launch, "samples_per_s")) == [2]
    assert history(client, launch, "my_score") == {7: 0.5} and launch.data.params["my_param"] == "a"
    assert (artifacts(launch) / "notes/mine.txt").read_text() == "mine"
    assert (launch.info.run_name, launch.data.tags[DESCRIPTION]) == ("my best", "Was *fast*.")
    assert summary.data.tags[DESCRIPTION].endswith("\n\nMine.") and "Each step." not in summary.data.tags[DESCRIPTION]
    assert summary.info.run_name != "Summary: toy"
    assert launch.data.tags["owner"] == summary.data.tags["owner"] == "me"
    call("summarize", "study")
    assert [run.to_dictionary() for run in runs_of(client)] in (
        [summary.to_dictionary(), launch.to_dictionary()],
        [launch.to_dictionary(), summary.to_dictionary()],
    )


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
        opened = call("ui", "study")
    assert opened.returncode == 2 and "did not answer" in opened.stderr and "secret" not in opened.stderr
    assert done.returncode == 0
    assert "was not updated" in done.stderr and "secret" not in done.stderr
    assert len(summary_of("study")["curves"]) == 1


def test_the_ui_needs_a_store(call):
    done = call("ui", ".")
    assert done.returncode == 2 and "scaling.summarize" in done.stderr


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
