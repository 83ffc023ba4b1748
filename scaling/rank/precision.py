"""The precision that a rank trains in, and what its layers really put out."""

from typing import Any

import torch
from torch import nn

from scaling.record.spec import Spec, auto_precision

AUTOCAST_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def precision_for(model: nn.Module, spec: Spec, device: torch.device) -> str:
    """The launcher settled `auto` without seeing the model."""
    if not spec.says("precision", "auto") or device.type != "cuda":
        return spec.training.precision
    has_rnn = any(isinstance(layer, nn.RNNBase) for layer in model.modules())
    if spec.training.precision == "bf16" and has_rnn:
        return auto_precision(8, has_rnn=True, compression=spec.training.ddp.compression)
    return spec.training.precision


def allow_tf32(allowed: bool) -> None:
    """cuDNN uses TF32 unless told otherwise, which would make precision=fp32 untrue.

    torch 2.9 brought a second switch. Both are set, since its compiler still reads the first, and fails if they differ.
    """
    cudnn: Any = torch.backends.cudnn
    matmul: Any = torch.backends.cuda.matmul
    cudnn.allow_tf32 = matmul.allow_tf32 = allowed
    if hasattr(matmul, "fp32_precision"):
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = matmul.fp32_precision = "tf32" if allowed else "ieee"


def uses_tf32() -> bool:
    """For matrix products. Reading the first switch fails once the second has been used alone."""
    newer = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    return bool(newer == "tf32" or (newer is None and torch.backends.cuda.matmul.allow_tf32))


def note_dtype(dtypes: dict[str, str], module: nn.Module, inputs: Any, output: Any) -> None:
    """A forward hook. Autocast does not always give the dtype that was asked for."""
    while isinstance(output, tuple | list) and output:
        output = output[0]
    if isinstance(output, torch.Tensor) and output.is_floating_point():
        dtypes[type(module).__name__] = str(output.dtype).removeprefix("torch.")
