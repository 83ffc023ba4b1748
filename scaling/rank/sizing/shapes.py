"""The shapes of operators' results, from torch's kernels for the meta device and from rules of our own."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from scaling import torch_private

META = torch.device("meta")


class TensorForm(NamedTuple):
    """The shape, strides and dtype of a tensor, from which a fake one can be made."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorForm":
        return cls(tensor.shape, tensor.stride(), tensor.dtype)


class Shapes:
    """Tells the forms of operators' results. A call that is like an earlier one gets the earlier answer."""

    def __init__(self) -> None:
        self._answers: dict[Any, Any] = {}  # by the operator and the key of its arguments
        operators = torch_private.operators_without_meta_kernel()
        self._rules = {operator: SHAPE_RULES[name] for name, operator in operators.items()}

    def of_result(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Return the operator's result with a TensorForm in the place of each tensor."""
        call = (operator, _key_of(args), _key_of(list(kwargs.items())))
        if call not in self._answers:
            rule = self._rules.get(operator.overloadpacket, operator)
            meta_args = map_nested(_on_meta, args)
            meta_kwargs = {name: map_nested(_on_meta, value) for name, value in kwargs.items()}
            if "device" in meta_kwargs or not tensors_among(args):
                meta_kwargs["device"] = META
            self._answers[call] = map_nested(TensorForm.of, rule(*meta_args, **meta_kwargs))
        return self._answers[call]


def tensors_among(value: Any, kind: Any = Tensor) -> list[Any]:
    """Return the tensors, or the objects of another kind, in an operator's arguments or results."""
    if isinstance(value, kind):
        return [value]
    found = []
    if isinstance(value, list | tuple):
        for item in value:
            found += tensors_among(item, kind)
    return found


def map_nested(function: Callable[[Any], Any], value: Any, kind: Any = Tensor) -> Any:
    """Return an operator's arguments or results with `function` applied to each tensor, or object of another kind."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, list):
        return [map_nested(function, item, kind) for item in value]
    if isinstance(value, tuple):
        return tuple(map_nested(function, item, kind) for item in value)
    return value


def _on_meta(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=META)


def _key_of(argument: Any) -> Any:
    """Return a hashable key that is equal for two arguments only if an operator gives like results for them."""
    if isinstance(argument, Tensor):
        return TensorForm.of(argument)
    if isinstance(argument, list | tuple):
        return tuple(_key_of(item) for item in argument)
    if isinstance(argument, torch.ScriptObject):
        return id(argument)
    return type(argument), argument  # 1, 1.0 and True are equal, but may give results of different dtypes.


def _empty_real_fft(signal: Tensor, dimensions: list[int], normalization: int, one_sided: bool) -> Tensor:
    """Return an empty tensor like the Fourier transform of a real signal."""
    shape = list(signal.shape)
    if one_sided:
        last = dimensions[-1]
        shape[last] = shape[last] // 2 + 1
    return signal.new_empty(shape, dtype=torch.promote_types(signal.dtype, torch.complex64))


def _empty_ctc_loss(
    log_probabilities: Tensor, targets: Tensor, _frames: Any, lengths: Sequence[int] | Tensor, *other_args: Any
) -> tuple[Tensor, Tensor]:
    """Return empty tensors like the CTC operator's results: the losses, and the table that it keeps for backward."""
    frames, batch_size, _ = log_probabilities.shape
    if targets.ndim == 2:  # They are padded. Otherwise all the targets are joined end to end.
        longest_target = targets.size(1)
    elif isinstance(lengths, Tensor):  # Its values are unknown, and no target can be longer than the frames.
        longest_target = min(frames, len(targets))
    else:
        longest_target = max(lengths)
    losses = log_probabilities.new_empty(batch_size)
    table = log_probabilities.new_empty(batch_size, frames, 2 * longest_target + 1)  # A blank around each label.
    return losses, table


def _empty_ctc_gradient(loss_gradient: Tensor, log_probabilities: Tensor, *other_args: Any) -> Tensor:
    """Return an empty tensor like the gradient of the CTC loss."""
    return torch.empty_like(log_probabilities)


def _empty_packed_weight(weight: Tensor, *other_args: Any) -> Tensor:
    """Return an empty tensor like a weight that oneDNN has put in its own order."""
    return torch.empty_like(weight)


def _empty_linear_output(x: Tensor, weight: Tensor, *other_args: Any) -> Tensor:
    """Return an empty tensor like x @ weight.T."""
    return x.new_empty(*x.shape[:-1], len(weight))


# The results of the operators that torch cannot run on the meta device. The speech models use all of them.
SHAPE_RULES: dict[str, Callable[..., Any]] = {
    "real_fft": _empty_real_fft,
    "ctc_loss": _empty_ctc_loss,
    "ctc_loss_backward": _empty_ctc_gradient,
    "onednn_pack_weight": _empty_packed_weight,
    "onednn_linear": _empty_linear_output,
}
