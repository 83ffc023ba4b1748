"""Training without memory: tensors that have no data, peers that do not exist, and a count of the bytes in use."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from scaling import torch_private
from scaling.errors import UsageError
from scaling.rank.patching import replaced
from scaling.rank.probes.fake_operators import FakeOperators
from scaling.torch_private import tensors_in

MAX_REAL_ELEMENTS = 1 << 20  # Integer and boolean tensors up to this size keep their data.


def pretend_group(ranks: int) -> None:
    """Make this process rank 0 of a new process group of that size, whose collectives return at once."""
    if dist.is_initialized():
        dist.destroy_process_group()
    cpu_stream: Any = torch.cpu.Stream
    if not hasattr(cpu_stream, "record_event"):  # FSDP needs these, and older releases have them only for CUDA.
        cpu_stream.record_event = _do_nothing
        cpu_stream.wait_event = _do_nothing
    torch_private.init_fake_process_group(ranks)


class FakeMemory(torch_private.DispatchMode):
    """Runs a model on fake tensors, which have shapes and no data, and counts the bytes that real ones would hold.

    Lengths, masks and scalars are still computed for real, because a model's code branches on them.
    """

    def __init__(self) -> None:
        super().__init__()
        self._operators = FakeOperators()
        self._storage_bytes: dict[int, int] = {}  # The size of each storage that is alive, by its id.
        self._gathered_ids: set[int] = set()  # The storages that FSDP empties, and fills with gathered weights.
        self._live_bytes = 0
        self.peak_bytes = 0
        self.has_read_a_value = False  # Whether the model asked for a fake tensor's value, and got a made-up one.

    @property
    def bytes_without_gathered_weights(self) -> int:
        """The bytes that are in use now, less those of the whole weights that FSDP has gathered."""
        gathered_bytes = sum(self._storage_bytes.get(storage_id, 0) for storage_id in self._gathered_ids)
        return self._live_bytes - gathered_bytes

    def reset_peak(self) -> None:
        """Start the peak again from the bytes that are in use now."""
        self.peak_bytes = self._live_bytes

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """Inside the context, swap each weight for a fake one as its module registers it. Other tensors stay real."""
        register_parameter = nn.Module.register_parameter

        def register_fake_parameter(module: nn.Module, name: str, weight: Any) -> None:
            if type(weight) is nn.Parameter and not weight.is_meta:
                with self._operators.mode:
                    fake_weight = torch.empty(weight.shape, dtype=weight.dtype)
                weight = nn.Parameter(fake_weight, weight.requires_grad)
            register_parameter(module, name, weight)

        with replaced(nn.Module, "register_parameter", register_fake_parameter), _tolerating_fake_weights():
            yield

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        """Inside the context, run operators on tensors without data, and count the memory of their results.

        FSDP frees and refills its gathered weights by resizing their storages, which is no operator. So resizing is
        counted too.
        """
        resize = torch.UntypedStorage.resize_

        def counted_resize(storage: torch.UntypedStorage, size: int) -> Any:
            result = resize(storage, size)
            self._gathered_ids.add(id(storage))
            self._count(storage)
            return result

        with replaced(torch.UntypedStorage, "resize_", counted_resize), _tolerating_fake_weights(), self:
            yield

    def track(self, nested: Any) -> None:
        """Count the bytes of the tensors inside nested lists, tuples and dicts, for as long as the tensors live."""
        for tensor in tensors_in(nested):
            shard = torch_private.local_shard(tensor)
            if not shard.is_sparse and shard.device.type != "meta":
                self._count(shard.untyped_storage())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Run the operator `func`, on fake tensors where possible, and count the memory of its result."""
        kwargs = kwargs or {}
        if func is torch.ops.prim.device.default:  # This only asks a tensor for its device.
            return func(*args)
        if any(tensor_type.__name__ == "DTensor" for tensor_type in types):
            return NotImplemented  # DTensor then calls the operator again, on its local tensors.
        if torch_private.active_fake_mode() not in (None, self._operators.mode):
            return func(*args, **kwargs)  # DTensor is working out a result's whole shape, in a fake mode of its own.
        result = self._run(func, args, kwargs)
        self.track(result)
        return result

    def _run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        """Run a torch operator, and return its result as fake tensors (shapes without data) where possible.

        The result is computed for real only if all inputs have data, and either the operator cannot do without data or
        the model's code may branch on the result. Raise UsageError if a shape depends on a fake tensor's values.
        """
        inputs_are_real = not any(self._operators.is_fake(tensor) for tensor in tensors_in((args, kwargs)))
        if inputs_are_real and _must_run_on_real_inputs(operator):
            return operator(*args, **kwargs)
        is_collective = operator.namespace == "c10d"
        if is_collective:
            # Older releases cannot give a collective fake tensors. It sends nothing here, so empty tensors will do.
            empty_args = torch_private.map_tensors(lambda _: torch.empty(0), args)
            return operator(*empty_args, **kwargs)
        try:
            result = self._operators.run(operator, args, kwargs)
        except torch_private.data_dependence_errors() as error:  # The result cannot be told from shapes alone.
            if inputs_are_real:
                return operator(*args, **kwargs)
            value = _made_up_scalar(args[0]) if torch_private.reads_a_scalar(operator) else None
            if value is None:
                raise UsageError(
                    f"The model's shapes depend on its data (in {operator.name()}), so it cannot be sized without "
                    "running it. Measure its memory with python -m scaling.run, or search with batch_size=max."
                ) from error
            self.has_read_a_value = True
            return value
        if inputs_are_real and all(_is_worth_computing(tensor) for tensor in tensors_in(result)):
            return operator(*args, **kwargs)
        return result

    def _count(self, storage: torch.UntypedStorage) -> None:
        """Bring the live and peak bytes up to date with a storage that is new, or that may have changed its size."""
        storage_id = id(storage)
        if storage_id not in self._storage_bytes:
            finalizer = weakref.finalize(storage, self._forget, storage_id)
            finalizer.atexit = False
        self._live_bytes += storage.nbytes() - self._storage_bytes.get(storage_id, 0)
        self._storage_bytes[storage_id] = storage.nbytes()
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)

    def _forget(self, storage_id: int) -> None:
        """Stop counting a storage that has been freed."""
        self._live_bytes -= self._storage_bytes.pop(storage_id)
        self._gathered_ids.discard(storage_id)


