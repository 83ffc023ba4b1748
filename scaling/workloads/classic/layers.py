"""Pieces that several of the models share."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, padding: int = 0) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, padding), nn.ReLU(inplace=True))


def dense(*widths: int, dropout: float = 0.0) -> nn.Sequential:
    """Flattens its input. A ReLU follows each layer but the last."""
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True), *([nn.Dropout(dropout)] if dropout else [])]
    return nn.Sequential(*layers, nn.Linear(widths[-2], widths[-1]))


def vgg(convs_by_stage: Sequence[int], classes: int) -> nn.Sequential:
    layers, channels = list[nn.Module](), 3
    for width, convs in zip((64, 128, 256, 512, 512), convs_by_stage, strict=True):
        layers += [
            *(conv(width if place else channels, width, 3, padding=1) for place in range(convs)),
            nn.MaxPool2d(2),
        ]
        channels = width
    return nn.Sequential(*layers, dense(512 * 7 * 7, 4096, 4096, classes))


class Branches(nn.ModuleList):
    """Each is given the same input, and their channels are joined."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], dim=1)


class Lstm(nn.LSTM):
    """From (batch, time, features) to the output at each step or, with `last`, to each direction's final state."""

    def __init__(self, inputs: int, hidden: int, *, last: bool, bidirectional: bool = False) -> None:
        super().__init__(inputs, hidden, batch_first=True, bidirectional=bidirectional)
        self._last = last

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        outputs, (final, _) = super().forward(x)
        return final.transpose(0, 1).flatten(1) if self._last else outputs
