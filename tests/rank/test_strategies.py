"""The strategies on real ranks, and `fit` against what those ranks held."""

import contextlib
import json
import os
from pathlib import Path

import pytest
import torch
from torch import nn

from scaling import api
from scaling.rank.probes import kernels
from scaling.rank.strategies.parts import Parts
from scaling.workloads import Workload
from tests.support import FACTORIES, LM, REPOSITORY, cli, custom, in_ranks, script, statuses, summary_of

BLOCKS = ["model=custom", f"model.factory='{FACTORIES}:blocks'", "batch_size=4"]
SMALL_LM = [*LM, "+model.width=128", "+model.layers=2", "+model.clip_norm=0.05"]
SPEECH = ["model=ds2_tiny", "batch_size=4", "data.utterances=32", "data.min_duration=1.9", "data.max_duration=2"]
MODELS = {
    "lm": [*SMALL_LM, "batch_size=4"],
    "accumulated": [*SMALL_LM, "batch_size=2", "accumulation=2"],
    "checkpointed": [*SMALL_LM, "batch_size=4", "activation_checkpointing=true"],
    "speech": SPEECH,
    "meta": [*BLOCKS, "+model.where=meta"],
    "fp16": [*BLOCKS, "precision=fp16"],
    "fused sgd": [*BLOCKS, "precision=fp16", "+model.fused_sgd=true"],
}
pytestmark = pytest.mark.skipif(torch.__version__ < "2.7", reason="FSDP on CPU ranks needs a later torch")
STRATEGIES = ("ddp", "zero1", "fsdp")
MOSTLY_FROZEN = """
import torch
from scaling.workloads import Workload

def build(ctx):
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256, bias=False) for _ in range(3))).requires_grad_(False)
    model[1].requires_grad_(True)
    batches = [torch.ones(ctx.batch_size, 256)]
    return Workload(model, batches, lambda model, x: model(x).sum(), torch.optim.AdamW(model.parameters()))
"""


