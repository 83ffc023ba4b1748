"""`fit`'s reading of a card's size, and its advice, on made-up sizes."""

import pytest

from scaling.errors import UsageError
from scaling.fit.memory import read_memory
from scaling.fit.rows import fit_of
from scaling.fit.text import fit_sections
from scaling.record.rules import overridden
from scaling.record.sizes import DataSeen, Size
from tests.support import SPEC

GB = 10**9


@pytest.mark.parametrize(
    ("text", "reported_mib"),
    [
        ("80GB", 81_559),  # H100
        ("40 gb", 40_960),  # A100
        ("141GB", 143_771),  # H200
        ("16G", 15_360),  # T4
        ("24GB", 23_034),  # L4
        ("48GB", 46_068),  # L40S
        ("24GiB", 24_576),
        ("81559MiB", 81_559),
        ("85.9GB", 81_920),
    ],
)
def test_a_cards_size_is_what_nvidia_smi_reports(text, reported_mib):
    assert read_memory(text, on_gpu=True) == pytest.approx(reported_mib * 2**20, rel=0.01)


def test_a_hosts_memory_loses_nothing_to_ecc():
    assert read_memory("16GB", on_gpu=False) == 16 * 2**30


def fit(keys, *, state_gb, sample_gb=0.0, copies_gb=0.0, unit_gb=0.0, has_units=True, memory_gb=80):
    """Size a made-up model. `copies_gb` are activations that neither the batch nor checkpointing changes."""

    def resize(spec, changes):
        spec = overridden(spec.on(changes.get("gpus", spec.gpus), 8), changes)
        training = spec.training
        if training.activation_checkpointing and not has_units:
            raise UsageError("It has no list of blocks.")
        state = state_gb / (spec.gpus if training.strategy == "fsdp" else 1)
        activations = copies_gb + sample_gb * training.micro_batch / (8 if training.activation_checkpointing else 1)
        sizes = [round(amount * GB) for amount in (state, activations, state + activations + unit_gb)]
        return spec, Size(1000, 50_000, "bf16", *sizes, DataSeen(1, "batches", False, True))

    return fit_of([resize(SPEC.but(device="cuda"), {"batch_size": 16} | keys)], memory_gb * GB, resize)


@pytest.mark.parametrize(
    ("keys", "model", "advice"),
    [
        ({}, {"state_gb": 400}, "strategy=fsdp gpus=8"),
        ({"strategy": "fsdp", "gpus": 2}, {"state_gb": 400}, "gpus=8"),
        ({}, {"state_gb": 1, "sample_gb": 10}, "activation_checkpointing=true"),
        ({}, {"state_gb": 1, "sample_gb": 10, "has_units": False}, "batch_size=4"),
        ({"activation_checkpointing": True}, {"state_gb": 1, "sample_gb": 60}, "batch_size=8"),
        ({}, {"state_gb": 50, "copies_gb": 30}, "strategy=fsdp gpus=2"),
        ({}, {"state_gb": 200, "sample_gb": 5}, "strategy=fsdp gpus=4 activation_checkpointing=true"),
        ({}, {"state_gb": 400, "unit_gb": 90}, None),
        ({"batch_size": 1, "activation_checkpointing": True}, {"state_gb": 1, "sample_gb": 900}, None),
    ],
)
def test_the_advice_is_what_makes_it_fit(keys, model, advice):
    message = fit(keys, **model).message.text()
    assert message.startswith("Nothing fits")
    if advice:
        assert f"With {advice} it fits" in message
    else:
        assert "=" not in message


def test_the_text_has_all_parameters_and_the_trainable_ones():
    assert "50,000 parameters (1,000 trainable)" in str(fit_sections(fit({}, state_gb=1))[0])
