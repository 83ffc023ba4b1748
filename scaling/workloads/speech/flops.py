"""The floating-point operations of a training step, by formula: PyTorch's counter sees none in a fused LSTM.

Only products are counted, at two operations for each multiply-add, and only on real frames.
"""

from collections.abc import Callable, Sequence

from torch import nn

from scaling.data.clips import output_frames
from scaling.workloads.speech.frontend import BINS, Frontend


def flop_counter(model: nn.Module, frontend: Frontend) -> Callable[[Sequence[int]], float]:
    """From the lengths of a batch's clips, in audio samples, to its operations."""
    per_frame, stride = flops_per_frame(model, frontend), frontend.time_stride
    return lambda lengths: per_frame * sum(output_frames(samples, stride) for samples in lengths)


def flops_per_frame(model: nn.Module, frontend: Frontend) -> int:
    """For a frame after the convolutions' stride. Each weight is used forward, for its own gradient, and for its
    input's gradient, which the first convolution has no need of.
    """
    total, bins = 0, BINS
    for layer, conv in enumerate(frontend.convs):
        assert isinstance(conv, nn.Conv2d)
        bins = (bins + 1) // 2
        total += (6 if layer else 4) * conv.weight.numel() * bins
    for name, parameter in model.named_parameters():
        if "weight" in name and parameter.ndim == 2:  # each of these matrices meets each frame once
            total += 6 * parameter.numel()
    return total
