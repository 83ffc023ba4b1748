"""DeepSpeech2 in the shape that PyTorch users know: `model=ds2` and `model=ds2_tiny`."""

import functools

import torch
from torch import Tensor, nn

from scaling.data.clips import CLASSES
from scaling.workloads.contract import Context, Workload
from scaling.workloads.speech.flops import flop_counter
from scaling.workloads.speech.frontend import Frontend, normalise_frames
from scaling.workloads.speech.recurrence import SummedBidirectional
from scaling.workloads.speech.workload import speech_workload

RELU_CEILING = 20.0
MAX_CHANNELS_FOR_CHANNELS_LAST = 16


class DeepSpeech2(nn.Module):
    """Two convolutions, bidirectional recurrent layers with batch norms, and a linear layer to characters."""

    def __init__(self, conv_channels: int, time_stride: int, hidden_size: int, rnn_layers: int, cell: str) -> None:
        super().__init__()
        self.frontend = Frontend(conv_channels, time_stride, bias=True, ceiling=RELU_CEILING)
        input_sizes = [self.frontend.output_size] + [hidden_size] * (rnn_layers - 1)
        self.rnns = nn.ModuleList(SummedBidirectional(cell, size, hidden_size) for size in input_sizes)
        self.norms = nn.ModuleList(nn.BatchNorm1d(hidden_size) for _ in input_sizes)
        self.output = nn.Linear(hidden_size, CLASSES, bias=False)

    def forward(self, audio: Tensor, audio_lengths: list[int]) -> tuple[Tensor, Tensor]:
        """Return the logits as (time, batch, classes), and each clip's number of frames before padding, on the CPU."""
        x, layout = self.frontend(audio, audio_lengths)  # (time, batch, features)
        for rnn, norm in zip(self.rnns, self.norms, strict=True):
            x = normalise_frames(norm, rnn(x, layout))
        return self.output(x), layout.lengths


def build(
    ctx: Context, *, conv_channels: int, time_stride: int, hidden_size: int, rnn_layers: int, cell: str, lr: float
) -> Workload:
    """Return the workload that trains DeepSpeech2 with AdamW on the study's speech clips."""
    model = DeepSpeech2(conv_channels, time_stride, hidden_size, rnn_layers, cell)
    # On the CPU, narrow convolutions run faster as channels-last, and wide ones gain nothing.
    model.frontend.channels_last = ctx.device.type == "cpu" and conv_channels <= MAX_CHANNELS_FOR_CHANNELS_LAST
    optimizer = functools.partial(torch.optim.AdamW, lr=lr, fused=True)
    return speech_workload(ctx, model, optimizer, flop_counter(model, model.frontend))
