"""Applying the performance switches, which are the `tune.*` keys, to a model.

A switch that can take no effect fails the launch, so that no curve is labelled with a switch that did nothing.
"""

from typing import Any

import torch
from torch import nn

from scaling.errors import UsageError
from scaling.record.spec import PerformanceSwitches
from scaling.workloads.contract import Workload

CONV2D_KERNEL_DIMENSIONS = 4


def apply_switches(workload: Workload, switches: PerformanceSwitches) -> None:
    """Put the workload's model in training mode, and apply the switches that must be set before it is wrapped."""
    model = workload.model.train()
    if switches.cudnn_benchmark:
        torch.backends.cudnn.benchmark = True
    if switches.cuda_graphs and not workload.cuda_graphs:
        raise UsageError(
            "tune.cuda_graphs=true, but this model records no CUDA graph. Of the built-in ones, ds2_paddle does. "
            "Leave the key out."
        )
    if switches.padded_rnn:
        _use_padded_rnn(model)
    if switches.channels_last:
        _use_channels_last(model)


def _use_padded_rnn(model: nn.Module) -> None:
    """Switch on `padded_rnn` in each layer that has that attribute. Raise UsageError if no layer has."""
    layers: list[Any] = [layer for layer in model.modules() if hasattr(layer, "padded_rnn")]
    if not layers:
        raise UsageError("tune.padded_rnn=true, but it is for the layers of ds2 and ds2_tiny. Leave the key out.")
    for layer in layers:
        layer.padded_rnn = True


def _use_channels_last(model: nn.Module) -> None:
    """Store the kernels of the 2-D convolutions with channels last. Their outputs then take that format too."""
    kernels = [parameter for parameter in model.parameters() if parameter.ndim == CONV2D_KERNEL_DIMENSIONS]
    if not kernels:
        raise UsageError("tune.channels_last=true, but the model has no 2-D convolution. Leave the key out.")
    for kernel in kernels:
        kernel.data = kernel.data.to(memory_format=torch.channels_last)
