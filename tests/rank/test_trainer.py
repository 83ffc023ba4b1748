"""The contract's corners, on one real gloo rank inside this process."""

import dataclasses
import itertools
import sys
import time
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from omegaconf import OmegaConf
from torch import nn
from torch._dynamo.utils import counters
from torch.utils.data import DataLoader, Dataset

from scaling.errors import UsageError, one_line
from scaling.rank import passes, stopping
from scaling.rank.loaders import watch_loaders
from scaling.rank.precision import allow_tf32, cudnn_uses_tf32, precision_for, products_use_tf32
from scaling.rank.probes import link
from scaling.rank.sources.factory.feed import Feed, to_device
from scaling.rank.sources.factory.search import with_largest_batch
from scaling.rank.sources.factory.trainer import Trainer
from scaling.record.code import code_hash
from scaling.record.spec import ModelSpec, PerformanceSwitches, Stopping
from scaling.workloads import Workload
from scaling.workloads.classic import inputs
from scaling.workloads.factory import load_factory, loaded_files
from tests.ranks import one_rank, timing_of
from tests.support import REPOSITORY, SPEC

CPU = torch.device("cpu")


@pytest.fixture(scope="module", autouse=True)
def _process_group():
    with one_rank():
        yield


def workload(batches=None, **changes):
    plain = Workload(nn.Linear(4, 1), batches or [torch.ones(10, 4)], lambda model, batch: model(batch).square().mean())
    return dataclasses.replace(plain, **changes)


def samples_in(batches, draws, exact=False, **changes):
    feed = Feed(workload(batches, **changes), 10, CPU, exact=exact)
    for _ in range(draws):
        feed.next()
    return feed.samples


def test_samples_are_counted_as_they_come_and_batches_restart():
    assert samples_in([torch.ones(10, 4), torch.ones(3, 4)], draws=3) == 23
    assert samples_in([{"x": torch.ones(7, 4), "y": torch.ones(7)}], draws=2) == 14  # a loader with a size of its own
    assert samples_in([(torch.ones(50, 10, 4), torch.ones(10))], draws=1) == 10  # time first
    assert samples_in([torch.ones(50, 3)], draws=1, samples=lambda batch: batch.size(1)) == 3


@pytest.mark.parametrize(
    ("batches", "exact", "message"),
    [
        (iter([torch.ones(10)]), False, "cannot be restarted"),
        (iter([]), False, "is empty"),
        ([torch.ones(50, 10)], False, "cannot be counted"),
        ([torch.ones(7)], True, "Build batches of ctx.batch_size"),
    ],
)
def test_batches_that_would_falsify_a_rate_are_refused(batches, exact, message):
    with pytest.raises(UsageError, match=message):
        samples_in(batches, draws=2, exact=exact)


def test_nested_batches_move_to_the_device():
    pair = namedtuple("pair", "x name")
    moved = to_device({"a": [torch.ones(1), pair(torch.ones(1), "text")]}, torch.device("meta"))
    assert moved["a"][0].is_meta and moved["a"][1].x.is_meta and moved["a"][1].name == "text"


def test_a_loss_that_bypasses_ddp_is_refused():
    net = nn.Linear(4, 1)
    with pytest.raises(UsageError, match="never called the model"):
        Trainer(workload(model=net, loss=lambda model, batch: net(batch).mean()), SPEC, CPU).step()


@pytest.mark.parametrize(("precision", "dtype"), [("fp32", "float32"), ("bf16", "bfloat16"), ("fp16", "float16")])
def test_each_precision_trains_with_clipping_and_its_dtype_is_observed(precision, dtype):
    torch.manual_seed(0)
    clipped = workload(clip_norm=0.01, optimizer=lambda parameters: torch.optim.SGD(parameters, lr=1))
    trainer = Trainer(clipped, SPEC.but(precision=precision), CPU)
    losses = [trainer.step().item() for _ in range(12)]
    assert trainer.dtypes == {"Linear": dtype}
    assert losses[-1] < losses[0]
    assert torch.cat([p.grad.flatten() for p in trainer.parameters]).norm().item() == pytest.approx(0.01, rel=1e-3)


