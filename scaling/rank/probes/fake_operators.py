"""Running torch's operators on fake tensors, which have shapes and no data, faster than torch does by itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from scaling import torch_private

aten = torch.ops.aten
PLAIN_VIEWS = {aten.view, aten.t, aten.transpose, aten.permute, aten.detach, aten.slice, aten.split, aten.as_strided}

Replay = Callable[[Any], Any]  # Takes an operator's arguments, and returns a result like that of an earlier call.


class TensorForm(NamedTuple):
    """The shape, strides and dtype of a tensor, from which another one without data can be made."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: Tensor) -> "TensorForm":
        return cls(tensor.shape, tensor.stride(), tensor.dtype)


class FakeOperators:
    """Gives the results of operators as fake CPU tensors.

    torch's fake mode takes half a millisecond for each operator. So views go round it, and a call that is like an
    earlier one, as in a model's repeated blocks, gets a result like the earlier one.
    """

    def __init__(self) -> None:
        self.mode = torch_private.new_fake_mode()
        self._fake_tensor_class = torch_private.fake_tensor_class()
        self._replays: dict[Any, Replay] = {}  # By the operator and the key of its arguments.
        operators = torch_private.operators_without_fake_kernel()
        self._shape_rules = {operator: SHAPE_RULES[name] for name, operator in operators.items()}

    def is_fake(self, tensor: Tensor) -> bool:
        return type(tensor) is self._fake_tensor_class

    def run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Return the operator's result as fake tensors, which have shapes and no data.

        torch's fake mode is slow, so it is avoided where possible. A simple view is taken on the meta device, and a
        call with the same shapes as an earlier one is answered by a cached function, its replay.
        """
        if operator.overloadpacket in PLAIN_VIEWS and operator.is_view:
            with torch_private.fake_tensors_as_meta(self.mode):
                return torch_private.map_tensors(self._fake_from_meta, operator(*args, **kwargs))
        call = (operator, self._cache_key((args, list(kwargs.items()))))
        if call in self._replays:
            return self._replays[call](args)
        # A shape rule is our own stand-in for an operator that torch cannot run on fake tensors.
        shape_rule = self._shape_rules.get(operator.overloadpacket)
        with self.mode:
            result = shape_rule(*args) if shape_rule else operator(*args, **kwargs)
        replay = self._replay_of(operator, args, result)
        if replay:
            self._replays[call] = replay
        return result

    def _replay_of(self, operator: Any, args: Any, result: Any) -> Replay | None:
        """Return a function that imitates this call of an operator, or None if the operator must be run each time.

        The tensors are fake: they have shapes and no data. So a later call with arguments of the same shapes can skip
        the slow operator. The function takes that call's arguments, and returns a result of the same form as `result`.
        """
        is_built_into_torch = operator.namespace == "aten"
        if not is_built_into_torch:  # Any other operator may have side effects.
            return None
        if result is None:
            return lambda later_args: None

        is_in_place = bool(args) and result is args[0]
        changes_only_values = is_in_place and torch.Tag.inplace_view not in operator.tags  # as add_ does, unlike t_
        if changes_only_values:  # A fake tensor has no values, so there is nothing to do.
            return lambda later_args: later_args[0]
        if torch_private.shares_memory_with_an_argument(operator):  # A new tensor would count that memory twice.
            return None

        outputs = result if isinstance(result, tuple) else (result,)
        # torch may keep the value of a fake tensor with one element, and a new tensor would lose it.
        are_tensors_without_values = all(isinstance(output, Tensor) and output.numel() > 1 for output in outputs)
        if not are_tensors_without_values:
            return None
        forms = [TensorForm.of(output) for output in outputs]
        if isinstance(result, tuple):
            return lambda later_args: tuple(self._new_fake(form) for form in forms)
        return lambda later_args: self._new_fake(forms[0])

    def _cache_key(self, argument: Any) -> Any:
        """Return a hashable key that is equal for two arguments only if an operator gives like results for them."""
        if isinstance(argument, Tensor):
            if self.is_fake(argument):
                return TensorForm.of(argument)
            return object()  # Equal to nothing: a real tensor may be a mask, whose values decide a shape.
        if isinstance(argument, list | tuple):
            return tuple(self._cache_key(item) for item in argument)
        if isinstance(argument, torch.ScriptObject):
            return id(argument)
        return type(argument), argument  # 1, 1.0 and True are equal, but may give results of different dtypes.

    def _new_fake(self, form: TensorForm) -> Any:
        """Return a new fake CPU tensor of that shape, strides and dtype."""
        return self._fake_from_meta(torch.empty_strided(form.shape, form.strides, dtype=form.dtype, device="meta"))

    def _fake_from_meta(self, meta_tensor: Tensor) -> Any:
        """Return a tensor of the meta device as a fake tensor that claims to be on the CPU."""
        return self._fake_tensor_class(self.mode, meta_tensor, torch.device("cpu"))


def _empty_real_fft(signal: Tensor, dimensions: list[int], normalization: int, one_sided: bool) -> Tensor:
    """Return an empty tensor like the Fourier transform of a real signal."""
    shape = list(signal.shape)
    if one_sided:
        last = dimensions[-1]
        shape[last] = shape[last] // 2 + 1
    return signal.new_empty(shape, dtype=torch.promote_types(signal.dtype, torch.complex64))


def _empty_ctc_loss(log_probabilities: Tensor, targets: Tensor, *other_args: Any) -> tuple[Tensor, Tensor]:
    """Return empty tensors like the CTC operator's results: the losses, and the table that it keeps for backward."""
    frames, batch_size, _ = log_probabilities.shape
    are_padded = targets.ndim == 2  # Otherwise all the targets are joined end to end.
    longest_target = targets.size(1) if are_padded else min(frames, len(targets))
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


# The results of the operators that torch cannot run on fake tensors. The speech models use all of them.
SHAPE_RULES: dict[str, Callable[..., Any]] = {
    "real_fft": _empty_real_fft,
    "ctc_loss": _empty_ctc_loss,
    "ctc_loss_backward": _empty_ctc_gradient,
    "onednn_pack_weight": _empty_packed_weight,
    "onednn_linear": _empty_linear_output,
}
