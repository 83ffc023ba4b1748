"""Bidirectional recurrent layers over a padded batch: (time, batch, features) in, and zero on the padding out."""

import math

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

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
        """The same result from two one-way passes. On CPU, packing rules out the fused kernels."""
        forward = self._one_way(x, "")
        backward = reverse_each_clip(self._one_way(reverse_each_clip(x, lengths.device), "_reverse"), lengths.device)
        return zero_padding(forward + backward, lengths.device)

    def _one_way(self, x: Tensor, direction: str) -> Tensor:
        """What a one-way nn.LSTM, GRU or RNN calls, on one direction's weights."""
        weights = [
            getattr(self.rnn, f"{name}_l0{direction}") for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        ]
        zero = x.new_zeros(1, x.size(1), self.rnn.hidden_size)
        options = (True, 1, 0.0, self.training, False, False)  # biases, layers, dropout, train, two-way, batch first
        if self.cell == "lstm":
            return torch.lstm(x, (zero, zero), weights, *options)[0]
        return (torch.gru if self.cell == "gru" else torch.rnn_tanh)(x, zero, weights, *options)[0]


class ClampedBidirectional(nn.Module):
    """h = clamp(x + W h + b, 0, ceiling) in both directions, concatenated. cuDNN has no such cell."""

    def __init__(self, size: int, ceiling: float) -> None:
        super().__init__()
        self.ceiling = ceiling
        bound = 1 / math.sqrt(size)
        self.weight = nn.Parameter(torch.empty(2, size, size).uniform_(-bound, bound))  # (direction, from, to)
        self.bias = nn.Parameter(torch.zeros(2, 1, size))

    def forward(self, x: Tensor, lengths: Lengths) -> Tensor:
        weight = self.weight.to(x.dtype)  # under autocast, one cast for all time steps
        inputs = torch.stack([x, reverse_each_clip(x, lengths.device)], dim=1) + self.bias.to(x.dtype)
        state = x.new_zeros(inputs.shape[1:])  # (direction, batch, size)
        states = []
        for frame in inputs.unbind(0):
            state = torch.baddbmm(frame, state, weight).clamp(0.0, self.ceiling)
            states.append(state)
        forward, backward = torch.stack(states).unbind(1)
        return zero_padding(torch.cat([forward, reverse_each_clip(backward, lengths.device)], dim=2), lengths.device)