def test_fp16_compression_is_in_effect_from_the_first_step():
    def gradient(compression):
        spec = SPEC.but(ddp=dataclasses.replace(SPEC.training.ddp, compression=compression))
        trainer = Trainer(workload([torch.full((10, 4), 1 / 3)], loss=lambda model, x: model(x).mean()), spec, CPU)
        trainer.step()
        return trainer.parameters[0].grad[0, 0].item()

    assert gradient("fp16") == torch.tensor(1 / 3).half().item() != gradient("none")


def test_editing_a_module_beside_the_factory_changes_the_hash(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("hashed_model.py").write_text("import hashed_layers\ndef build(ctx): ...\n")
    Path("hashed_layers.py").write_text("WIDTH = 1\n")
    model = ModelSpec("custom", f"{Path('hashed_model.py').absolute()}:build", {})
    before = code_hash(model, loaded_files(model))
    Path("notes.py").write_text("# never imported\n")
    assert code_hash(model, loaded_files(model)) == before
    Path("hashed_layers.py").write_text("WIDTH = 2\n")
    assert code_hash(model, loaded_files(model)) != before


@pytest.mark.parametrize(
    ("function", "arguments", "message"), [("sleper", {}, "Did you mean sleeper"), ("sleeper", {"nap": 1}, "'nap'")]
)
def test_a_factory_that_cannot_be_called_says_why(function, arguments, message):
    with pytest.raises(UsageError, match=message):
        load_factory(ModelSpec("custom", f"tests.factories:{function}", arguments))


def test_the_window_records_input_waits_restarts_and_skipped_steps():
    loader = DataLoader(torch.ones(20, 4), batch_size=10, num_workers=1)
    overflowing = workload(loader, loss=lambda model, batch: 100 * model(batch).mean())
    window = timing_of(overflowing, SPEC.but(precision="fp16", warmup=1, steps=5), CPU).window
    assert (window.input.restarts, window.input.prefetch_batches, window.loss_scale_fell) == (2, 2, True)
    assert window.input.wait_s / 2 < window.input.restart_s <= window.input.wait_s < window.window_s


def test_an_error_in_a_loaders_process_keeps_its_cause():
    with pytest.raises(ValueError) as caught:
        list(DataLoader(["the real cause"], collate_fn=lambda items: int(items[0]), num_workers=1))
    assert "'the real cause'" in one_line(caught.value)


def auto_window(work, steps=None, repeat=1, **keys):
    rule = Stopping(auto_warmup=True, auto_steps=steps is None, **keys)
    return timing_of(work, SPEC.but(stopping=rule, steps=steps or 1, repeat=repeat), CPU).window


def test_auto_warmup_waits_for_a_users_shapes(monkeypatch):
    monkeypatch.setattr(stopping, "MIN_JUDGED_S", 0)
    lengths = [length for length in range(1, 9) for _ in range(4)]
    assert auto_window(workload([torch.ones(10, length, 4) for length in lengths]), steps=1).warmup_steps > 32


class SlowClips(Dataset):
    def __len__(self):
        return 10_000

    def __getitem__(self, index):
        time.sleep(0.06)
        return torch.ones(10, 4)


def in_halves(loader):
    for batch in loader:
        yield from (batch, batch)


@pytest.mark.parametrize(("wrapped", "batch_s"), [(lambda loader: loader, 0.06), (in_halves, 0.03)])
def test_batches_loaded_during_a_slow_start_dont_flatter_the_rate(wrapped, batch_s):
    pauses = itertools.chain([2.5], itertools.repeat(0.75 * batch_s))  # 40 batches ready would last for 120 steps
    loader = DataLoader(SlowClips(), batch_size=None, num_workers=1, prefetch_factor=40)
    work = workload(wrapped(loader), loss=lambda model, x: time.sleep(next(pauses)) or model(x).mean())
    assert auto_window(work, steps=30).window_s > 27 * batch_s


def test_a_scripts_loader_is_emptied_without_losing_or_reordering_a_batch():
    loaders, seen = watch_loaders(marking=True), []
    loader = DataLoader(range(12), batch_size=None, num_workers=1, prefetch_factor=4, persistent_workers=True)
    for last in (5, 11):  # the first epoch is left early, with batches in hand
        for batch in (batches := iter(loader)):
            seen.append((batch, batches._num_yielded))
            if batch == 1:
                loaders.hold_ahead()
            if batch == last:
                break
    assert [batch for batch, _ in seen] == [*range(6), *range(12)]
    assert [taken for _, taken in seen[:4]] == [1, 2, 7, 8]


def test_each_repeat_times_another_part_of_training():
    steady = workload(loss=lambda model, x: time.sleep(0.01) or model(x).mean())
    starts = [
        auto_window(steady, steps=40, repeat=repeat, tolerance=1, time_cap_s=12).warmup_steps for repeat in (1, 3)
    ]
    assert starts[1] > starts[0] + 40


def test_a_timed_pass_has_each_batch_once_and_starts_with_the_first():
    seen = []
    batches = [torch.full((10, 4), float(number)) for number in range(7)]
    noting = workload(batches, work=lambda batch: seen.append(int(batch[0, 0])) or {})
    window = auto_window(noting, steps=1, epochs=2, time_cap_s=0.1)
    assert (len(window.step_s), seen[-14:]) == (14, [*range(7), *range(7)])
    with pytest.raises(UsageError, match="samples_per_epoch"):
        auto_window(workload(itertools.cycle(batches)), steps=1, epochs=1, time_cap_s=0.1)
    endless = workload(batches[:2], samples_per_epoch=95)
    assert auto_window(endless, steps=1, epochs=1, time_cap_s=0.1).samples == 100


@pytest.mark.parametrize("key", ["channels_last", "cuda_graphs", "padded_rnn", "compile"])
def test_a_mode_that_took_no_effect_is_refused(key):
    counters.clear()
    with torch.compiler.set_stance("force_eager"), pytest.raises(UsageError, match=f"tune.{key}=true, but"):
        timing_of(workload(), SPEC.but(tune=PerformanceSwitches(**{key: True})), CPU)


def test_powersgd_that_compressed_nothing_is_refused():
    spec = SPEC.but(ddp=dataclasses.replace(SPEC.training.ddp, compression="powersgd"))
    with pytest.raises(UsageError, match="compressed nothing"):
        timing_of(workload(), spec, CPU)


@pytest.mark.slow
def test_the_largest_batch_leaves_every_rank_a_batch_of_a_finite_data_set():
    def build(spec):
        return workload(DataLoader(torch.ones(100, 4), batch_size=spec.training.micro_batch))

    spec = SPEC.but(batch_size=1000, search_for_ranks=1, search_for_gpus=4)
    assert with_largest_batch(spec, build, CPU, lambda: None).training.micro_batch == 25


class OneSlowWorker(SlowClips):
    def __getitem__(self, index):
        time.sleep(1.0 if index % 4 == 1 else 0)
        return torch.ones(10, 4)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_the_window_does_not_open_on_a_loader_that_is_still_refilling():
    loader = DataLoader(OneSlowWorker(), batch_size=None, num_workers=4)  # 250 ms a batch, for steps of 300
    pauses = itertools.chain([0, 2.5], itertools.repeat(0.3))  # long enough for the queue to fill
    work = workload(loader, loss=lambda model, x: time.sleep(next(pauses)) or model(x).mean())
    window = timing_of(
        work, SPEC.but(warmup=4, steps=3, stopping=Stopping(auto_warmup=True, time_cap_s=0.1)), CPU
    ).window
    assert window.input.wait_s < 0.15


def test_a_first_all_reduce_is_never_taken_for_the_links_speed(monkeypatch):
    connected, real = set(), torch.distributed.all_reduce

    def all_reduce(values, *args):
        if len(values) > 2 and len(values) not in connected:
            connected.add(len(values))
            time.sleep(0.4)
        real(values, *args)

    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)
    times = link.sweep(16_384, 1.0, CPU)
    assert times and max(one.seconds for one in times) < 0.1


