"""`tune` from its command line, with made-up launches and with real ones."""

import dataclasses
import errno
import json
import signal
import time
from pathlib import Path

import pytest

from scaling.config.request import read_requests
from scaling.execution.launch import launch
from scaling.execution.place import Place
from scaling.record.batches import FirstBatches
from scaling.record.machine import Build, Machine
from scaling.record.result import Result, StepMarks
from scaling.record.serial import load
from tests.support import add_launch, cli, custom, script

KEYS = ["gpus=1", "batch_size=2", "warmup=4", "steps=16", "threads=1"]
FED = [*custom("fed"), *KEYS, "loader_workers=1", "cluster=local"]
ONLY_WORKERS = ["--try", "tune.compile=false", "--try", "threads=1"]  # Each takes the place of the search's own.
KILLED = Result("failed", "rank 0 was killed (SIGKILL).", 0.0, killed=True)
CRASHED = Result("failed", "rank 0: ValueError.", 0.0)
SPOILT = Result("spoilt", "it shared its GPU.", 0.0)
SCRIPT = """import sys, time, torch
torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    model(torch.randn(8, 4)).square().mean().backward()
    time.sleep(float(sys.argv[2]))
    optimizer.step()
"""


class MadeUpLaunches:
    """Stands in for `launch`. Each takes 10 s of the budget, and a step computes for 0.1 s."""

    def __init__(self):
        self.load_s = 0.4  # that one worker takes for a batch
        self.facts = lambda spec: {"first_batches": [FirstBatches("indexed", 1, [[1], [2]])]}
        self.mishap = lambda spec: None  # or else the result of the launch
        self.specs = []

    @property
    def proofs(self):
        return [spec for spec in self.specs if spec.origin.trial.proves]

    def __call__(self, files, spec, *_):
        self.specs.append(spec)
        result = self.mishap(spec) or self._result(spec)
        return dataclasses.replace(result, finished_unix_s=time.time() + 10)

    def _result(self, spec):
        steps = spec.timing.steps
        wait_s = max(0.0, self.load_s / max(1, spec.training.loader_workers) - 0.1)
        marks = StepMarks([wait_s] * steps, [0.1] * steps, [0.0] * steps, {"forward": 0.1 * steps}, [])
        rate = spec.training.micro_batch / (0.1 + wait_s) * (1 + len(self.specs) % 3 / 1000)
        files = add_launch("made-up", 1, rate, facts=self.facts(spec), window={"marks": marks}, own_s=0.1, spec=spec)
        return load(files.result, Result)


@pytest.fixture
def launches(monkeypatch):
    made_up = MadeUpLaunches()
    monkeypatch.setattr("scaling.execution.launcher.launch", made_up)
    monkeypatch.setattr("scaling.execution.here.find_place", lambda *_: Place([Machine([], 64, "Made-up CPU")]))
    return made_up


@pytest.fixture
def tune(call):
    def tune(*words):
        done = call("tune", *words, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return tune


@pytest.mark.slow
def test_a_slow_loader_is_mended_and_an_interrupt_loses_no_trial(call, tune, monkeypatch):
    """The original and the first trial of more workers are real launches. Later ones get the result of those."""
    from mlflow import MlflowClient

    results = {}
    signals = [signal.SIGINT]

    def launch_once(files, spec, *others):
        setting = tuple(spec.origin.trial.changes)
        if results and signals:
            signal.raise_signal(signals.pop())
            return launch(files, spec, *others)
        if setting not in results:
            results[setting] = launch(files, spec, *others)
        return dataclasses.replace(results[setting], finished_unix_s=time.time() + 10)

    monkeypatch.setattr("scaling.execution.launcher.launch", launch_once)
    keys = [*FED, "+model.sleep_s=0.04", "+model.load_s=0.16", "mlflow.enabled=true", *ONLY_WORKERS]
    assert call("tune", *keys).returncode == 128 + signal.SIGINT
    kept = min(Path().glob("outputs/default/trials/*"))

    tuned = tune(*keys)
    assert tuned["trials"][0]["run"] == kept.name
    (change,) = tuned["changes"]
    assert change["override"].startswith("loader_workers=") and (change["kind"], change["same_loss"]) == ("same", True)
    assert tuned["gain"] > 1.8 and tuned["gain_ci"][0] > 1
    assert tuned["shares_before"]["input"] > tuned["shares_after"]["input"] + 0.3
    proofs = [bool(trial["overrides"]) for trial in tuned["trials"] if trial["phase"] == "proof"]
    assert proofs[:4] == [False, True, True, False]
    assert not list(Path().glob("outputs/default/runs/*"))
    assert any("checkpoint" in note for note in tuned["notes"])  # as a study of these launches would warn
    store = MlflowClient(f"sqlite:///{Path.cwd()}/outputs/mlflow.db")
    runs = store.search_runs([store.get_experiment_by_name("default").experiment_id])
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.data.tags)
    assert parent.data.metrics["gain"] == tuned["gain"]
    assert [run.data.tags.get("mlflow.parentRunId") for run in runs].count(parent.info.run_id) >= len(tuned["trials"])
    (request,) = read_requests([f"experiment={tuned['config_file']}"])
    assert request.spec.training.loader_workers > 1 and request.spec.model.args["load_s"] == 0.16


