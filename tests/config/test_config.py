"""From overrides to specs. The hardware is made up, since the real one has no GPU."""

import dataclasses
from dataclasses import replace
from pathlib import Path

import hydra
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scaling.config.compose import compose
from scaling.config.request import read_request, read_requests
from scaling.errors import UsageError
from scaling.execution.place import Place
from scaling.execution.schedulers.slurm.allocation import SlurmAllocation
from scaling.paths import shipped
from scaling.record.keys import declared
from scaling.record.machine import Machine
from scaling.record.rules import split_batch
from scaling.record.store import create_run
from tests.config.support import LAPTOP, OLD_SERVER, SERVER, plan


def allocation(*machines, cpus=32):
    return Place(list(machines), SlurmAllocation("7", len(machines), cpus, needs_srun=True), exclusive=True)


@pytest.mark.parametrize(
    "choice",
    [
        f"{path.parent.name}={path.stem}"
        for path in sorted(shipped("conf").glob("*/*.yaml"))
        if path.parent.name != "hydra"
    ],
)
def test_every_config_composes_and_is_valid(choice, monkeypatch):
    monkeypatch.setenv("LIBRISPEECH_ROOT", "/corpus")
    needs = {"model=custom": "model.factory=a.b:build", "model=script": "model.command='-m a.b'"}
    needs["data=manifest"] = "data.manifest=train.json"
    (config,) = compose("config", [choice, needs.get(choice, "seed=0")])
    assert read_request(config).spec.training.batch_size > 0
    assert list(Path().iterdir()) == []  # Hydra leaves nothing behind


def test_the_paddle_experiment_is_the_original_study(monkeypatch):
    monkeypatch.setenv("LIBRISPEECH_ROOT", "/corpus")
    request = read_request(compose("config", ["experiment=paddle"])[0])
    assert (request.spec.model.name, request.spec.training.batch_size, request.gpus) == (
        "ds2_paddle",
        64,
        [1, 2, 4, 8, 16],
    )
    assert (request.data.root, request.data.min_duration_s, request.data.max_duration_s) == (Path("/corpus"), 6, 7)


def test_the_paddle_experiment_carries_the_published_table(shared):
    published = compose("config", ["experiment=paddle"])[0]["published"]
    rows = (shared / "tables" / "paddle_ds2_k40m.csv").read_text().split()[1:]
    assert rows == [f"{gpus},{seconds}" for gpus, seconds in zip(published["gpus"], published["seconds"], strict=True)]


@pytest.mark.parametrize("overrides", [["gpus=[1,2,4]"], ["-m", "gpus=1,2,4"], ["gpus=1,2,4", "-m", "seed=0"], []])
def test_repeats_are_interleaved(overrides):
    specs = plan(SERVER, *overrides, "repeats=2")
    assert [(spec.gpus, spec.origin.repeat) for spec in specs] == [(1, 1), (2, 1), (4, 1), (1, 2), (2, 2), (4, 2)]
    assert len({(spec.training.threads, spec.training.loader_workers) for spec in specs}) == 1


@pytest.mark.parametrize(
    ("machine", "settled"),
    [(LAPTOP, ("cpu", "fp32", 4)), (SERVER, ("cuda", "fp16", 4)), (OLD_SERVER, ("cuda", "fp16", 2))],
)
def test_auto_follows_the_hardware(machine, settled):
    last = plan(machine)[-1]
    assert (last.device, last.training.precision, last.gpus) == settled


@pytest.mark.parametrize(
    ("place", "overrides", "layouts"),
    [
        (allocation(SERVER, SERVER), [], [[1], [2], [4], [6, 2]]),
        (allocation(*[replace(SERVER, allotted_gpus=2)] * 3), ["gpus=[2,5]"], [[2], [2, 2, 1]]),
        (allocation(*[replace(LAPTOP, allotted_gpus=8)] * 2), ["gpus=12", "device=cpu"], [[8, 4]]),
        (allocation(LAPTOP, LAPTOP, cpus=4), ["gpus=3", "device=cpu", "threads=2"], [[2, 1]]),
        (SERVER, ["cluster=manual", "gpus=[6,12]"], [[6], [6, 6]]),
    ],
)
def test_a_node_is_filled_before_the_next(place, overrides, layouts):
    assert [spec.place.ranks_per_node for spec in plan(place, *overrides, "repeats=1")] == layouts