def _must_run_on_real_inputs(operator: Any) -> bool:
    """Return whether an operator must really run when its inputs have data, rather than give a result without data.

    That is so if it returns a view of an input, changes an input, or is not one of torch's own ("aten") operators.
    """
    return bool(operator.is_view or torch_private.mutates_an_argument(operator) or operator.namespace != "aten")


def _is_worth_computing(tensor: Tensor) -> bool:
    """Return whether code may branch on the tensor's values: it is a scalar, or not too many integers or booleans."""
    if tensor.is_floating_point() or tensor.is_complex():
        return tensor.numel() <= 1
    return tensor.numel() <= MAX_REAL_ELEMENTS


def _made_up_scalar(tensor: Tensor) -> bool | float | None:
    """Return a stand-in for `.item()` of a tensor without data, or None for an integer, which may decide a shape."""
    if tensor.dtype is torch.bool:
        return True
    if tensor.is_floating_point():
        return 1.0
    return None


@contextlib.contextmanager
def _tolerating_fake_weights() -> Iterator[None]:
    """Inside the context, replace the three functions of torch that fail on fake weights.

    Two initialisers look at the values that they draw, and Module.to cannot swap a fake weight for another.
    """

    def leave_unchanged(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return tensor

    def assign_data(old: Tensor, new: Tensor) -> None:
        old.data = new

    with (
        replaced(nn.init, "trunc_normal_", leave_unchanged),
        replaced(nn.init, "orthogonal_", leave_unchanged),
        replaced(torch.utils, "swap_tensors", assign_data),
    ):
        yield


def _do_nothing(*args: Any) -> None:
    pass