def test_a_short_launch_of_the_link_model_still_times_its_largest_all_reduce(monkeypatch):
    clock = SimpleNamespace(now_s=0.0)

    def slow_all_reduce(values, *args):
        clock.now_s += 0.04 + values.nbytes / 23e6

    monkeypatch.setattr(torch.distributed, "all_reduce", slow_all_reduce)
    monkeypatch.setattr(link, "time", SimpleNamespace(perf_counter=lambda: clock.now_s))
    factory = OmegaConf.load(REPOSITORY / "conf" / "model" / "link.yaml").factory
    link_spec = SPEC.but(model=ModelSpec("link", factory, {}))

    def largest_timed_bytes(spec):
        return link.sweep(4_000_000, passes.link_budget_s(spec, trained_s=12 * 0.22), CPU)[-1].bytes

    assert largest_timed_bytes(link_spec) == 4_000_000
    assert largest_timed_bytes(SPEC) < 4_000_000
    assert passes.link_budget_s(link_spec, trained_s=1) < link_spec.timing.timeout_s


@pytest.fixture
def _ampere(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(name="Made-up", major=8))


@pytest.mark.parametrize(
    ("asked", "layer", "compression", "expected"),
    [
        ("auto", nn.Linear, "none", "bf16"),
        ("auto", nn.LSTM, "none", "fp16"),
        ("auto", nn.GRU, "powersgd", "tf32"),
        ("bf16", nn.LSTM, "none", "bf16"),
    ],
)
@pytest.mark.usefixtures("_ampere")
def test_auto_precision_scales_the_loss_where_cudnn_will_run_in_fp16(asked, layer, compression, expected):
    ddp = dataclasses.replace(SPEC.training.ddp, compression=compression)
    spec = SPEC.but(precision="bf16", ddp=ddp, config={"precision": asked})
    assert precision_for(nn.Sequential(layer(4, 4)), spec, torch.device("cuda")) == expected


