"""The DeepSpeech2 behind PaddlePaddle's table of 1 to 16 GPUs: `model=ds2_paddle`."""

import dataclasses
import functools

import torch
from torch import Tensor, nn

from scaling.data.clips import CLASSES
from scaling.workloads.contract import Context, Workload
from scaling.workloads.speech.batches import speech_workload
from scaling.workloads.speech.flops import flop_counter
from scaling.workloads.speech.frontend import Frontend, normalise_frames
from scaling.workloads.speech.graphs import GraphRunner
from scaling.workloads.speech.loops import Runner, directly
from scaling.workloads.speech.recurrence import ClampedBidirectional

CEILING = 24.0


class PaddleDeepSpeech2(nn.Module):
    def __init__(
        self, conv_channels: int, time_stride: int, hidden_size: int, rnn_layers: int, run: Runner = directly
    ) -> None:
        super().__init__()
        self.frontend = Frontend(conv_channels, time_stride, bias=False, ceiling=CEILING)
        input_sizes = [self.frontend.output_size] + [2 * hidden_size] * (rnn_layers - 1)
        # One projection serves both directions of a layer.
        self.projections = nn.ModuleList(nn.Linear(size, hidden_size, bias=False) for size in input_sizes)
        self.norms = nn.ModuleList(nn.BatchNorm1d(hidden_size) for _ in input_sizes)
        self.rnns = nn.ModuleList(ClampedBidirectional(hidden_size, CEILING, run) for _ in input_sizes)
        self.output = nn.Linear(2 * hidden_size, CLASSES)

    def forward(self, audio: Tensor, audio_lengths: list[int]) -> tuple[Tensor, Tensor]:
        """Logits as (time, batch, classes), and each clip's real frames, on the host."""
        x, layout = self.frontend(audio, audio_lengths)
        for projection, norm, rnn in zip(self.projections, self.norms, self.rnns, strict=True):
            x = rnn(normalise_frames(norm, projection(x)), layout)
        return self.output(x), layout.lengths


def build(
    ctx: Context, *, conv_channels: int, time_stride: int, hidden_size: int, rnn_layers: int, lr: float
) -> Workload:
    model = PaddleDeepSpeech2(
        conv_channels, time_stride, hidden_size, rnn_layers, GraphRunner() if ctx.cuda_graphs else directly
    )
    optimizer = functools.partial(torch.optim.Adam, lr=lr, fused=True)
    workload = speech_workload(ctx, model, optimizer, flop_counter(model, model.frontend))
    return dataclasses.replace(workload, cuda_graphs=ctx.cuda_graphs)
