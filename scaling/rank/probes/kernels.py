"""Stand-ins for the kernels whose memory fake CPU tensors would get wrong. Only the sizing process installs them."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from scaling import torch_private
from scaling.rank.patching import wrapped

# The positions of `attn_mask` and `dropout_p` among the arguments of scaled_dot_product_attention.
MASK_POSITION = 3
DROPOUT_POSITION = 4
# Those of torch.lstm and its like after the input, in order. Only a packed sequence has the first.
RECURRENT_PARAMETERS = ("batch_sizes", "hx", "params", "has_biases", "num_layers", "dropout", "train", "bidirectional")
# The functions that CUDA's autocast runs in float32, and the CPU's does not. F.softmax calls the tensor's method.
FLOAT32_UNDER_AUTOCAST: dict[Any, str] = {
    F: "layer_norm group_norm softplus normalize",
    torch: "softmax log_softmax pow exp log rsqrt cumsum",
    Tensor: "softmax log_softmax pow __pow__ exp log rsqrt cumsum",
}


@dataclass(frozen=True)
class SavedPerFrame:
    """The number of vectors that a fused recurrent layer saves of each frame, for its backward pass."""

    hidden_vectors: int  # of the hidden size
    wide_vectors: int = 0  # of the hidden size or the input's size, whichever is larger

    def elements(self, hidden_size: int, input_size: int) -> int:
        """Return the number of elements that one layer saves of a frame, in one direction."""
        return self.hidden_vectors * hidden_size + self.wide_vectors * max(hidden_size, input_size)


SAVED_PER_FRAME = {
    # cuDNN's are estimates, from its gates and two states.
    "cuda": {
        "lstm": SavedPerFrame(6),
        "gru": SavedPerFrame(6),
        "rnn_tanh": SavedPerFrame(3),
        "rnn_relu": SavedPerFrame(3),
    },
    # oneDNN's were measured. It fuses only the LSTM.
    "cpu": {"lstm": SavedPerFrame(8, wide_vectors=7)},
}


@contextlib.contextmanager
def imitating_kernels(device: str, *, is_sharded: bool) -> Iterator[None]:
    """Inside the context, layers on the CPU hold the memory that they would hold on that device.

    `is_sharded` says that the model runs under FSDP.
    """
    with contextlib.ExitStack() as imitations:
        if device == "cuda":
            imitations.enter_context(_imitating_cuda_kernels())
        imitations.enter_context(_imitating_recurrent_kernels(device, is_sharded=is_sharded))
        yield


@contextlib.contextmanager
def _imitating_cuda_kernels() -> Iterator[None]:
    """Inside the context, dropout, attention, norms and softmax hold on the CPU what they hold on a GPU."""
    with contextlib.ExitStack() as patches:
        # Switch oneDNN's CPU kernels off, and restore that setting at the end.
        patches.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
        patches.enter_context(wrapped(F, "dropout", _dropout_with_byte_mask))
        patches.enter_context(wrapped(F, "scaled_dot_product_attention", _attention_without_dropout))
        for owner, names in FLOAT32_UNDER_AUTOCAST.items():
            for name in names.split():
                patches.enter_context(wrapped(owner, name, _in_float32_under_autocast))
        yield


@contextlib.contextmanager
def _imitating_recurrent_kernels(device: str, *, is_sharded: bool) -> Iterator[None]:
    """Inside the context, recurrent layers compute nothing, and hold what that device's fused kernels would hold.

    `is_sharded` says that the model runs under FSDP, where a recurrent layer's weights are not in one buffer.
    """
    with contextlib.ExitStack() as patches:
        # nn.RNN keeps a table of its kernels. Refresh it after patching, and again once the patches are undone.
        patches.callback(torch_private.refresh_plain_rnn_kernels)
        for name, saved in SAVED_PER_FRAME[device].items():
            stand_in = functools.partial(_recurrent_stand_in, saved=saved, device=device, is_sharded=is_sharded)
            for owner in torch_private.recurrent_kernel_owners():
                patches.enter_context(wrapped(owner, name, stand_in))
        torch_private.refresh_plain_rnn_kernels()
        yield


def _dropout_with_byte_mask(
    dropout: Any, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Apply dropout as a GPU does, with a mask that takes one byte for each element. This replaces F.dropout."""
    if not training or not p:
        return input
    output, _ = torch.native_dropout(input, p, True)
    return output


