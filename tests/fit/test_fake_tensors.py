"""Training on fake tensors: what is counted, what is bounded, and what a read gives."""

import contextlib
import copy
import random

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from scaling.errors import UsageError
from scaling.rank.sizing import weights
from scaling.rank.sizing.batches import largest_batch
from scaling.rank.sizing.operators import FakeTraining

TERABYTE = 1 << 40


@contextlib.contextmanager
def faking():
    training = FakeTraining()
    with weights.FakeWeights(training, on_device=True).installed(), training.installed():
        yield training


def test_a_terabyte_of_weights_is_counted_and_copied_without_memory():
    with faking() as training:
        layer = nn.Linear(1 << 19, 1 << 19, bias=False)
        twin = copy.deepcopy(layer)
    assert training.storages.peak_bytes >= 2 * TERABYTE
    assert twin.weight.data_ptr() != layer.weight.data_ptr()


def test_reads_give_values_with_which_a_loop_goes_on():
    with faking() as training:
        scores = nn.Linear(4, 3)(torch.ones(5, 4))
        assert training.storages.is_fake(scores)
        assert not torch.isnan(scores).any() and torch.isfinite(scores.mean())
        assert (scores.argmax(1) == torch.zeros(5)).sum().item() == 5
        assert scores.detach().numpy().shape == (5, 3) and scores[0].tolist() == [1.0] * 3
        assert torch.arange(100_000.0).sum() == pytest.approx(5e9, rel=0.001)  # Data stays real.


def test_a_mask_selects_everything_at_once_if_it_is_unknown_and_else_in_a_further_step():
    with faking() as training:
        scores = nn.Linear(4, 3)(torch.ones(5, 4))
        assert scores[scores > 0].shape == (15,) and scores.nonzero().shape == (15, 2)
        labelled = torch.arange(5) < 2
        assert len(scores[labelled]) == 2 and training.dependence().unbounded_selections
        assert [len(scores[labelled]) for _ in training.worst_case.further_steps()] == [5]
        assert not training.dependence().unbounded_selections
        with pytest.raises(UsageError, match="without a bound"):
            torch.repeat_interleave(scores.argmax(1))


def test_layers_that_are_dropped_at_random_are_kept():
    class Dropping(nn.Module):
        def forward(self):
            return [bool(torch.rand([]) > 0.9), random.random() > 0.9]

    with faking() as training:
        assert [Dropping()() for _ in range(5)] == [[True, True]] * 5
        assert [Dropping()() for _ in training.worst_case.further_steps()] == [[False, False]]


@pytest.mark.parametrize("is_large", [False, True])
def test_a_checkpoints_weights_are_fake_and_its_data_is_real(monkeypatch, is_large):
    safetensors = pytest.importorskip("safetensors")
    tensors = {"layer.weight": torch.ones(3, 3), "images": torch.full((3, 3), 7.0)}
    torch.save(tensors, "saved.pt")
    pytest.importorskip("safetensors.torch").save_file(tensors, "saved.safetensors")
    if is_large:
        monkeypatch.setattr(weights, "MAX_READ_BYTES", 1000)
    with faking() as training:
        with safetensors.safe_open("saved.safetensors", "pt") as file:
            loaded = [file.get_tensors(), torch.load("saved.pt")]
        for found in loaded:
            assert training.storages.is_fake(found["layer.weight"]) and found["images"].sum() == 63


def test_the_largest_batch_joins_the_longest_of_each_field_and_keeps_its_padding():
    def collate(pairs):
        return [nn.utils.rnn.pad_sequence(field, batch_first=True) for field in zip(*pairs, strict=True)]

    pairs = [(torch.ones(frames), torch.ones(letters)) for frames, letters in [(5, 2)] * 50 + [(90, 3), (8, 20)]]
    (audio, text), seen = largest_batch(DataLoader(pairs, 4, collate_fn=collate))
    assert (audio.shape, text.shape) == ((4, 90), (4, 20)) and audio[-1].sum() == 5
    assert seen.vary and seen.is_complete and seen.count == 52


def test_a_stream_of_batches_gives_no_bound():
    batch, seen = largest_batch(torch.ones(length) for length in (3, 9, 4))
    assert len(batch) == 9 and seen.vary and not seen.covers_all_batches