@pytest.mark.usefixtures("_ampere")
def test_tf32_is_switched_so_that_both_of_torchs_switches_can_be_read():
    gpu = torch.device("cuda")
    for allowed in (True, False):
        allow_tf32(allowed)
        assert torch.backends.cudnn.allow_tf32 == torch.backends.cuda.matmul.allow_tf32 == allowed
        assert products_use_tf32(gpu) == cudnn_uses_tf32([nn.Conv1d(1, 1, 1)], [], gpu) == allowed
        assert cudnn_uses_tf32([nn.LSTM(1, 1)], [], gpu) == allowed and not cudnn_uses_tf32([nn.Linear(1, 1)], [], gpu)


@pytest.mark.parametrize("kind", [inputs.SGD, inputs.ADAM])
def test_a_fused_optimizer_steps_as_the_plain_one_after_an_overflow(kind):
    def trained(make):
        torch.manual_seed(0)
        scales = itertools.chain([1e6], itertools.repeat(1e-3))
        work = workload(loss=lambda model, x: next(scales) * model(x).float().mean(), optimizer=make)
        trainer = Trainer(work, SPEC.but(precision="fp16"), CPU)
        trainer.optimizer.param_groups[0]["lr"] = 1.0
        for _ in range(3):
            trainer.step()
        return trainer.parameters

    torch.testing.assert_close(trained(lambda parameters: kind(parameters, fused=True)), trained(kind))