def test_a_larger_batch_is_judged_by_time_to_the_target(launches, tune):
    """A step takes as long at any batch, so twice the batch is twice the rate. It takes a third more samples."""
    Path("runs.csv").write_text("global_batch_size,samples_to_target\n1,1250\n2,1500\n4,2000\n8,nan\n")
    launches.load_s = 0.0
    tuned = tune(*FED, *ONLY_WORKERS, "--allow=batch", "--convergence=runs.csv")
    assert tuned["overrides"] == ["batch_size=4"]
    assert tuned["gain"] == pytest.approx(1.5, rel=0.02)
    assert tuned["gain_ci"][1] > 1.05 * tuned["gain"]  # three runs leave the work in doubt
    assert ["batch_size=8"] not in [trial["overrides"] for trial in tuned["trials"]]


@pytest.mark.parametrize(
    ("source", "checksums", "flags", "kind"),
    [
        ("indexed", [1, 2, 3, 4], [], "same"),
        ("indexed", [5, 6, 7, 8], [], "order"),
        ("stream", [1, 1, 1, 1], ["--allow=numerics"], None),
        ("stream", [1, 1, 1, 1], ["--try", "loader_workers=4"], None),
        ("stream", [1, 6, 7, 8], [], None),
        ("stream", [1, 6, 7, 8], ["--try", "loader_workers=4"], "yours"),
    ],
)
def test_more_workers_are_judged_by_their_batches_and_not_by_the_loss(launches, tune, source, checksums, flags, kind):
    def facts(spec):
        workers = spec.training.loader_workers
        batches = [[checksum] for checksum in ([1, 2, 3, 4] if workers == 1 else checksums)]
        return {"first_batches": [FirstBatches(source, workers, batches)], "first_losses": [1.0, 0.9]}

    launches.facts = facts
    tuned = tune(*FED, *ONLY_WORKERS, *flags)
    assert [change["kind"] for change in tuned["changes"]] == ([kind] if kind else [])
    assert any("get_worker_info" in note for note in tuned["notes"]) == (kind is None)


@pytest.mark.parametrize(("flags", "kinds"), [([], []), (["--allow=numerics"], ["numerics"])])
def test_a_change_of_the_loss_is_never_called_the_same_mathematics(launches, tune, flags, kinds):
    usual = launches.facts
    launches.facts = lambda spec: usual(spec) | {"first_losses": [1.0, 1 / spec.training.loader_workers]}
    tuned = tune(*FED, *ONLY_WORKERS, *flags, "--try", "precision=auto")
    assert [change["kind"] for change in tuned["changes"]] == kinds


@pytest.mark.parametrize("mishap", [KILLED, SPOILT])
def test_a_disturbed_launch_never_counts_and_is_done_again(launches, tune, mishap):
    # The original's first, the first trial, and the winner's first in the proof.
    launches.mishap = lambda spec: mishap if len(launches.specs) in (1, 3) or len(launches.proofs) == 2 else None
    tuned = tune(*FED, *ONLY_WORKERS)
    assert tuned["gain"] == pytest.approx(4, rel=0.01) and "on 3 fresh pairs" in tuned["message"]
    assert [trial["samples_per_s"] for trial in tuned["trials"] if trial["status"] != "ok"] == [None] * 3


