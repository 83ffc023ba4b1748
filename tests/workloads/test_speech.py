import dataclasses
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.utils.flop_counter import FlopCounterMode

from scaling.config.compose import compose
from scaling.config.request import read_request
from scaling.data import synthetic
from scaling.data.clips import output_frames
from scaling.data.decoded import store_decoded
from scaling.data.subset import select
from scaling.errors import UsageError
from scaling.paths import cache_dir
from scaling.record.spec import SAMPLE_RATE
from scaling.workloads import Context
from scaling.workloads.ds2 import DeepSpeech2
from scaling.workloads.ds2_paddle import PaddleDeepSpeech2
from scaling.workloads.factory import build_workload
from scaling.workloads.speech import loops, products
from scaling.workloads.speech.batches import audio_work
from scaling.workloads.speech.frontend import LogSpectrum
from scaling.workloads.speech.layout import layout_of
from scaling.workloads.speech.recurrence import SummedBidirectional
from scaling.workloads.speech.scoring import greedy_decode
from scaling.workloads.speech.tall_conv import TallConv2d
from scaling.workloads.speech.workload import speech_workload
from tests import reference
from tests.operators import count_step

PADDLE = ["model=ds2_paddle", "model.hidden_size=16", "model.conv_channels=4"]


def build(*overrides, clips=4, shortest_s=0.4, longest_s=1.0):
    torch.manual_seed(0)
    subset = select(synthetic.generate(clips, shortest_s, longest_s, cache_dir()), shortest_s, longest_s, 1)
    ctx = Context(rank=0, world_size=1, batch_size=clips, device=torch.device("cpu"), seed=0, subset=subset)
    workload = build_workload(read_request(compose("config", overrides)[0]).spec.model, ctx)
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


def test_long_clips_round_no_worse_than_in_the_reference():
    workload, batch, _ = build("model=ds2_tiny", "model.rnn_layers=1", shortest_s=4.0, longest_s=6.0)
    ours, references = reference.rounding_errors(workload, reference.PackedDeepSpeech2.copy_of(workload.model), batch)
    assert ours < 3 * references


def test_ds2_paddle_equals_a_loop_over_its_formula():
    workload, batch, _ = build(*PADDLE)
    assert max(reference.differences(workload, reference.LoopedPaddle.copy_of(workload.model), batch)) < 1e-4


@pytest.mark.parametrize("frames", [1, 5])
def test_the_cells_own_gradients_are_the_numerical_ones(frames):
    torch.manual_seed(0)
    shapes = [(2, frames, 3, 4), (2, 4, 4), (2, frames, 3, 12), (2, 4, 12), (2, 1, 12)]
    inputs, weight, *of_gru = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes)
    assert torch.autograd.gradcheck(loops.gru, of_gru)
    for ceiling in (None, 1.0):  # low enough for both ends of the clamp to be met
        assert torch.autograd.gradcheck(loops.elman, (inputs, weight, ceiling))


@pytest.mark.parametrize("size", [1024, 2048])
def test_a_large_weight_gives_the_same_states_and_gradients_through_onednn(size):
    torch.manual_seed(0)
    inputs, weight = torch.randn(2, 3, 2, size), torch.randn(2, size, size) / size**0.5

    def results(dtype):
        leaves = [tensor.to(dtype).requires_grad_() for tensor in (inputs.clone(), weight.clone())]
        states = loops.elman(*leaves, None)
        return [tensor.float() for tensor in (states, *torch.autograd.grad(states.sum(), leaves))]

    torch.testing.assert_close(results(torch.float32), results(torch.float64), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("model", [["model=ds2_tiny"], ["model=ds2_tiny", "model.cell=gru"], PADDLE])
def test_the_flop_formula_agrees_with_pytorchs_counter(model):
    workload, batch, _ = build(*model, clips=2, shortest_s=1.0, longest_s=1.0)  # no padding
    with torch.backends.mkldnn.flags(enabled=False), FlopCounterMode(display=False) as counter:  # no fused LSTM
        workload.loss(workload.model, batch).backward()
    assert workload.work(batch)["flops"] == pytest.approx(counter.get_total_flops(), rel=0.01)


def test_cached_audio_gives_the_same_batches_without_the_files(tmp_path):
    subset = select(synthetic.generate(6, 0.4, 1.0, tmp_path), 0.4, 1.0, 1)
    file = tmp_path / "decoded.pcm"
    store_decoded(subset.clips, file)
    ctx = Context(rank=0, world_size=1, batch_size=4, device=torch.device("cpu"), seed=0, subset=subset)
    expected = next(iter(speech_workload(ctx, None, None).batches))
    for clip in subset.clips:
        Path(clip.path).unlink()
    cached = dataclasses.replace(ctx, decoded_file=str(file), loader_workers=1)
    assert torch.equal(next(iter(speech_workload(cached, None, None).batches)).audio, expected.audio)
    file.unlink()  # A worker may still have it mapped.
    file.write_bytes(bytes(100))
    with pytest.raises(UsageError, match="cut short"):
        speech_workload(cached, None, None)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.sampled_from(["lstm", "gru", "rnn"]))
