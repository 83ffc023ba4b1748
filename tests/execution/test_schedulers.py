"""A scheduler other than SLURM, which needs only the protocol and a line in the registry."""

import json
from pathlib import Path

import pytest

from scaling.execution import here
from scaling.execution.place import Place
from scaling.execution.schedulers import registry
from scaling.execution.schedulers.local import Local
from scaling.execution.schedulers.protocol import ComputeNode, ListedNode
from scaling.record.jobs import Job, JobState
from scaling.record.machine import Machine
from scaling.record.serial import load
from tests.support import custom


class MadeUpQueue:
    """Keeps the scripts that it is given, and starts none."""

    title = "MadeUp"
    submit_program = "enqueue"
    listing_program = "nodes"

    def __init__(self):
        self.scripts = []

    def is_installed(self):
        return True

    def list_nodes(self, site):
        return [ListedNode(name, gpus=2, cpus=8) for name in ("a", "b")]

    def remote_cluster(self, site):
        return None

    def script_header(self, site, size, name, files):
        return [f"#MADEUP {size.nodes}x{size.gpus_per_node}"]

    def check_script(self, script):
        pass

    def submit(self, script_path):
        self.scripts.append(script_path.read_text())
        return f"job{len(self.scripts)}"

    def job_states(self, jobs):
        return {job.name: JobState(alive=True, text="waiting") for job in jobs}

    def watch_command(self, jobs):
        return "peek"

    def cancel_command(self, jobs):
        return "dequeue " + " ".join(job.slurm_id for job in jobs)


@pytest.fixture
def queue(monkeypatch):
    scheduler = Local()
    scheduler.queue = MadeUpQueue()
    monkeypatch.setitem(registry.SCHEDULERS, "madeup", scheduler)
    monkeypatch.setattr(here, "find_place", lambda *_: Place([Machine([], 4, "Made-up CPU")]))
    monkeypatch.setenv("PATH", "")  # so that no real scheduler is asked
    return scheduler.queue


def test_a_study_goes_to_the_installed_scheduler_and_its_waiting_jobs_are_not_submitted_again(queue, call):
    keys = [*custom("sleeper"), "device=cuda", "gpus=[1,4]"]
    done = call("run", *keys, "cluster=auto")
    assert done.returncode == 0, done.stderr
    assert "This machine has enqueue, so the study goes to MadeUp." in done.stderr
    assert "To cancel: dequeue job1 job2" in done.stdout
    assert [script.splitlines()[1] for script in queue.scripts] == ["#MADEUP 1x1", "#MADEUP 2x2"]
    assert f"scaling.job {Path.cwd()}/outputs/default/jobs/001" in queue.scripts[0]

    done = call("run", *keys, "cluster.name=madeup", "resume=true")
    assert "Nothing is missing" in done.stderr
    assert len(queue.scripts) == 2


def test_a_job_is_looked_for_only_in_its_own_queue_and_one_that_names_none_went_to_slurm(queue, tmp_path, monkeypatch):
    def forgotten(jobs):
        return {job.name: JobState(alive=False, text="forgotten") for job in jobs}

    monkeypatch.setattr(registry.named_queue("slurm"), "job_states", forgotten)
    (tmp_path / "job.json").write_text(json.dumps({"format_version": 1, "name": "old", "launches": []}))
    old = load(tmp_path / "job.json", Job)
    states = registry.job_states([old, Job("new", [], scheduler="madeup"), Job("foreign", [], scheduler="unknown")])
    assert {name: state.text for name, state in states.items()} == {"old": "forgotten", "new": "waiting"}


@pytest.mark.parametrize("gpus", [{"SLURM_GPUS_ON_NODE": "2"}, {"SLURM_STEP_GPUS": "4,5"}, {"SLURM_JOB_GPUS": "0,1"}])
def test_slurm_says_a_nodes_name_number_and_gpus(gpus, monkeypatch):
    monkeypatch.setattr("os.environ", {"SLURMD_NODENAME": "node7", "SLURM_PROCID": "3", **gpus})
    assert registry.compute_node() == ComputeNode("node7", index=3, allotted_gpus=2)


@pytest.mark.parametrize(("keys", "stored"), [([], {"torch": "2.7.1"}), (["cluster.setup=[ml]"], None)])
def test_a_login_node_stores_the_software_of_the_ranks_python_only_if_it_is_the_jobs(
    queue, call, monkeypatch, keys, stored
):
    login_node = Machine([], 4, "Made-up CPU", software={"torch": "2.7.1"})
    monkeypatch.setattr(here, "find_place", lambda *_: Place([login_node]))
    done = call("run", *custom("sleeper"), "gpus=1", "cluster.name=madeup", "cluster.python=python3", *keys)
    assert done.returncode == 0, done.stderr
    (launch,) = load(Path("outputs/default/jobs/001/job.json"), Job).launches
    assert launch.origin.software == stored
