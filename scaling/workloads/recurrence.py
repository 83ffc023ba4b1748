"""Bidirectional recurrent layers over a padded batch: (time, batch, features) in, and zero on the padding out."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from scaling.workloads import cells
from scaling.workloads.eager import uncompiled
from scaling.workloads.frontend import Lengths, real_frames

CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "rnn": nn.RNN}


def reverse_each_clip(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverses each clip within its own length, and leaves the padding at the end. It is its own inverse.

    A plain flip would make the backward direction read the padding first.
    """
    frames, batch = x.shape[:2]
    time = torch.arange(frames, device=x.device)[:, None]
    source = torch.where(time < lengths, lengths - 1 - time, time)  # (time, batch)
    rows = source * batch + torch.arange(batch, device=x.device)
    return x.flatten(0, 1).index_select(0, rows.flatten()).view(x.shape)


def zero_padding(x: Tensor, lengths: Tensor) -> Tensor:
    return x * real_frames(lengths, len(x)).T[:, :, None]


class SummedBidirectional(nn.Module):
    """One of PyTorch's own cells in both directions, summed."""

    def __init__(self, cell: str, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.cell = cell
        self.rnn: nn.RNNBase = CELLS[cell](input_size, hidden_size, bidirectional=True)

    @uncompiled
    def forward(self, x: Tensor, lengths: Lengths) -> Tensor:
        return self.packed(x, lengths) if x.is_cuda else self.unpacked(x, lengths)

    def packed(self, x: Tensor, lengths: Lengths) -> Tensor:
        """Stock cuDNN, which skips the padding. The clips must be sorted, longest first."""
        if x.dtype == torch.bfloat16:  # torch would fall back to a loop over frames. Autocast picks cuDNN's own dtype
            x = x.float()
        output, _ = self.rnn(pack_padded_sequence(x, lengths.host))
        both, _ = pad_packed_sequence(output, total_length=len(x))  # (time, batch, 2 x hidden)
        forward, backward = both.chunk(2, dim=2)
        return forward + backward

    def unpacked(self, x: Tensor, lengths: Lengths) -> Tensor:
        """The same result from two one-way passes. On CPU, packing rules out the fused LSTM kernel."""
        both = (x, reverse_each_clip(x, lengths.device))
        forward, backward = self._lstms(both) if self.cell == "lstm" else self._own_cell(both).unbind(0)
        return zero_padding(forward + reverse_each_clip(backward, lengths.device), lengths.device)

    def _lstms(self, both: tuple[Tensor, Tensor]) -> list[Tensor]:
        """What a one-way nn.LSTM calls, on each direction's weights."""
        zero = both[0].new_zeros(1, both[0].size(1), self.rnn.hidden_size)
        options = (True, 1, 0.0, self.training, False, False)  # biases, layers, dropout, train, two-way, batch first
        weights = zip(*map(self._pair, ("weight_ih", "weight_hh", "bias_ih", "bias_hh")), strict=True)
        return [torch.lstm(x, (zero, zero), own, *options)[0] for x, own in zip(both, weights, strict=True)]

    def _own_cell(self, both: tuple[Tensor, Tensor]) -> Tensor:
        x, input_bias = torch.stack(both), torch.stack(self._pair("bias_ih"))[:, None]
        inputs = torch.baddbmm(input_bias, x.flatten(1, 2), torch.stack(self._pair("weight_ih")).mT)
        inputs = inputs.unflatten(1, x.shape[1:3])  # (direction, time, batch, gates)
        weight, bias = torch.stack(self._pair("weight_hh")).mT, torch.stack(self._pair("bias_hh"))[:, None]
        if self.cell == "gru":
            return cells.gru(inputs, weight, bias)
        return cells.elman(inputs + bias[:, None].to(inputs.dtype), weight, ceiling=None)

    def _pair(self, name: str) -> list[Tensor]:
        return [getattr(self.rnn, f"{name}_l0{direction}") for direction in ("", "_reverse")]


class ClampedBidirectional(nn.Module):
    """h = clamp(x + W h + b, 0, ceiling) in both directions, concatenated. cuDNN has no such cell."""

    def __init__(self, size: int, ceiling: float, run: cells.Runner = cells.directly) -> None:
        super().__init__()
        self.ceiling, self.run = ceiling, run
        bound = 1 / math.sqrt(size)
        # (direction x from, to). PowerSGD would take a third dimension for a matrix of two rows, and not compress it.
        self.weight = nn.Parameter(torch.empty(2 * size, size).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(2, 1, size))

    def forward(self, x: Tensor, lengths: Lengths) -> Tensor:
        inputs = torch.stack([x, reverse_each_clip(x, lengths.device)]) + self.bias[:, None].to(x.dtype)
        forward, backward = cells.elman(inputs, self.weight.unflatten(0, (2, -1)), self.ceiling, self.run).unbind(0)
        return zero_padding(torch.cat([forward, reverse_each_clip(backward, lengths.device)], dim=2), lengths.device)