def test_every_way_of_a_layer_equals_pytorchs_packing(lengths, cell):
    torch.manual_seed(0)
    lengths = sorted(lengths, reverse=True)
    layer, x = SummedBidirectional(cell, 3, 5), torch.randn(9, len(lengths), 3)
    both, _ = pad_packed_sequence(layer.rnn(pack_padded_sequence(x, lengths))[0], total_length=9)
    for way in (layer.packed, layer.padded, layer.on_cpu):
        torch.testing.assert_close(way(x, layout_of(lengths, 9, x.device)), torch.add(*both.chunk(2, dim=2)))


@pytest.mark.parametrize("padded", [False, True])
def test_on_a_gpu_ds2_launches_as_many_kernels_for_any_batch_and_length(padded):
    model = DeepSpeech2(32, 2, 1024, 5, "lstm")
    for layer in model.rnns:
        layer.padded_rnn = padded
    usual, larger, longer = count_step(model, 32), count_step(model, 256), count_step(model, 32, 10.0, 17.0)
    assert usual.kernels == larger.kernels == longer.kernels < 300
    assert larger.bytes < 8.1 * usual.bytes


def test_on_a_gpu_ds2_paddle_launches_two_kernels_a_frame_in_each_pass():
    short, long = (count_step(PaddleDeepSpeech2(4, 3, 16, 3), 4, seconds, seconds) for seconds in (3.0, 6.0))
    assert long.kernels - short.kernels == long.calls - short.calls == 100 * 3 * 2 * 2


def test_a_wide_lstm_on_the_cpu_equals_the_packed_reference(monkeypatch):
    monkeypatch.setattr(products, "LARGE_WEIGHT_BYTES", 1)
    workload, batch, _ = build("model=ds2_tiny", "model.conv_channels=32")  # which takes the Fourier transform
    assert products.is_worth_packing(workload.model.rnns[0].rnn.weight_hh_l0)
    assert max(reference.differences(workload, reference.PackedDeepSpeech2.copy_of(workload.model), batch)) < 1e-4


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_the_wide_lstm_has_the_states_and_gradients_of_pytorchs(lengths):
    torch.manual_seed(0)
    layout = layout_of(sorted(lengths, reverse=True), 9, torch.device("cpu"))
    layer = SummedBidirectional("lstm", 3, 5).double()
    x = torch.randn(9, len(lengths), 3, dtype=torch.float64, requires_grad=True)
    outer = torch.randn(9, len(lengths), 5, dtype=torch.float64)

    def results(way):
        states = way(x, layout)
        return states, *torch.autograd.grad(states, [x, *layer.parameters()], outer)

    torch.testing.assert_close(results(layer.wide), results(layer.packed), rtol=1e-10, atol=1e-12)


@given(st.integers(5, 14), st.integers(3, 8), st.integers(1, 3), st.integers(1, 2), st.integers(0, 2), st.booleans())
def test_the_fourier_convolution_has_the_results_and_gradients_of_pytorchs(
    height, time, stride, time_stride, pad, bias
):
    torch.manual_seed(0)
    conv = TallConv2d(2, 3, (5, 3), (stride, time_stride), (pad, 1), bias=bias).double()
    x = torch.randn(2, 2, height, time, dtype=torch.float64, requires_grad=True)

    def results(way):
        y = way(x)
        return y, *torch.autograd.grad(y.square().sum(), [x, *conv.parameters()])

    torch.testing.assert_close(results(conv.by_fourier_transform), results(conv.forward), rtol=1e-10, atol=1e-10)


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