@pytest.fixture(scope="module")
def held(tmp_path_factory):
    settings = {f"{name} {one}": [*keys, f"strategy={one}"] for name, keys in MODELS.items() for one in STRATEGIES}
    settings["kept"] = [*MODELS["lm"], "strategy=fsdp", "fsdp.reshard_after_forward=false"]
    settings["cast"] = [*MODELS["lm"], "strategy=fsdp", "fsdp.cast_weights=true", "precision=bf16"]
    with contextlib.ExitStack() as back:
        back.callback(os.chdir, Path.cwd())
        os.chdir(tmp_path_factory.mktemp("ranks"))
        return in_ranks(settings)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_every_strategy_gives_ddps_losses(held, model):
    expected = held[f"{model} ddp"]["losses"]
    assert len(set(expected)) == 4
    for strategy in STRATEGIES[1:]:
        assert held[f"{model} {strategy}"]["losses"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_the_keys_for_memory_change_it_and_only_casting_changes_the_loss(held):
    plain = held["lm fsdp"]
    for name, tolerance in (("kept", 1e-6), ("checkpointed fsdp", 1e-6), ("accumulated fsdp", 1e-5), ("cast", 0.02)):
        assert held[name]["losses"] == pytest.approx(plain["losses"], rel=tolerance)
    assert held["cast"]["losses"] != plain["losses"]
    assert held["checkpointed fsdp"]["peak_bytes"] < plain["peak_bytes"] < held["kept"]["peak_bytes"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["lm", "speech"])
def test_adamws_state_is_16_12_and_8_bytes_a_parameter(held, model):
    found = [(one := held[f"{model} {strategy}"])["state_bytes"] / one["parameters"] for strategy in STRATEGIES]
    assert found == pytest.approx([16, 12, 8], rel=0.05)


def test_fit_counts_no_whole_16_bit_copy_under_fsdp():
    """69 billion weights: their copy would take 137 GB."""
    keys = [*custom("wide_layers", width=32768, layers=64, where="meta"), "device=auto", "batch_size=1", "gpus=512"]
    fit = api.fit(["-m", *keys, "strategy=fsdp", "activation_checkpointing=false,true"], memory="16GB")
    assert [row.needed_bytes for row in fit.rows] == pytest.approx([26e9] * 2, rel=0.05)
    assert fit.message.startswith("Nothing fits") and "With" not in fit.message  # Its units are what is too large.


@pytest.mark.slow
def test_fit_sizes_a_wide_speech_model_on_the_cpu():
    keys = ["model.hidden_size=512", "model.rnn_layers=1", "data.min_duration=0.4", "data.max_duration=0.5"]
    fit = api.fit([*keys, "data.utterances=4", "batch_size=2", "gpus=1", "device=cpu"])
    assert fit.rows[0].state_bytes == pytest.approx(16 * fit.parameters, rel=0.01)


def test_fit_counts_frozen_weights_the_fullest_ranks_state_and_powersgds_error_buffer():
    """ZeRO gives rank 0 two frozen layers, and rank 1 the only one that has a state."""
    Path("tuned.py").write_text(MOSTLY_FROZEN)
    keys = ["model=custom", "model.factory=tuned.py:build", "precision=fp32", "gpus=2", "strategy=zero1"]
    fit = api.fit(["-m", *keys, "ddp.compression=none,powersgd"])
    plain, compressed = fit.rows
    assert (fit.parameters, fit.total_parameters) == (256**2, 3 * 256**2)
    assert plain.state_bytes / 256**2 == pytest.approx(2 * 4 + 16, rel=0.001)
    assert compressed.state_bytes - plain.state_bytes == compressed.peak_bytes - plain.peak_bytes == 4 * 256**2


@pytest.mark.slow
def test_hsdp_replicates_across_nodes():
    keys = [*BLOCKS, "accumulation=2"]
    found = in_ranks({one: [*keys, f"strategy={one}"] for one in ("ddp", "fsdp", "hsdp")}, ranks=4, per_node=2)
    assert found["hsdp"]["losses"] == pytest.approx(found["ddp"]["losses"], rel=1e-5)
    assert [one["state_bytes"] / one["parameters"] for one in found.values()] == pytest.approx([16, 4, 8], rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["accumulated", "speech"])
def test_fit_tells_what_the_ranks_held(held, model):
    rows = api.fit(["-m", "gpus=2", "device=cpu", f"strategy={','.join(STRATEGIES)}", *MODELS[model]]).rows
    for row in rows:
        real = held[f"{model} {row.strategy}"]
        assert row.state_bytes == pytest.approx(real["state_bytes"], rel=0.01)
        assert row.peak_bytes == pytest.approx(real["peak_bytes"], rel=0.1)
        assert 0 < row.activation_bytes < row.peak_bytes and row.fits is None
    assert len(rows) == 3


@pytest.mark.slow
def test_fit_names_the_smallest_count_for_a_model_that_no_host_could_hold():
    keys = [*BLOCKS, "+model.width=65536", "+model.layers=8", "+model.varies=true", "gpus=[8,16]"]
    done = cli("fit", "-m", *keys, "strategy=ddp,fsdp,hsdp", "--memory", "140GB", "--json")
    fit = json.loads(done.stdout)
    assert fit["parameters"] > 34e9 and [row["gpus"] for row in fit["rows"]] == [8, 8, 8, 16, 16, 16]
    shares = [round(16 * fit["parameters"] / row["state_bytes"]) for row in fit["rows"]]
    assert shares == [1, 8, 8, 1, 16, 8]
    assert any("shapes depend on the data" in note for note in fit["notes"])
    assert [row["fits"] for row in fit["rows"]] == [False] * 4 + [True, False] and fit["smallest"]["gpus"] == 16


@pytest.mark.slow
def test_fit_bounds_a_factorys_mask_and_finds_its_largest_batch():
    fit = api.fit([*BLOCKS[:2], "gpus=1", "+model.picks=true", "batch_size=max"], memory="1.01GB")
    (row,) = fit.rows
    assert row.fits and row.needed_bytes + row.activation_bytes > 1.01e9 and row.batch_size > 4
    assert any("upper bound" in note for note in fit.notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "keys", "message"),
    [
        ("fit", ["--memory", "80"], "Give its unit"),
        ("fit", ["strategy=hsdp", "gpus=12"], "as many ranks on each node"),
        ("run", ["strategy=fsdp", "ddp.compression=fp16"], "is for strategy=ddp or zero1"),
        ("run", ["fsdp.reshard_after_forward=false"], "is for strategy=fsdp or hsdp"),
        ("run", ["model=script", f"model.command='{FACTORIES}'", "strategy=fsdp"], "a script sets that itself"),
    ],
)
def test_what_does_not_apply_is_refused_with_the_reason(call, command, keys, message):
    done = call(command, *keys)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_copies_its_weights_only_where_the_stand_in_is_told_of_sharding(kind):
    layer = kind(2, 3)
    x = torch.ones(4, 1, 2)
    expected, _ = layer(x)
    for is_sharded in (True, False):
        with kernels.imitating_kernels("cuda", is_sharded=is_sharded):
            output, _ = layer(x)
        last_saved = output.grad_fn.saved_tensors[-1]
        assert (last_saved.data_ptr() != layer.bias_hh_l0.data_ptr()) == is_sharded
    assert torch.equal(layer(x)[0], expected)  # The real kernel is back.


