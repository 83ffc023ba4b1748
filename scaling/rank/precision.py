"""The precision that a rank trains in, and what its layers really put out."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from scaling import torch_private
from scaling.rank.probes.environment import describe_gpu
from scaling.rank.strategies.protocol import local_optimizer
from scaling.record.spec import Spec, auto_precision

AUTOCAST_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
MIN_CONVOLUTION_KERNEL_DIMENSIONS = 4  # A weight with this many is taken for the kernel of a convolution.


def precision_for(model: nn.Module, spec: Spec, device: torch.device) -> str:
    """Return the precision in which to train the model.

    It is the spec's, except where precision=auto was resolved to bf16 and the model turns out to have a recurrent
    layer. The launcher resolves `auto` without seeing the model.
    """
    if not spec.requested.is_auto("precision") or device.type != "cuda":
        return spec.training.precision
    if spec.training.precision == "bf16" and has_recurrent_layer(model):
        precisions = describe_gpu(device).precisions
        return auto_precision(precisions, has_rnn=True, compression=spec.training.ddp.compression)
    return spec.training.precision


def has_recurrent_layer(model: nn.Module) -> bool:
    return any(isinstance(layer, nn.RNNBase) for layer in model.modules())


def zero_fused_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Create fused SGD's momentum buffers, filled with zeros.

    SGD itself leaves them uninitialized until its first update, and would go on to use them so if an fp16 overflow
    skipped that update.
    """
    local = local_optimizer(optimizer)
    for group in local.param_groups:
        if group.get("fused") and group.get("momentum"):
            for weight in group["params"]:
                local.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))


def allow_tf32(allowed: bool) -> None:
    """Allow or forbid TF32 in float32 matrix products, convolutions and recurrent layers.

    cuDNN uses TF32 unless told otherwise, which would make precision=fp32 untrue. torch 2.9 brought a second set of
    switches. Both are set, since its compiler still reads the first, and fails if they differ.
    """
    cudnn: Any = torch.backends.cudnn
    matmul: Any = torch.backends.cuda.matmul
    cudnn.allow_tf32 = allowed
    matmul.allow_tf32 = allowed
    if hasattr(matmul, "fp32_precision"):
        for backend in (cudnn.conv, cudnn.rnn, matmul):
            backend.fp32_precision = "tf32" if allowed else "ieee"


def products_use_tf32(device: torch.device) -> bool:
    """Return whether matrix products of float32 tensors run in TF32."""
    matmul: Any = torch.backends.cuda.matmul
    return _has_tf32(device) and _allows_tf32(matmul, fallback=matmul)


def cudnn_uses_tf32(layers: Iterable[nn.Module], weights: Iterable[torch.Tensor], device: torch.device) -> bool:
    """Return whether a model's float32 convolutions or recurrent layers run in TF32, as they do by default."""
    cudnn: Any = torch.backends.cudnn
    if torch.version.hip:  # MIOpen stands in for cuDNN there, and keeps to float32 though these switches are on.
        return False
    if not (_has_tf32(device) and cudnn.enabled):
        return False
    layers = list(layers)
    has_rnn = any(isinstance(layer, nn.RNNBase) for layer in layers)
    has_convolution = any(torch_private.is_convolution(layer) for layer in layers)
    # A convolution that is called as a function has no layer, and shows only in its weight.
    has_kernel = any(weight.ndim >= MIN_CONVOLUTION_KERNEL_DIMENSIONS for weight in weights)
    conv_settings = getattr(cudnn, "conv", None)  # Releases before torch 2.9 have only cuDNN's overall switch.
    if (has_convolution or has_kernel) and _allows_tf32(conv_settings, fallback=cudnn):
        return True
    rnn_settings = getattr(cudnn, "rnn", None)
    return has_rnn and _allows_tf32(rnn_settings, fallback=cudnn)


def _has_tf32(device: torch.device) -> bool:
    """Return whether the device is a GPU that can compute in TF32."""
    return device.type == "cuda" and "tf32" in describe_gpu(device).precisions


def _allows_tf32(settings: Any, fallback: Any) -> bool:
    """Return whether TF32 is allowed, by `settings.fp32_precision` or, before torch 2.9, by `fallback.allow_tf32`.

    Where both exist, reading `allow_tf32` raises an error if a script has set only `fp32_precision`.
    """
    if hasattr(settings, "fp32_precision"):
        return bool(settings.fp32_precision == "tf32")
    return bool(fallback.allow_tf32)


def note_dtype(dtypes: dict[str, str], module: nn.Module, inputs: Any, output: Any) -> None:
    """Record the dtype of a layer's first output in `dtypes`, under the name of the layer's class.

    This is a forward hook. It is needed because autocast does not always give the dtype that was asked for.
    """
    while isinstance(output, tuple | list) and output:
        output = output[0]
    if isinstance(output, torch.Tensor) and output.is_floating_point():
        dtypes[type(module).__name__] = str(output.dtype).removeprefix("torch.")
