"""The floating-point operations of a training step, by formula: PyTorch's counter sees none in a fused LSTM.

Only products are counted, at two operations for each multiply-add, and not on padding.
"""

from collections.abc import Callable, Sequence

from torch import nn

from scaling.data.clips import output_frames
from scaling.workloads.speech.frontend import BINS, Frontend

FLOPS_PER_MULTIPLY_ADD = 2
PRODUCTS_PER_WEIGHT = 3  # forward, for the weight's gradient, and for its input's gradient


def flop_counter(model: nn.Module, frontend: Frontend) -> Callable[[Sequence[int]], float]:
    """Return a function from the lengths of a batch's clips, in audio samples, to the operations of a step on it."""
    per_frame = flops_per_frame(model, frontend)
    time_stride = frontend.time_stride

    def count_flops(lengths: Sequence[int]) -> float:
        return per_frame * sum(output_frames(samples, time_stride) for samples in lengths)

    return count_flops


def flops_per_frame(model: nn.Module, frontend: Frontend) -> int:
    """Return the floating-point operations of the forward and backward passes for one frame of the model's output."""
    multiply_adds = 0
    bins = BINS
    for index, conv in enumerate(frontend.convs):
        assert isinstance(conv, nn.Conv2d)
        bins = (bins + 1) // 2  # each convolution has a stride of 2 in frequency
        products = PRODUCTS_PER_WEIGHT  # for the output, the weight's gradient and the input's gradient
        if index == 0:
            products -= 1  # the first convolution's input needs no gradient
        multiply_adds += products * conv.weight.numel() * bins
    for name, parameter in model.named_parameters():
        if "weight" in name and parameter.ndim == 2:  # a recurrent or linear matrix, applied once per frame
            multiply_adds += PRODUCTS_PER_WEIGHT * parameter.numel()
    return FLOPS_PER_MULTIPLY_ADD * multiply_adds
