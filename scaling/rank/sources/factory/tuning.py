"""The `tune` keys. A mode that did not take effect fails the launch, so that no curve carries its name in vain."""

from typing import Any

import torch

from scaling.errors import UsageError
from scaling.record.spec import Tuning
from scaling.workloads.contract import Workload


def prepare(workload: Workload, tune: Tuning) -> None:
    model = workload.model.train()
    if tune.cudnn_benchmark:
        torch.backends.cudnn.benchmark = True
    if tune.cuda_graphs and not workload.cuda_graphs:
        raise UsageError(
            "tune.cuda_graphs=true, but this model records no CUDA graph. Of the built-in ones, ds2_paddle does. "
            "Leave the key out."
        )
    if tune.padded_rnn:
        layers: list[Any] = [layer for layer in model.modules() if hasattr(layer, "padded_rnn")]
        if not layers:
            raise UsageError("tune.padded_rnn=true, but it is for the layers of ds2 and ds2_tiny. Leave the key out.")
        for layer in layers:
            layer.padded_rnn = True
    if tune.channels_last:
        kernels = [parameter for parameter in model.parameters() if parameter.ndim == 4]
        if not kernels:
            raise UsageError("tune.channels_last=true, but the model has no 2-D convolution. Leave the key out.")
        for kernel in kernels:  # a convolution's output follows its kernel
            kernel.data = kernel.data.to(memory_format=torch.channels_last)


def graphs_compiled() -> int:
    """By torch.compile, in this process."""
    from torch._dynamo.utils import counters

    return int(counters["stats"]["unique_graphs"])
