"""Running torch's operators on fake tensors, and counting the memory of their results.

Data on the host stays real. On the device, lengths, masks and other small tensors are computed for real if their
inputs are, because a model's code branches on them.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from scaling import torch_private
from scaling.rank.sizing.shapes import Shapes, TensorForm, map_nested, tensors_among
from scaling.rank.sizing.storages import Storages
from scaling.rank.sizing.values import Values, is_inside_module, with_lengths_as_lists
from scaling.rank.sizing.worst_case import MASK_DTYPES, WorstCase
from scaling.record.sizes import DataDependence

aten = torch.ops.aten
CPU = torch.device("cpu")
# The largest results on the device that keep their data.
MAX_REAL_INTEGERS = 1 << 22
MAX_REAL_FLOATS = 1 << 16
# These take only the form of the tensor that they are given, and not its values.
READING_NO_VALUES = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "new_empty"}
COMPARING_TENSORS = {"equal", "allclose"}
# These write flags and scales that the script reads. Their present values, which say "no overflow", stay good.
SCALING_THE_LOSS = {"_amp_foreach_non_finite_check_and_unscale_", "_amp_update_scale_"}
PASSING_BETWEEN_RANKS = {"send", "recv_", "recv_any_source_"}


class Destination(threading.local):
    """Whether a thread's new tensors are on the device. None leaves that to each operator's arguments."""

    is_device: bool | None = None


class FakeTraining:
    """Runs operators on fake tensors, and holds what was learnt from them."""

    def __init__(self) -> None:
        self.storages = Storages()
        self.values = Values(self.storages)
        self.worst_case = WorstCase(self.storages)
        self.destination = Destination()
        self.passes_between_ranks = False  # Whether it sent a tensor to one other rank, or received one.
        self._shapes = Shapes()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Inside the context, this thread's operators go through `run`, and code can use their fake results."""
        with (
            self.storages.following_storage_methods(),
            self.values.answering_reads(),
            self.worst_case.fixing_draws(),
            OperatorMode(self),
        ):
            yield

    @contextlib.contextmanager
    def placing(self, *, on_device: bool | None) -> Iterator[None]:
        """Inside the context, put this thread's new tensors on the device or the host. See Destination."""
        before = self.destination.is_device
        self.destination.is_device = on_device
        try:
            yield
        finally:
            self.destination.is_device = before

    def dependence(self) -> DataDependence:
        """Return the ways in which the steps so far depended on their data."""
        return DataDependence(
            bounded_selections=self.worst_case.has_bounded_a_selection or self.values.has_bounded_a_count,
            unbounded_selections=self.worst_case.has_unbounded_selection,
            random_paths=self.worst_case.has_fixed_a_draw,
            reads_values=self.values.may_have_chosen_a_path,
        )

    def run(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run an operator, without data where possible, and count the memory of its result."""
        if operator.is_view or torch_private.changes_only_the_form(operator):
            return self._run_on_form(operator, args, kwargs)
        inputs = tensors_among([args, list(kwargs.values())])
        if operator.namespace == "c10d":
            return self._run_collective(operator, args, kwargs, inputs)
        device = kwargs.get("device")
        from_meta = any(tensor.is_meta for tensor in inputs)
        stays_on_meta = from_meta if device is None else device.type == "meta"
        if stays_on_meta:
            return operator(*args, **kwargs)
        on_device = self._goes_to_device(inputs, device)
        if device is not None:
            kwargs = kwargs | {"device": CPU}
        if kwargs.get("pin_memory"):
            kwargs = kwargs | {"pin_memory": False}
        has_values = not any(self.storages.is_fake(tensor) for tensor in inputs)
        if torch_private.mutates_an_argument(operator):
            return operator(*args, **kwargs) if has_values else self._pretend_to_write(operator, args, kwargs)
        if operator is aten.rand.default and torch.Size(args[0]).numel() == 1 and is_inside_module("forward"):
            return torch.full(args[0], self.worst_case.draw())
        if not has_values and torch_private.reads_a_scalar(operator):
            return self.values.read(args[0])
        if not has_values and operator.overloadpacket.__name__ in COMPARING_TENSORS:
            return args[0].shape == args[1].shape
        if on_device:
            args = self.worst_case.with_masks_settled(operator, args)
        is_host_data = has_values and not on_device and not from_meta and bool(inputs)
        if is_host_data or _involves_sparse_tensors(inputs, kwargs):
            return operator(*args, **kwargs)
        return self._make_result(operator, args, kwargs, has_values=has_values, on_device=on_device)

    def _goes_to_device(self, inputs: Sequence[Tensor], device: torch.device | None) -> bool:
        """Return whether an operator with these inputs, which was asked for that device, gives its result there."""
        if device is not None and device.type == "cuda":
            return True
        if self.destination.is_device is not None:
            return self.destination.is_device
        return any(self.storages.is_on_device(tensor) for tensor in inputs)

    def _make_result(
        self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any], *, has_values: bool, on_device: bool
    ) -> Any:
        """Return an operator's new tensors: real ones if they can be computed and are worth it, and else fake ones."""
        is_computable = has_values or operator.overloadpacket.__name__ in READING_NO_VALUES
        try:
            forms = self._forms_of_result(operator, args, kwargs, has_values=has_values)
        except (RuntimeError, TypeError):  # Most likely, the operator has no kernel for the meta device.
            if not has_values:
                raise
            forms = None
        large = [form for form in tensors_among(forms, TensorForm) if not _is_small(form)]
        if is_computable and (not large or (has_values and not on_device and not _may_be_weights(large, args))):
            result = operator(*args, **kwargs)
            if on_device:
                self.storages.track(result)
            return result
        result = map_nested(lambda form: self.storages.new_tensor(*form, on_device=on_device), forms, TensorForm)
        self.values.pass_on(operator, args, kwargs, result)
        return result

    def _forms_of_result(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any], *, has_values: bool) -> Any:
        """Return the forms of an operator's results, or None if only running it on its real inputs can tell them."""
        if operator is aten.index.Tensor:
            source, indices = args
            if any(index is not None and index.dtype in MASK_DTYPES for index in indices):
                args = [source, self.worst_case.as_positions(indices)]
        elif operator.overloadpacket is torch_private.CTC_LOSS:
            args = with_lengths_as_lists(self.storages, args)
        elif torch.Tag.dynamic_output_shape in operator.tags:
            return None if has_values else self.worst_case.form_of_result(operator, args, kwargs)
        elif torch.Tag.data_dependent_output in operator.tags and has_values:
            return None
        return self._shapes.of_result(operator, args, kwargs)

    def _run_on_form(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run an operator that touches no data, such as a view."""
        if operator is aten.resize_.default and self.storages.is_fake(args[0]):  # Its storage cannot grow.
            tensor = args[0]
            form = self._shapes.of_result(aten.empty.memory_format, [args[1]], {"dtype": tensor.dtype})
            return tensor.set_(self.storages.new_tensor(*form, on_device=self.storages.is_on_device(tensor)))
        return operator(*args, **kwargs)

    def _pretend_to_write(self, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Skip an operator that would write unknown values to its arguments, and return what it would return."""
        written = torch_private.written_arguments(operator, args, kwargs)
        if operator.overloadpacket.__name__ not in SCALING_THE_LOSS:
            for tensor in tensors_among(written):
                self.storages.forget_values(tensor)
        if torch_private.returns_new_tensors(operator):
            on_device = self._goes_to_device(tensors_among(args), None)
            return self._make_result(operator, args, kwargs, has_values=False, on_device=on_device)
        if "out" in kwargs and isinstance(kwargs["out"], Tensor) and not kwargs["out"].numel():  # It gets resized.
            form = self._shapes.of_result(operator, args, kwargs)
            out: Any = kwargs["out"]
            out.set_(self.storages.new_tensor(*form, on_device=self.storages.is_on_device(out)))
        results = written[: torch_private.result_count(operator)]
        if len(results) > 1:
            return tuple(results)
        return results[0] if results else None

    def _run_collective(self, operator: Any, args: Any, kwargs: dict[str, Any], inputs: Sequence[Tensor]) -> Any:
        """Run a collective of the made-up process group, which at most copies this rank's tensors."""
        self.passes_between_ranks |= operator.overloadpacket.__name__ in PASSING_BETWEEN_RANKS
        if operator is torch.ops.c10d.allreduce_.default:  # DDP reads the result from the work, which would have none.
            return args[0], torch_private.finished_work(args[0])
        if not any(self.storages.is_fake(tensor) for tensor in inputs):
            return operator(*args, **kwargs)
        for tensor in inputs:
            self.storages.forget_values(tensor)
        return operator(*map_nested(lambda _: torch.empty(0), args), **kwargs)


class OperatorMode(torch_private.DispatchMode):
    """A context in which one thread's operators go to a FakeTraining."""

    def __init__(self, training: FakeTraining) -> None:
        super().__init__()
        self._training = training

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch_private.active_fake_mode():  # DTensor is working out a result's whole shape, in torch's own way.
            return func(*args, **kwargs)
        if any(tensor_type.__torch_dispatch__ is not Tensor.__torch_dispatch__ for tensor_type in types):
            return NotImplemented  # A subclass such as DTensor then calls the operator again, on its plain tensors.
        if torch.is_inference_mode_enabled():  # Only then do operators come that are made of others.
            with self:
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        with torch_private.outside_function_modes():
            return self._training.run(func, args, kwargs)


def _is_small(form: TensorForm) -> bool:
    """Return whether a tensor is small enough to be computed, in case code branches on its values."""
    holds_floats = form.dtype.is_floating_point or form.dtype.is_complex
    return form.shape.numel() <= (MAX_REAL_FLOATS if holds_floats else MAX_REAL_INTEGERS)


def _may_be_weights(forms: Sequence[TensorForm], args: Sequence[Any]) -> bool:
    """Return whether large new tensors on the host are a model's: it is being built, or moved off the meta device."""
    if any(tensor.is_meta for tensor in tensors_among(args)):
        return True
    return all(form.dtype.is_floating_point for form in forms) and is_inside_module("__init__")


def _involves_sparse_tensors(inputs: Sequence[Tensor], kwargs: dict[str, Any]) -> bool:
    layouts = {tensor.layout for tensor in inputs} | {kwargs.get("layout") or torch.strided}
    return layouts != {torch.strided}
