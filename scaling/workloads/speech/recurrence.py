"""Bidirectional recurrent layers over a padded batch: (time, batch, features) in, and zero on the padding out."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from scaling.eager import uncompiled
from scaling.workloads.speech import loops
from scaling.workloads.speech.layout import FrameLayout, pack, pad, reverse_each_clip, zero_padding
from scaling.workloads.speech.products import is_worth_packing
from scaling.workloads.speech.wide_lstm import wide_lstm

CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}
KERNEL_NAMES = {"lstm": "lstm", "gru": "gru", "rnn": "rnn_tanh"}  # the functions of torch behind those modules


class _Weights(NamedTuple):
    """One direction's parameters of a recurrent layer, in the order in which torch's kernels take them."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor
    bias_hh: Tensor


class SummedBidirectional(nn.Module):
    """A bidirectional LSTM, GRU or plain RNN whose two directions are summed.

    `packed`, `wide`, `padded` and `looped` all give the same result. Which is fastest depends on device and size.
    """

    def __init__(self, cell: str, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.cell = cell
        self.rnn: nn.RNNBase = CELLS[cell](input_size, hidden_size, bidirectional=True)
        self.padded_rnn = False  # set by tune.padded_rnn

    @uncompiled
    def forward(self, x: Tensor, layout: FrameLayout) -> Tensor:
        """Return the sum of both directions' states: (time, batch, features) -> (time, batch, hidden)."""
        return self.on_cpu(x, layout) if x.is_cpu else self.on_gpu(x, layout)

    def on_cpu(self, x: Tensor, layout: FrameLayout) -> Tensor:
        """Return the bidirectional layer's output, from the implementation that is fastest on the CPU.

        A GRU or a plain RNN uses our own loop, as torch has no fused CPU kernel for them. A large LSTM uses our own
        code too, as torch's kernel cannot skip padding and is slow with a large weight. A small LSTM uses that kernel.
        """
        if self.cell != "lstm":
            return self.looped(x, layout)
        if is_worth_packing(self._weights(reverse=False).weight_hh):
            return self.wide(x, layout)
        return self.padded(x, layout)

    def on_gpu(self, x: Tensor, layout: FrameLayout) -> Tensor:
        """Return the layer's output from cuDNN, on the packed clips or, under tune.padded_rnn, on the padded batch."""
        # With bf16 input, torch may use a slow loop over frames. Autocast turns fp32 into a dtype that cuDNN supports.
        if x.dtype == torch.bfloat16:
            x = x.float()
        return self.padded(x, layout) if self.padded_rnn else self.packed(x, layout)

    def packed(self, x: Tensor, layout: FrameLayout) -> Tensor:
        """Return the sum of both directions' states, from one bidirectional call that skips the padding.

        We pack the batch ourselves: PyTorch's functions copy a slice for each length, and in backward the whole tensor.
        """
        # torch's RNN returns (packed output, final state).
        both = self.rnn(PackedSequence(pack(x, layout), layout.batch_sizes))[0].data  # (real rows, 2 x hidden)
        forward, backward = both.chunk(2, dim=1)
        return pad(forward + backward, layout)

    def wide(self, x: Tensor, layout: FrameLayout) -> Tensor:
        """Return the sum of both directions' states, from our own LSTM for large weights on the CPU.

        It skips the padding, and does one direction at a time, so that the weight stays in the cache.
        """
        rows = pack(x, layout)  # (real rows, features)
        batch_sizes = layout.batch_sizes.tolist()
        forward = wide_lstm(rows, batch_sizes, self._weights(reverse=False), reverse=False)
        backward = wide_lstm(rows, batch_sizes, self._weights(reverse=True), reverse=True)
        return pad(forward + backward, layout)

    def padded(self, x: Tensor, layout: FrameLayout) -> Tensor:
        """Return the sum of both directions' states, from two one-way calls of torch's kernel on the padded batch.

        Torch considers cuDNN's fast persistent kernel only for one-way calls on a padded batch.
        """
        reversed_x = reverse_each_clip(x, layout)
        forward = self._one_way(x, self._weights(reverse=False))
        backward = self._one_way(reversed_x, self._weights(reverse=True))
        del reversed_x  # frees its memory, unless autograd has saved it
        return zero_padding(forward + reverse_each_clip(backward, layout), layout)

    def looped(self, x: Tensor, layout: FrameLayout) -> Tensor:
        """Return the sum of both directions' states, from our own loop over the frames of a GRU or a plain RNN."""
        both = torch.stack([x, reverse_each_clip(x, layout)])  # (direction, time, batch, features)
        input_bias = self._stacked("bias_ih")[:, None]
        inputs = torch.baddbmm(input_bias, both.flatten(1, 2), self._stacked("weight_ih").mT)
        inputs = inputs.unflatten(1, x.shape[:2])  # (direction, time, batch, gates)
        weight = self._stacked("weight_hh").mT  # (direction, hidden, gates)
        bias = self._stacked("bias_hh")[:, None]  # (direction, 1, gates)
        if self.cell == "gru":
            states = loops.gru(inputs, weight, bias)
        else:  # A plain tanh RNN, whose recurrent bias can be added to the inputs beforehand.
            states = loops.elman(inputs + bias[:, None].to(inputs.dtype), weight, ceiling=None)
        forward, backward = states.unbind(0)
        return zero_padding(forward + reverse_each_clip(backward, layout), layout)

    def _one_way(self, x: Tensor, weights: _Weights) -> Tensor:
        """Return the states of one direction, as (time, batch, hidden), from torch's kernel for this layer's cell."""
        # Cast the input here. If autocast did it, torch would pick a bf16 kernel that the processor may lack.
        if x.is_cpu and torch.is_autocast_enabled("cpu"):
            x = x.to(torch.get_autocast_dtype("cpu"))
        zeros = x.new_zeros(1, x.size(1), self.rnn.hidden_size)
        initial_state = (zeros, zeros) if self.cell == "lstm" else zeros
        kernel: Callable[..., tuple[Tensor, ...]] = getattr(torch, KERNEL_NAMES[self.cell])
        states, *_ = kernel(
            x,
            initial_state,
            tuple(weights),
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=self.training,
            bidirectional=False,
            batch_first=False,
        )
        return states

    def _weights(self, *, reverse: bool) -> _Weights:
        """Return the parameters of the forward direction or, with `reverse`, of the backward one."""
        suffix = "_l0_reverse" if reverse else "_l0"
        return _Weights._make(getattr(self.rnn, name + suffix) for name in _Weights._fields)

    def _stacked(self, name: str) -> Tensor:
        """Return both directions' parameters of this name, such as "weight_ih", stacked along a new first dimension."""
        return torch.stack([getattr(self.rnn, f"{name}_l0"), getattr(self.rnn, f"{name}_l0_reverse")])


class ClampedBidirectional(nn.Module):
    """A plain RNN, h = clamp(x + W h + b, 0, ceiling), in both directions. cuDNN has no such cell."""

    def __init__(self, size: int, ceiling: float, run: loops.Runner = loops.run_directly) -> None:
        super().__init__()
        self.ceiling = ceiling
        self.run = run
        bound = 1 / math.sqrt(size)
        # Both directions' (size, size) matrices, one above the other. PowerSGD would treat a (2, size, size) tensor as
        # a matrix of two rows, and not compress its gradient.
        self.weight = nn.Parameter(torch.empty(2 * size, size).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(2, 1, size))

    def forward(self, x: Tensor, layout: FrameLayout) -> Tensor:
        """Return both directions' states, concatenated: (time, batch, size) -> (time, batch, 2 x size)."""
        inputs = torch.stack([x, reverse_each_clip(x, layout)]) + self.bias[:, None].to(x.dtype)
        weight = self.weight.unflatten(0, (2, -1))  # (direction, from, to)
        forward, backward = loops.elman(inputs, weight, self.ceiling, self.run).unbind(0)
        return zero_padding(torch.cat([forward, reverse_each_clip(backward, layout)], dim=2), layout)
