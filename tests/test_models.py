import pytest
import torch

from scaling.config.compose import compose
from scaling.config.request import read_request
from scaling.data import synthetic
from scaling.data.clips import SAMPLE_RATE, greedy_decode, output_frames
from scaling.data.subset import select
from scaling.paths import cache_dir
from scaling.workloads import Context
from scaling.workloads.factory import build_workload
from scaling.workloads.frontend import Lengths, LogSpectrum
from scaling.workloads.recurrence import SummedBidirectional
from scaling.workloads.speech import audio_work
from tests import reference


def build(*overrides, clips=4, shortest_s=0.4, longest_s=1.0):
    torch.manual_seed(0)
    subset = select(synthetic.generate(clips, shortest_s, longest_s, cache_dir()), shortest_s, longest_s, 1)
    ctx = Context(rank=0, world_size=1, batch_size=clips, device=torch.device("cpu"), seed=0, subset=subset)
    workload = build_workload(read_request(compose("config", overrides)[0]).model, ctx)
    return workload, next(iter(workload.batches)), subset


@pytest.mark.parametrize(
    ("overrides", "parameters"),
    [(["model=ds2"], 86_618_400), (["model.hidden_size=512"], 24_560_416), (["model=ds2_paddle"], 45_024_509)],
)
def test_parameter_counts(overrides, parameters):
    workload, _, _ = build(*overrides)
    assert sum(parameter.numel() for parameter in workload.model.parameters() if parameter.requires_grad) == parameters


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_ds2_equals_the_packed_reference(cell):
    workload, batch, _ = build("model=ds2_tiny", f"model.cell={cell}")
    assert len(set(batch.audio_lengths.tolist())) == 4
    packed = reference.PackedDeepSpeech2.copy_of(workload.model)
    assert max(reference.differences(workload, packed, batch)) < 1e-4
    assert max(reference.differences_in_float64(workload, packed, batch)) < 1e-10


def test_ds2_paddle_equals_a_loop_over_its_formula():
    workload, batch, _ = build("model=ds2_paddle", "model.hidden_size=16", "model.conv_channels=4")
    assert max(reference.differences(workload, reference.LoopedPaddle.copy_of(workload.model), batch)) < 1e-4


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_the_recurrence_for_cuda_equals_the_one_for_cpu(cell):
    torch.manual_seed(0)
    layer, x, lengths = SummedBidirectional(cell, 3, 5), torch.randn(9, 3, 3), torch.tensor([8, 5, 1])
    torch.testing.assert_close(layer.packed(x, Lengths(lengths, lengths)), layer.unpacked(x, Lengths(lengths, lengths)))


def test_features_of_a_padded_batch_equal_those_of_each_clip_alone():
    _, batch, _ = build("model=ds2_tiny")
    lengths = batch.audio_lengths.tolist()
    ours = LogSpectrum()(batch.audio, torch.tensor([output_frames(length, 1) for length in lengths]))
    torch.testing.assert_close(ours, reference.features(batch.audio, lengths)[:, 0])


def test_work_counts_real_audio_apart_from_padding():
    _, batch, subset = build("model=ds2_tiny")
    work = audio_work(batch)
    assert work["audio_s"] == pytest.approx(subset.audio_s)
    assert work["padded_audio_s"] == 4 * subset.bucket_samples[0] / SAMPLE_RATE > work["audio_s"]


def test_ds2_tiny_overfits_until_greedy_decoding_returns_the_text():
    workload, batch, subset = build("model=ds2_tiny", shortest_s=0.6)
    texts = [clip.text for clip in sorted(subset.clips, key=lambda clip: -clip.samples)]
    optimizer = workload.optimizer(list(workload.model.parameters()))

    def decoded():
        with torch.no_grad():
            logits, frames = workload.model.eval()(batch.audio, batch.audio_lengths.tolist())
        return [greedy_decode(logits[:count, row].argmax(1).tolist()) for row, count in enumerate(frames)]

    assert min(map(len, texts)) >= 6
    assert decoded() != texts
    for step in range(600):
        optimizer.zero_grad()
        workload.loss(workload.model.train(), batch).backward()
        torch.nn.utils.clip_grad_norm_(workload.model.parameters(), workload.clip_norm)
        optimizer.step()
        if step % 10 == 0 and decoded() == texts:
            break
    assert decoded() == texts
