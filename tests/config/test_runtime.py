"""The keys that put the ranks in a site's own environment, and the commands that they lead to."""

import subprocess
from pathlib import Path

import pytest

from scaling.config.request import read_requests
from scaling.errors import UsageError
from scaling.execution.node_command import keeping_task_variables
from scaling.execution.place import Place
from scaling.execution.schedulers.protocol import Step
from scaling.execution.schedulers.slurm.allocation import SlurmAllocation
from scaling.execution.task import Task, find_task
from scaling.paths import shipped
from scaling.record.code import code_hash, source_files
from scaling.record.machine import Gpu, Machine
from scaling.record.runtime import Runtime
from scaling.record.script import NodePlaceholders, launcher_line, split_command
from scaling.record.work import setting_of
from tests.support import SPEC, script


def spec_of(*overrides):
    return read_requests(overrides)[0].spec


def test_a_wrapper_is_a_line_or_a_list_and_the_command_line_wins():
    Path("site.yaml").write_text("wrapper: box exec '/my images/a.sif'\npython: python3\nlauncher: srun\n")
    from_file = spec_of("cluster.site=site.yaml", "cluster.srun_flags=--environment=a --mpi=pmix", "cluster.python=py")
    assert from_file.place.runtime == Runtime(
        ["box", "exec", "/my images/a.sif"], "py", ["--environment=a", "--mpi=pmix"], "srun"
    )
    assert spec_of("cluster=local", "cluster.wrapper=[box,exec]").place.runtime == Runtime(["box", "exec"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("launcher: mpirun", "torchrun"),
        ("wrapper: module load x && box exec", "no shell runs it"),
        ("wrapper: box exec 'a.sif", "never closed"),
        ("wrapper: box exec --env HF_TOKEN=hf_abcdefghijklmnopqrstuvwxyz a.sif", "holds a key"),
        ("srun_flags: -c 7", "one long option"),
        ("srun_flags: [--ntasks=8]", "cluster.launcher=srun"),
        ("srun_flags: [--gpus-per-task=1]", "LOCAL_RANK"),
    ],
)
def test_a_wrong_value_is_refused(text, message):
    Path("site.yaml").write_text(text)
    with pytest.raises(UsageError, match=message):
        spec_of("cluster.site=site.yaml")


def test_launches_in_different_environments_are_different_work():
    runtimes = [Runtime(), Runtime(["box", "a"]), Runtime(["box", "b"]), Runtime(python="p"), Runtime(launcher="srun")]
    assert len({setting_of(SPEC.but(runtime=runtime)) for runtime in runtimes}) == len(runtimes)


@pytest.mark.parametrize(("name", "launcher"), [("container", "torchrun"), ("task-per-rank", "srun")])
def test_an_example_site_file_loads(name, launcher):
    runtime = spec_of("cluster=slurm", f"cluster.site={shipped('launch')}/sites/{name}.yaml").place.runtime
    assert runtime.is_foreign and runtime.launcher == launcher


def test_a_tasks_variables_get_through_a_wrapper_that_cleans_the_environment():
    runtime = Runtime(["env", "-i"])
    command = keeping_task_variables([*runtime.wrapper, "/usr/bin/printf", "%s\\n", "a b"], runtime)
    variables = {"PATH": "/usr/bin:/bin", "SLURMD_NODENAME": "a $(b)", "CUDA_VISIBLE_DEVICES": "", "OTHER": "1"}
    printed = subprocess.check_output(command, env=variables, text=True)
    assert printed.splitlines() == ["a b", "--env=SLURMD_NODENAME=a $(b)", "--env=CUDA_VISIBLE_DEVICES="]


def test_a_rank_has_the_same_cores_at_every_count_and_the_probe_sees_them_all(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setenv("PATH", "")  # so that no real scheduler is asked
    runtime = Runtime(srun_flags=["--cpu-bind=cores", "--mpi=none"], launcher="srun")
    allocation = SlurmAllocation("7", 1, 56, needs_srun=False)
    place = Place([Machine([Gpu("Made-up", 8)] * 8, 56, "", name="a")], allocation)
    for gpus in (1, 8):
        flags = place.starter(SPEC.but(device="cuda", runtime=runtime).on(gpus, per_node=8)).prefix
        assert {f"--ntasks={gpus}", "--cpus-per-task=7"} < set(flags) and flags[-2:] == runtime.srun_flags
    flags = allocation.starter(Step(1, runtime=runtime)).prefix
    assert {"--ntasks=1", "--cpus-per-task=56", "--mpi=none"} < set(flags) and "--cpu-bind=cores" not in flags


def test_a_task_that_srun_put_elsewhere_is_refused(monkeypatch):
    spec = SPEC.but(runtime=Runtime(launcher="srun")).on(3, per_node=2)
    monkeypatch.setenv("SLURMD_NODENAME", "b")
    monkeypatch.setenv("SLURM_PROCID", "2")
    monkeypatch.setenv("SLURM_LOCALID", "0")
    assert find_task(spec, node=None) == Task(1, range(2, 3), range(2, 3))
    monkeypatch.setenv("SLURM_LOCALID", "1")
    with pytest.raises(UsageError, match=r"2 \+ 1 ranks, but task 2 is number 1"):
        find_task(spec, node=None)


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        ("torchrun --nproc-per-node 2 train.py --conf c.py", (False, "train.py", ["--conf", "c.py"])),
        ("python -u -m torch.distributed.run --standalone -m pkg.train c.py", (True, "pkg.train", ["c.py"])),
        ("accelerate launch --config_file a.yaml --use_fsdp train.py -m 3", (False, "train.py", ["-m", "3"])),
        ("deepspeed --num_gpus=2 --module pkg.train", (True, "pkg.train", [])),
    ],
)
def test_the_script_is_found_after_a_launchers_flags(command, parts):
    assert split_command(command) == parts


def test_a_launcher_is_told_its_own_nodes_place_and_ranks():
    Path("train.py").touch()
    line = "torchrun --nproc-per-node={gpus_per_node} --node-rank={node_rank} train.py {master_addr}:{master_port}"
    spec = spec_of(*script(line)).on(3, per_node=2)
    words = launcher_line(spec, Path(), NodePlaceholders(1, "first", 1234))
    assert words[2:] == ["--nproc-per-node=1", "--node-rank=1", str(Path("train.py").resolve()), "first:1234"]


@pytest.mark.parametrize(
    ("flags", "file"),
    [
        ("--config_file=fsdp.yaml", "fsdp.yaml"),
        ("--deepspeed_config_file zero.json", "zero.json"),
        ("", "hub/accelerate/default_config.yaml"),
    ],
)
def test_editing_a_launchers_settings_starts_another_curve(flags, file, monkeypatch):
    monkeypatch.setenv("HF_HOME", "hub")
    Path("hub/accelerate").mkdir(parents=True)
    Path("train.py").touch()
    model = spec_of(*script(f"accelerate launch {flags} train.py")).model
    hashes = set()
    for text in ("mixed_precision: no", "mixed_precision: bf16"):
        Path(file).write_text(text)
        hashes.add(code_hash(model, source_files(model)))
    assert len(hashes) == 2