def test_auto_is_pinned_so_that_tomorrows_count_joins_todays_curve():
    (today,) = plan(SERVER, "gpus=1", "repeats=1")
    smaller = Machine(SERVER.gpus, 12, "Made-up CPU")
    assert plan(smaller, "gpus=1")[0].training.threads != today.training.threads
    create_run(Path("outputs/default"), today)
    again = plan(smaller, "gpus=1")[0]
    assert (again.training, again.origin.study_id, again.origin.repeat) == (today.training, today.origin.study_id, 2)


@pytest.mark.parametrize(
    ("machine", "overrides", "message"),
    [
        (OLD_SERVER, ["gpus=8"], "gpus=8, but this machine has 2 GPUs. Use gpus=2, .* device=cpu"),
        (OLD_SERVER, ["-m", "gpus=1,2,4"], "gpus=4, but this machine has 2 GPUs"),
        (LAPTOP, ["gpus=1"], "no CUDA device.* device=cpu"),
        (allocation(SERVER, SERVER), ["gpus=13"], "job 7 has room for 12 GPUs on its 2 node"),
        (allocation(replace(LAPTOP, allotted_gpus=8)), [], "job 7 found no CUDA device"),
        (allocation(SERVER, replace(LAPTOP, name="sick")), ["gpus=1"], "no CUDA device on sick"),
        (LAPTOP, ["device=cuda"], "no CUDA device"),
        (LAPTOP, ["precision=tf32"], "only on GPUs"),
        (OLD_SERVER, ["precision=bf16"], "needs Ampere"),
        (LAPTOP, ["ddp.compression=bf16"], "ddp.compression=fp16"),
        (LAPTOP, ["ddp.sync_batch_norm=true"], "only on GPUs"),
        (LAPTOP, ["tune.cudnn_benchmark=true"], "only on GPUs"),
        (SERVER, ["tune.cuda_graphs=true"], "for ds2_paddle"),
        (SERVER, ["tune.compile=true", "warmup=1"], "would be timed"),
        (SERVER, ["ddp.compression=powersgd", "warmup=1"], "only after 2 steps"),
        (OLD_SERVER, ["ddp.compression=powersgd", "precision=fp16"], "cannot go with precision=fp16"),
        (SERVER, ["ddp.static_graph=true", "accumulation=2"], "accumulates 2 batches"),
        (SERVER, ["ddp.static_graph=true", "global_batch_size=128"], "at gpus=1 a step accumulates 4"),
        (SERVER, ["accumulation=2", "global_batch_size=128"], "Leave one of the two out"),
        (SERVER, ["tolerance=2"], "0.02 is 2%"),
        (SERVER, ["batch_size=most"], "or max"),
        (SERVER, ["peak_tflops=high"], "auto or measure"),
        (SERVER, ["global_batch_size=30"], "among 4 ranks"),
        (SERVER, ["model.time_stride=16"], "needs .* frames"),
    ],
)
def test_what_cannot_run_is_refused_before_any_launch(machine, overrides, message):
    with pytest.raises(UsageError, match=message):
        plan(machine, *overrides)
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["gpu=2"], "There is no key gpu. Did you mean gpus?"),
        (["+stepz=2"], "Did you mean steps?"),
        (["ddp.bucket=2"], "Did you mean ddp.bucket_mb?"),
        (["+ddp.static=true"], "There is no key ddp.static"),
        (["model=ds2_tini"], "Did you mean ds2_tiny?"),
        (["experiment=padle"], "Did you mean paddle?"),
        (["data.root=/corpus"], "Add data=librispeech"),
        (["data=librispeech"], "LIBRISPEECH_ROOT"),
        (["data=librispeech", "data.root=/a;b"], "data.root=\"'/a;b'\""),
        (["gpus=1,2"], "add -m"),
        (["8"], "is not KEY=VALUE"),
        (["gpus=0"], "gpus=0, but it must be a whole number"),
        (["gpus=[]"], "at least one value"),
        (["gpus=true"], "whole number"),
        (["steps=2.5"], "whole number"),
        (["timeout_s=nan"], "must be a number"),
        (["device=gpu"], "one of: auto, cuda, cpu"),
        (["model.cell=lsmt"], "one of: lstm, gru, rnn"),
        (["model.hidden_size=-1"], "model.hidden_size=-1"),
        (["data.min_duration=8"], "data.max_duration is 7"),
        (["study=../elsewhere"], "plain folder name"),
        (["study=1.10"], "on the command line, twice"),
        (["study=${nothing}"], "nothing"),
        (["~steps"], "has no steps"),
        (["ddp=3"], "group of keys"),
        (["model=custom"], "model.factory=my_model.py:build"),
        (["model=custom", "model.factory=missing.py:build"], "there is no file"),
        (["model=custom", "model.factory=my_model.py"], "must name a function"),
        (["model=custom", "model.factory=a:b", "model.width=3"], "+model.width=VALUE"),
        (["model=custom", "model.factory=a:b", "data=librispeech"], "would go unused"),
    ],
)
def test_a_wrong_key_or_value_gets_one_line_with_the_way_out(call, overrides, message):
    done = call("run", *overrides)
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert list(Path().iterdir()) == []