def _attention_without_dropout(attention: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """Call the attention function with a dropout of 0. With dropout, the CPU would hold the whole matrix of scores."""
    positional = list(args)
    if len(positional) > DROPOUT_POSITION:
        positional[DROPOUT_POSITION] = 0.0
    else:
        kwargs["dropout_p"] = 0.0
    mask = positional[MASK_POSITION] if len(positional) > MASK_POSITION else kwargs.get("attn_mask")
    if mask is None or not mask.requires_grad:
        return attention(*positional, **kwargs)
    # It would also do so for a mask that is learnt, as T5's bias is.
    if len(positional) > MASK_POSITION:
        positional[MASK_POSITION] = mask.detach()
    else:
        kwargs["attn_mask"] = mask.detach()
    output: Tensor = _WithMaskGradient.apply(attention(*positional, **kwargs), mask)
    return output


def _in_float32_under_autocast(function: Callable[..., Tensor], input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Call the function, on a float32 copy of its input if autocast is on. CUDA's autocast does so, the CPU's not."""
    is_16_bit = isinstance(input, Tensor) and input.dtype in (torch.float16, torch.bfloat16)
    if is_16_bit and torch.is_autocast_enabled("cpu"):
        input = input.float()
    return function(input, *args, **kwargs)


def _recurrent_stand_in(
    kernel: Any, x: Tensor, *args: Any, saved: SavedPerFrame, device: str, is_sharded: bool, **kwargs: Any
) -> tuple[Tensor, ...]:
    """Return an empty output and final states in the place of a fused recurrent kernel's, such as torch.lstm's.

    The kernel is not called, but as much is saved for the backward pass as it would save.
    """
    # Make all arguments positional, in the order of the kernel's signature.
    args += tuple(kwargs[name] for name in RECURRENT_PARAMETERS if name in kwargs)
    is_packed = isinstance(args[2], list | tuple)  # whether the list of weights comes third, instead of second
    if is_packed:  # A packed sequence has one more argument in front: its batch sizes.
        args = args[1:]
    initial_state, weights, _has_bias, layers, _dropout, _is_training, is_bidirectional, *_ = args
    states = list(initial_state) if isinstance(initial_state, list | tuple) else [initial_state]
    if torch.is_autocast_enabled("cpu"):
        x = x.to(torch.get_autocast_dtype("cpu"))
    cudnn_would_copy_weights = device == "cuda" and (is_sharded or weights[0].dtype != x.dtype)
    if cudnn_would_copy_weights:
        weights = _copy_for_cudnn(weights, x.dtype)
    hidden_size = states[0].size(-1)
    directions = 2 if is_bidirectional else 1
    saved_size = layers * directions * saved.elements(hidden_size, x.size(-1))
    output = _EmptyRecurrence.apply(x, hidden_size * directions, saved_size, *weights)
    # The final states are made of the output, so that a loss on them has a gradient too.
    final_states = [output.flatten()[:1].expand(state.shape).clone() for state in states]
    return output, *final_states


def _copy_for_cudnn(weights: Sequence[Tensor], dtype: torch.dtype) -> Sequence[Tensor]:
    """Return copies of the weights that lie in one buffer, such as cuDNN makes and keeps for the backward pass."""
    buffer = torch.cat([weight.flatten().to(dtype) for weight in weights])
    return torch.split(buffer, [weight.numel() for weight in weights])


class _WithMaskGradient(torch.autograd.Function):
    """Passes attention's output on, and gives its mask an empty gradient."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, mask: Tensor) -> Tensor:
        ctx.save_for_backward(mask)
        return output.view_as(output)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor]:
        (mask,) = ctx.saved_tensors
        return output_gradient, torch.empty_like(mask)


class _EmptyRecurrence(torch.autograd.Function):
    """An operation that computes nothing, and allocates what a fused recurrent kernel does."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, output_size: int, saved_size: int, *weights: Tensor) -> Tensor:
        """Return an empty output, and save `saved_size` elements of each frame for the backward pass."""
        frames = x.shape[:-1]
        output = x.new_empty(*frames, output_size)
        workspace = x.new_empty(*frames, saved_size)
        ctx.save_for_backward(x, output, workspace, *weights)
        return output

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        """Return empty gradients for the input and the weights, and None for the two sizes."""
        x, _output, _workspace, *weights = ctx.saved_tensors
        return torch.empty_like(x), None, None, *map(torch.empty_like, weights)
