"""Measuring a script's clips from a sampling rate."""

import sys
from types import SimpleNamespace

import pytest
import torch

from scaling.rank.sources.script import audio
from scaling.record.audio import audio_work
from tests.support import REPOSITORY, cli, script, summarized, summary_of

RATE = 16_000
WAVEFORMS = REPOSITORY / "tests" / "scripts" / "waveforms.py"


@pytest.fixture
def counter(monkeypatch):
    """A counter, with `load` and `train` to show it a loader's batch and a call of the model."""
    monkeypatch.setattr(audio, "wrap", lambda *_: None)
    observer = SimpleNamespace(batch_dim=0, loaders=SimpleNamespace(uses=set()))
    counter = audio.ClipCounter(observer, RATE)
    counter.load = lambda batch: counter._around_next(lambda _: batch, None)
    counter.train = lambda *args, **kwargs: observer.on_arguments((args, kwargs))
    return counter


def padded(*lengths_s, width_s=None):
    lengths = torch.tensor([round(RATE * length_s) for length_s in lengths_s])
    width = RATE * width_s if width_s else int(lengths.max())
    mask = torch.arange(width) < lengths[:, None]
    return {"input_values": torch.ones(len(lengths), width), "attention_mask": mask.int()}


def off_the_host(batch):
    return {name: tensor.to("meta") for name, tensor in batch.items()}  # Reading such a tensor raises.


def test_a_mask_leaves_the_padding_out(counter):
    counter.train(**padded(1.234, 7.9, 3.3, width_s=10))
    assert audio_work(counter.totals, 6) == pytest.approx({"audio_s": 2 * 12.434, "padded_audio_s": 60}, rel=2e-3)


def test_lengths_are_told_from_labels_and_from_the_lengths_of_labels(counter):
    counter.train(torch.tensor([3, 1]), torch.ones(2, 1, RATE), torch.tensor([40, 12]), torch.tensor([RATE, RATE // 2]))
    assert audio_work(counter.totals, 2) == {"audio_s": 1.5, "padded_audio_s": 2.0}


def test_a_batch_on_a_device_is_measured_from_the_loader_which_may_be_ahead(counter):
    batches = [padded(5), padded(1, 2), padded(0.5, 2), padded(2, 2)]
    for batch in batches:
        counter.load(batch)
    for batch in batches[1:3]:  # The first is never trained on.
        counter.train(**off_the_host(batch))
    assert counter.totals.audio_s == pytest.approx(5.5, rel=2e-3)


@pytest.mark.parametrize(
    "arguments",
    [
        {"input_values": torch.ones(2, RATE)},
        {"input_values": torch.ones(2, RATE), "padding_mask": torch.zeros(2, RATE, dtype=torch.bool)},
        {"input_values": torch.ones(2, RATE), "frames": torch.tensor([50, 30])},
        {"input_features": torch.ones(2, 80, 3000), "attention_mask": torch.ones(2, 3000, dtype=torch.int32)},
        {"input_features": torch.ones(2, 80, 3000), "lengths": torch.tensor([3000, 900])},
        off_the_host(padded(1, 3)),
    ],
)
def test_one_batch_that_cannot_be_measured_withholds_the_audio(counter, arguments):
    counter.train(**padded(1, 2))
    counter.train(**arguments)
    counter.train(**padded(1, 2))
    assert audio_work(counter.totals, 6) == {}


def assert_has_the_planted_clips(point):
    assert point["audio_s_per_s"] / point["samples_per_s"] == pytest.approx(0.625, rel=2e-3)
    assert point["padding_share"] == pytest.approx(0.375, abs=2e-3)


@pytest.mark.slow
def test_a_launch_has_a_rate_in_audio():
    keys = ["gpus=1", "warmup=2", "steps=6", "cluster=local", "model.sample_rate=8000"]
    done = cli("run", *script(f"{WAVEFORMS} 30"), *keys)
    assert done.returncode == 0, done.stderr
    (curve,) = summary_of("outputs/default")["curves"]
    assert_has_the_planted_clips(curve["points"][0])
    assert "Audio s/s" in done.stdout and "similar length" in done.stdout


@pytest.mark.slow
def test_a_watched_job_has_a_rate_in_audio(monkeypatch):
    for name, value in {
        "RANK": 0,
        "LOCAL_RANK": 0,
        "WORLD_SIZE": 1,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 0,
    }.items():
        monkeypatch.setenv(name, str(value))
    done = cli("watch", "--sample-rate", 8000, "--", sys.executable, WAVEFORMS, 30)
    assert done.returncode == 0, done.stderr
    assert_has_the_planted_clips(vars(summarized("outputs/default").curves[0].points[0]))