@pytest.mark.parametrize(("mishap", "cause"), [(SPOILT, "too few launches"), (CRASHED, "ValueError")])
def test_resume_finishes_a_proof_whose_launches_failed(launches, tune, mishap, cause):
    launches.mishap = lambda spec: mishap if spec.origin.trial.proves and spec.origin.trial.changes else None
    tuned = tune(*FED, *ONLY_WORKERS)
    assert (tuned["overrides"], tuned["gain"]) == ([], None) and cause in tuned["message"]

    launches.mishap = lambda spec: None
    earlier = len(launches.specs)
    tuned = tune(*FED, "resume=true", *ONLY_WORKERS)
    assert tuned["gain"] == pytest.approx(4, rel=0.01)
    assert all(spec.origin.trial.proves for spec in launches.specs[earlier:])
    assert tuned["launches"] == len(launches.specs)


@pytest.mark.parametrize(("flags", "cause"), [(["--budget=11s"], "the budget"), (ONLY_WORKERS, "--try")])
def test_a_search_that_tried_nothing_says_so_and_claims_nothing(launches, tune, flags, cause):
    launches.load_s = 0.0
    tuned = tune(*FED, *flags)
    assert [trial["status"] for trial in tuned["trials"]] == ["ok"]
    assert (tuned["overrides"], tuned["gain"], tuned["config_file"]) == ([], 1, None)
    assert tuned["message"].startswith("No change was tried") and cause in tuned["message"]


def test_a_finding_is_printed_as_a_sentence(launches, call):
    def with_a_pause(spec):
        (rank,) = launches._result(spec).ranks
        window = dataclasses.replace(rank.window, step_s=[0.4] * 15 + [9.0], window_s=15.0)
        return Result("ok", None, 0.0, [dataclasses.replace(rank, window=window)])

    launches.mishap = with_a_pause
    done = call("tune", *FED, "--budget=11s")
    assert "Finding: On 1 CPU rank" in done.stdout and "{" not in done.stdout


def test_a_full_disk_ends_the_search_and_says_how_to_go_on(launches, call):
    def fill_the_disk(spec):
        if spec.origin.trial.changes:
            raise OSError(errno.ENOSPC, "No space left on device")

    launches.mishap = fill_the_disk
    done = call("tune", *FED, *ONLY_WORKERS)
    assert done.returncode == 1
    assert "Make room. The trials are kept" in done.stderr


def test_a_submitted_search_is_warned_of_a_torch_that_will_find_no_gpu(call, monkeypatch):
    login_node = Machine([], 4, "Made-up CPU", build=Build("2.10.0", cuda=None))
    monkeypatch.setattr("scaling.execution.here.find_place", lambda *_: Place([login_node]))
    monkeypatch.setenv("PATH", "")  # so that no real scheduler is asked
    done = call("tune", *custom("fed"), *KEYS, "device=cuda", "cluster=slurm", "dry_run=true")
    assert done.returncode == 0, done.stderr
    assert "so the jobs will find no GPU" in done.stderr


def test_a_list_is_tried_as_one_value(launches, tune):
    tuned = tune(*FED, *ONLY_WORKERS, "--try", "+model.widths=[4,8]")
    assert tuned["trials"][1]["overrides"] == ["++model.widths=[4,8]"]
    assert launches.specs[1].model.args["widths"] == [4, 8]


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["--allow=speed"], "speed"), (["--budget=soon"], "--budget"), (["--try", "colour=1,2"], "colour")],
)
def test_a_wrong_flag_is_refused(call, words, cause):
    done = call("tune", *custom("fed"), *words)
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.slow
def test_a_scripts_own_argument_is_tried_in_one_job(slurm):
    Path("train.py").write_text(SCRIPT)
    keys = [*script("train.py --pause 0.2"), "gpus=1", "warmup=2", "steps=6", "cluster=slurm", "cluster.wait=true"]
    done = cli(
        "tune", *keys, "--try", "pause=s3://me:planted@soon,0.05", "--try", "threads=auto", "--budget=10min", "--json"
    )
    assert done.returncode == 0, done.stderr
    tuned = json.loads(done.stdout)
    assert tuned["overrides"] == ["model.command='train.py --pause 0.05'"]
    assert [trial["status"] for trial in tuned["trials"][:3]] == ["ok", "failed", "ok"]
    assert len(list(Path().glob("outputs/default/jobs/*"))) == 1
    assert not [path for path in Path("outputs").rglob("*") if path.is_file() and b"planted" in path.read_bytes()]
