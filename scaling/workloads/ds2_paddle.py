"""The DeepSpeech2 behind PaddlePaddle's table of 1 to 16 GPUs: `model=ds2_paddle`."""

import dataclasses
import functools

import torch
from torch import Tensor, nn

from scaling.data.clips import CLASSES
from scaling.workloads.contract import Context, Workload
from scaling.workloads.speech.flops import flop_counter
from scaling.workloads.speech.frontend import Frontend, normalise_frames
from scaling.workloads.speech.graphs import GraphRunner
from scaling.workloads.speech.loops import Runner, run_directly
from scaling.workloads.speech.recurrence import ClampedBidirectional
from scaling.workloads.speech.workload import speech_workload

RELU_CEILING = 24.0


class PaddleDeepSpeech2(nn.Module):
    """DeepSpeech2 with plain recurrent layers, which have a clipped ReLU and concatenate their two directions."""

    def __init__(
        self, conv_channels: int, time_stride: int, hidden_size: int, rnn_layers: int, run: Runner = run_directly
    ) -> None:
        super().__init__()
        self.frontend = Frontend(conv_channels, time_stride, bias=False, ceiling=RELU_CEILING)
        input_sizes = [self.frontend.output_size] + [2 * hidden_size] * (rnn_layers - 1)
        # One projection serves both directions of a layer.
        self.projections = nn.ModuleList(nn.Linear(size, hidden_size, bias=False) for size in input_sizes)
        self.norms = nn.ModuleList(nn.BatchNorm1d(hidden_size) for _ in input_sizes)
        self.rnns = nn.ModuleList(ClampedBidirectional(hidden_size, RELU_CEILING, run) for _ in input_sizes)
        self.output = nn.Linear(2 * hidden_size, CLASSES)

    def forward(self, audio: Tensor, audio_lengths: list[int]) -> tuple[Tensor, Tensor]:
        """Return the logits as (time, batch, classes), and each clip's number of frames before padding, on the CPU."""
        x, layout = self.frontend(audio, audio_lengths)  # (time, batch, features)
        for projection, norm, rnn in zip(self.projections, self.norms, self.rnns, strict=True):
            x = rnn(normalise_frames(norm, projection(x)), layout)
        return self.output(x), layout.lengths


def build(
    ctx: Context, *, conv_channels: int, time_stride: int, hidden_size: int, rnn_layers: int, lr: float
) -> Workload:
    """Return the workload that trains PaddlePaddle's DeepSpeech2 with Adam on the study's speech clips."""
    run: Runner = GraphRunner() if ctx.cuda_graphs else run_directly
    model = PaddleDeepSpeech2(conv_channels, time_stride, hidden_size, rnn_layers, run)
    optimizer = functools.partial(torch.optim.Adam, lr=lr, fused=True)
    workload = speech_workload(ctx, model, optimizer, flop_counter(model, model.frontend))
    return dataclasses.replace(workload, cuda_graphs=ctx.cuda_graphs)