def test_a_wrong_key_is_named_under_cfg_too(call):
    assert "Did you mean study?" in call("run", "stdy=1", "--cfg", "job").stderr


def test_help_lists_the_groups_and_keys(call):
    done = call("run", "--help")
    assert done.returncode == 0
    assert "ds2_paddle" in done.stdout and "global_batch_size" in done.stdout


@given(st.integers(1, 128), st.integers(1, 512), st.integers(1, 16))
def test_strong_scaling_keeps_the_global_batch_exactly_or_refuses(batch_size, share, gpus):
    try:
        micro_batch, accumulation = split_batch(batch_size, share * gpus, gpus)
    except UsageError:
        assert share > batch_size and share % batch_size
    else:
        assert micro_batch * accumulation == share
        assert min(share, batch_size / 2) <= micro_batch <= batch_size


def test_a_config_without_a_key_means_what_the_shipped_config_does():
    """A key's declared default stands in for it in older studies, and in a user's own config."""
    spec = read_requests([])[0].spec
    keys = [key for record in (spec.training, spec.timing.stopping, spec.place) for key in declared(record)]
    defaults = [(name, value, default) for name, _, value, default in keys if default is not dataclasses.MISSING]
    assert len(defaults) > 15
    assert [name for name, value, default in defaults if value != default] == []


def test_composing_inside_a_users_own_hydra_program_leaves_that_as_it_was():
    with hydra.initialize(version_base=None):
        assert read_requests(["seed=5"])[0].spec.training.seed == 5
        assert hydra.compose(overrides=["+mine=1"]) == {"mine": 1}


@pytest.mark.parametrize(
    ("machine", "overrides", "precision"),
    [
        (SERVER, ["model=ds2"], "fp16"),
        (SERVER, ["model=ds2_paddle"], "bf16"),
        (SERVER, ["model=ds2", "ddp.compression=powersgd"], "tf32"),
        (OLD_SERVER, ["model=ds2", "ddp.compression=powersgd"], "fp32"),
    ],
)
def test_auto_precision_is_safe_for_the_model(machine, overrides, precision):
    assert {spec.training.precision for spec in plan(machine, *overrides)} == {precision}