def test_units_are_the_blocks_that_can_be_gathered_alone():
    model = nn.Module()
    model.stages = nn.ModuleList([nn.Sequential(nn.Linear(9, 9), nn.ReLU(True), nn.Linear(9, 9), nn.Linear(9, 9))])
    model.ends = nn.ModuleList([nn.Linear(9, 9), nn.Linear(9, 9)])
    model.ends[0].weight = model.ends[1].weight
    cpu = torch.device("cpu")
    assert Parts(Workload(model, [], None), model, cpu, 0).units == [model.stages[0][3], model.stages[0][2]]
    assert Parts(Workload(model, [], None, units=[model.stages[0]]), model, cpu, 0).units == [model.stages[0]]


@pytest.mark.slow
def test_strategies_are_curves_of_one_study_with_their_shares_and_forecasts(plan):
    keys = [*custom("blocks", width=512), "batch_size=4", "warmup=3", "steps=12"]
    done = cli("run", "-m", "gpus=1,2", "strategy=zero1,fsdp", *keys)
    assert done.returncode == 0, done.stderr
    zero, fsdp = summary_of("outputs/default")["curves"]
    assert "State" in done.stdout and (zero["label"], fsdp["strategy"]) == ("strategy=zero1", "fsdp")
    assert fsdp["points"][1]["state_bytes"] == pytest.approx(8 * fsdp["parameters"], rel=0.05)
    assert fsdp["points"][1]["lost"]["communication"] > 0.05 > abs(fsdp["points"][1]["lost"]["other"])
    # On a ring, an all-gather or a reduce-scatter sends half of what an all-reduce does.
    halves = sum(sum(one["sizes"]) for one in fsdp["traffic"]["transfers"]) / (4 * fsdp["parameters"])
    assert halves / 2 == pytest.approx(1.5, rel=0.02)
    made = plan("outputs/default", "--gpus", "16", "--gpus-per-node", "8", "--bandwidth", "100Mbit")
    assert {option["label"] for option in made["options"] if option["gpus"] == 16} == {zero["label"], fsdp["label"]}


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["zero1", "fsdp"])
def test_the_largest_batch_and_the_baseline_are_those_of_the_smallest_count_that_fits(strategy):
    keys = [*custom("hungry", fits=40, least_ranks=2), "batch_size=max", "warmup=2", "steps=3"]
    done = cli("run", "gpus=[1,2]", f"strategy={strategy}", *keys)
    assert "batch_size=max is 40" in done.stderr and statuses() == [(1, "oom"), (2, "ok")]
    assert "python -m scaling.fit" in done.stderr
    assert "gpus=1 ran out of memory, so the baseline is 2 CPU ranks" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "strategy", "precision", "each"),
    [("fsdp2 bf16", "fsdp", "bf16", 8), ("fsdp1 bf16", "fsdp", "bf16", 8), ("zero", "zero1", "fp32", 12)],
)
def test_a_script_that_shards_is_seen_for_what_it_is(arguments, strategy, precision, each):
    keys = script(f"{REPOSITORY}/tests/scripts/sharding.py {arguments}")
    done = cli("run", *keys, "gpus=2", f"precision={precision}", "warmup=3", "steps=8")
    assert done.returncode == 0, done.stderr
    (curve,) = summary_of("outputs/default")["curves"]
    assert (curve["strategy"], curve["parameters"]) == (strategy, 2 * 33 * 256 + 33 + 2 * 257 * 256)
    assert curve["points"][0]["state_bytes"] == pytest.approx(each * curve["parameters"], rel=0.05)
    assert curve["points"][0]["parts_s"]["communication"] > 0
