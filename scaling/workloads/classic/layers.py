"""Pieces that several of the models share."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> nn.Sequential:
    """Return a 2D convolution followed by a ReLU."""
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, padding), nn.ReLU(inplace=True))


def dense(*widths: int, dropout: float = 0.0) -> nn.Sequential:
    """Return linear layers through these widths, on the flattened input.

    Each layer but the last is followed by a ReLU, and by dropout if that is above 0.
    """
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        if dropout:
            layers.append(nn.Dropout(dropout))
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))


def vgg(convs_by_stage: Sequence[int], classes: int) -> nn.Sequential:
    """Return a VGG network for images of 224 x 224, given the number of convolutions in each of its five stages."""
    layers: list[nn.Module] = []
    channels = 3
    for width, convs in zip((64, 128, 256, 512, 512), convs_by_stage, strict=True):
        for _ in range(convs):
            layers.append(conv(channels, width, 3, padding=1))
            channels = width
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, dense(512 * 7 * 7, 4096, 4096, classes))


class Branches(nn.ModuleList):
    """Parallel modules that are all given the same input, and whose outputs are concatenated along the channels."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], dim=1)


class Lstm(nn.LSTM):
    """An LSTM on (batch, time, features) that returns a single tensor, so that it fits into an nn.Sequential."""

    def __init__(self, inputs: int, hidden: int, *, last: bool, bidirectional: bool = False) -> None:
        super().__init__(inputs, hidden, batch_first=True, bidirectional=bidirectional)
        self._last = last

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """Return the LSTM's output at each step or, if it was made with `last`, each direction's final state."""
        outputs, (final_states, _) = super().forward(x)
        if self._last:
            return final_states.transpose(0, 1).flatten(1)  # (batch, directions x hidden)
        return outputs  # (batch, time, directions x hidden)
