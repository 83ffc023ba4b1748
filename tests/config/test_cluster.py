"""Site files, batch scripts and SLURM's answers, without a cluster."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from scaling.config.cluster import SITE_KEYS, read_cluster
from scaling.config.request import read_requests
from scaling.errors import UsageError
from scaling.execution.batch_script import render
from scaling.execution.schedulers.protocol import JobSize, Step
from scaling.execution.schedulers.site import Site
from scaling.execution.schedulers.slurm import commands as slurm
from scaling.execution.schedulers.slurm.allocation import current_allocation
from scaling.execution.schedulers.slurm.commands import environment_outside_jobs, parse_nodes, unreserved_cores
from scaling.execution.schedulers.slurm.scheduler import SlurmQueue
from scaling.execution.submit import look_at_partition
from scaling.record.jobs import Job, JobFiles
from scaling.record.keys import Keys
from tests.support import cli, custom

TYPED = "time: 12:00:00\naccount: 0123\nsetup:\n  - echo ${SLURM_JOB_ID} ${X:-y} ${#Z}\n"
AS_TYPED = Site(time="12:00:00", account="0123", setup=("echo ${SLURM_JOB_ID} ${X:-y} ${#Z}",))


def site_of(text, *overrides):
    Path("site.yaml").write_text(text)
    return read_requests(["cluster=slurm", "cluster.site=site.yaml", *overrides])[0].cluster.site


def test_a_site_file_is_read_as_typed_and_the_command_line_wins(monkeypatch):
    assert site_of(TYPED) == AS_TYPED
    site = site_of(TYPED + "exclusive: yes\n", "cluster.time=1:30:00", "cluster.setup=['echo ${HOME}']")
    assert site == Site(time="1:30:00", account="0123", setup=("echo ${HOME}",), exclusive=True)
    Path("site.yaml").write_text(TYPED)
    monkeypatch.setenv("SCALING_SITE", "site.yaml")
    assert read_requests([])[0].cluster.site == AS_TYPED


@pytest.mark.parametrize(
    ("group", "text"),
    [
        ("cluster", "defaults: [slurm]\n" + TYPED),
        ("experiment", "# @package _global_\ncluster:\n" + "".join(f"  {line}\n" for line in TYPED.splitlines())),
    ],
)
def test_so_is_a_file_that_hydra_reads(group, text):
    Path("mine", group).mkdir(parents=True)
    Path("mine", group, "site.yaml").write_text(text)
    assert read_requests(["--config-dir", "mine", f"{group}=site"])[0].cluster.site == AS_TYPED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("partiton: gpu", "Did you mean partition?"),
        ("time: 2 hours", "SLURM's forms"),
        ("time: 0", "above zero"),
        ("memory: lots", "such as 256G"),
        ("gpus_per_node: eight", "whole number"),
        ('account: "a\\n#SBATCH --nodes=9"', "a line of text"),
        ("setup:\n  - echo a: b", "Quote one"),
        ("extra_flags: [--nodes=4]", "sets that itself"),
        ("extra_flags: [--time=5]", "cluster.time sets that"),
        ("extra_flags: [mail]", "one long option"),
        ("time: 1\ntime: 2", "comes twice"),
        ("- a", "KEY: VALUE"),
        ("a: [", "not valid YAML"),
    ],
)
def test_a_wrong_site_file_is_named_with_the_cause(text, message):
    with pytest.raises(UsageError, match=f"site.yaml.*{message}"):
        site_of(text)


@given(st.text(st.characters(codec="ascii", min_codepoint=32, max_codepoint=126), min_size=1).filter(str.strip))
def test_any_line_of_text_stays_one_argument(text):
    assume(text not in ("null", "~"))  # these mean unset
    Path("site.yaml").write_text(f"constraint: {json.dumps(text)}")
    cluster = read_cluster(Keys({**dict.fromkeys(SITE_KEYS), "name": "slurm", "site": "site.yaml", "wait": False}))
    files = JobFiles(Path(text))
    header = SlurmQueue().script_header(cluster.site, JobSize(1, 1, 1), "name", files)
    script = render(header, cluster.site, files, Path(text))
    arguments = [shlex.split(line.removeprefix("#SBATCH "), comments=True) for line in script.splitlines()[1:]]
    assert [f"--constraint={text}"] in arguments
    assert ["cd", str(Path(text)), "||", "exit"] in arguments and arguments[-1][-1] == str(Path(text))


@pytest.mark.parametrize(
    ("time", "expected"),
    [("30", 0.5), ("90:36", 1.51), ("12:00:00", 12), ("1-12", 36), ("1-0:30", 24.5), ("2-1:30:36", 49.51)],
)
def test_time_limits_are_read_as_slurm_reads_them(time, expected):
    assert Site(time=time).time_limit_h == pytest.approx(expected)


def test_sinfo_is_read_for_one_partition_and_gpu_type():
    listing = "a|gpu*|64|gpu:a100:4(S:0,1),shard:16\nb|gpu*|32|gpu:2\nb|debug|32|gpu:2\n"
    listing += "c|mix|96|gpu:v100:2,gpu:1g.5gb:7\nd|cpu|8|(null)"

    def gpus(*arguments):
        return {node.name: node.gpus for node in parse_nodes(listing, *arguments)}

    assert gpus(None, None) == {"a": 4, "b": 2}
    assert gpus("mix,cpu", None) == {"c": 9, "d": 0}
    assert gpus("mix", "v100") == {"c": 2}


@pytest.mark.parametrize(
    ("fields", "cores"),
    [
        ("CPUEfctv=112 CPUTot=128 CoreSpecCount=8 CPUSpecList=0-1,16-17 ThreadsPerCore=2", {"a": 56}),
        ("CPUTot=128 CoreSpecCount=8 ThreadsPerCore=2", {"a": 56}),  # before SLURM 22.05
        ("CPUTot=64 CPUSpecList=0-2,8 ThreadsPerCore=1", {"a": 60}),
        ("CPUEfctv=128 CPUTot=128 ThreadsPerCore=2", {}),
        ("CPUEfctv=N/A CPUTot=128 ThreadsPerCore=2", {}),
    ],
)
def test_reserved_cores_are_read_from_scontrol(fields, cores):
    assert unreserved_cores(f"CLUSTER: other\nNodeName=a Arch=x86_64 {fields} OS=Linux 5.14 #1 SMP\n") == cores


def test_a_job_asks_for_none_of_a_nodes_reserved_cores(monkeypatch):
    answers = {  # of SLURM 22.05, for a node like LUMI's
        "sinfo": "node1|gpu*|128|gpu:fake:8\n",
        "scontrol": "NodeName=node1 CoresPerSocket=64  CPUAlloc=0 CPUEfctv=112 CPUTot=128 Gres=gpu:fake:8 Sockets=1 "
        "CoreSpecCount=8 CPUSpecList=112-127  State=IDLE ThreadsPerCore=2 CfgTRES=cpu=112,mem=62.50G,billing=112\n",
    }
    monkeypatch.setattr("scaling.execution.schedulers.slurm.commands._call", lambda command: answers[command[0]])
    assert look_at_partition(SlurmQueue(), Site(), dry_run=False).cpus_per_gpu == 7


def test_an_allocation_is_read_from_its_variables_and_not_handed_on(monkeypatch):
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "3", "SLURM_JOB_CPUS_PER_NODE": "32(x2),16", "SLURM_CONF": "x"}
    for name, value in (job | {"PATH": ""}).items():  # as in a container, without SLURM's commands
        monkeypatch.setenv(name, value)
    allocation = current_allocation()
    assert (allocation.nodes, allocation.cpus_per_node) == (3, 16)
    assert [name for name in environment_outside_jobs() if name.startswith("SLURM")] == ["SLURM_CONF"]
    with pytest.raises(UsageError, match="no srun here"):  # one node's ranks would wait for ever for the others
        allocation.starter(Step(3))
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    with pytest.raises(UsageError, match="Leave srun out"):
        current_allocation()


def test_a_dry_run_needs_no_cluster():
    done = cli(
        "run", "gpus=[1,4,12]", "cluster=slurm", "dry_run=true", *custom("sleeper"), env=os.environ | {"PATH": ""}
    )
    assert done.returncode == 0
    assert "2 launches of gpus=1,4" in done.stderr and "2 launches of gpus=1,12" in done.stderr
    assert "At most 20.0 GPU-hours" in done.stderr
    assert "--gpus-per-node=4" in done.stdout and "--nodes=2" in done.stdout


def test_a_model_that_needs_the_sites_set_up_lines_can_still_be_submitted():
    Path("needy.py").write_text("import comes_with_a_module\n")
    overrides = ["gpus=1", "cluster=slurm", "dry_run=true", "model=custom", "model.factory=needy.py:build"]
    options = {"env": os.environ | {"PATH": ""}}
    assert cli("run", *overrides, **options).returncode == 2
    done = cli("run", *overrides, "cluster.setup='module load it'", **options)
    assert done.returncode == 0 and "The job will try again" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_users_own_files_are_read_however_they_were_saved(encoding):
    Path("my conf/experiment").mkdir(parents=True)
    Path("site.yaml").write_bytes(f"# Zürich\n{TYPED}".replace("\n", "\r\n").encode(encoding))
    mine = "# Zürich\ndefaults:\n  - override /model: lenet\nstudy: 2026_01\ncluster:\n  site: site.yaml\n"
    Path("my conf/experiment/mine.yaml").write_bytes(mine.encode(encoding))
    for argv in (["experiment=my conf/experiment/mine.yaml"], ["experiment=mine", "--config-dir", "my conf"]):
        (request,) = read_requests(argv)
        assert (request.spec.model.name, request.study_dir.name, request.cluster.site) == ("lenet", "2026_01", AS_TYPED)


def test_a_users_option_wins_over_ours_of_the_same_name():
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/mlp.yaml").write_text("name: mine\nfactory: my.models:build\nuses_data: false\n")
    Path("conf/config.yaml").write_text("another: program\n")
    assert read_requests(["--config-dir", "conf", "model=mlp"])[0].spec.model.factory == "my.models:build"


def test_a_whole_config_of_the_users_own_builds_on_ours():
    Path("mine.yaml").write_text("defaults:\n  - config\n  - _self_\nrepeats: 7\n", "utf-16")
    (request,) = read_requests(["--config-path", ".", "--config-name", "mine", "model=lenet"])
    assert (request.spec.model.name, request.repeats) == ("lenet", 7)
    Path("mine.yaml").write_text("repeats: [7\n")
    with pytest.raises(UsageError, match=r'"mine.yaml"'):
        read_requests(["experiment=mine.yaml"])


def test_an_underscore_in_a_name_is_not_taken_for_part_of_a_number():
    assert site_of("", "cluster.account=2022_011").account == "2022_011"


def test_a_path_needs_no_second_quotes():
    (request,) = read_requests(["data=librispeech", "data.root=~/mes données"])
    assert request.data.root == Path.home() / "mes données"


def test_a_job_on_another_cluster_is_looked_for_there(monkeypatch):
    site = site_of("extra_flags: --clusters=gpu2\n")
    monkeypatch.setattr(slurm, "_call", lambda command: "7|j|PENDING|None" * ("--clusters=gpu2" in command))
    assert slurm.job_states([Job("j", [], "7", SlurmQueue().remote_cluster(site))])["j"].alive


@pytest.mark.parametrize(("shown", "expected"), [("Exclusive=NO", False), ("Exclusive=NODE", True), ("", True)])
def test_a_newer_slurm_tells_exclusive_jobs_by_another_field(monkeypatch, shown, expected):
    monkeypatch.setattr(slurm, "_call", lambda command: f"OverSubscribe=NO {shown}" if "scontrol" in command else "NO")
    assert slurm.is_exclusive("7") is expected


def test_a_shell_from_srun_is_one_copy_of_the_command(monkeypatch):
    for name, value in {"JOB_ID": "7", "STEP_NUM_TASKS": "8", "PTY_PORT": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    monkeypatch.setenv("SLURMD_NODENAME", "node1")
    assert current_allocation().job_id == "7"


def test_a_job_on_another_cluster_is_found_by_its_steps_and_by_scontrol(monkeypatch):
    asked, working = [], "other:[192.0.2.1]:6817:11008"
    monkeypatch.setenv("SLURM_WORKING_CLUSTER", working)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(slurm, "_call", lambda command: asked.append(command) or "")
    assert current_allocation().starter(Step(1)).environment["SLURM_WORKING_CLUSTER"] == working
    assert asked[0][:2] == ["scontrol", "--clusters=other"]
