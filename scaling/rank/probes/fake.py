"""Tensors without data, peers that don't exist, and the bytes that tensors hold. It takes private APIs of torch."""

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._subclasses import fake_tensor
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from scaling.errors import UsageError

aten = torch.ops.aten
MOST_REAL_ELEMENTS = 1 << 20
PLAIN_VIEWS = {aten.view, aten.t, aten.transpose, aten.permute, aten.detach, aten.slice, aten.split, aten.as_strided}
DEPENDS_ON_DATA = (fake_tensor.DataDependentOutputException, fake_tensor.DynamicOutputShapeException)


def pretend_group(ranks: int) -> None:
    """Makes this process rank 0 of a group whose collectives return at once."""
    if dist.is_initialized():
        dist.destroy_process_group()
    if not hasattr(torch.cpu.Stream, "record_event"):  # FSDP needs these, and older releases have them only for CUDA
        torch.cpu.Stream.record_event = torch.cpu.Stream.wait_event = lambda *_: None  # type: ignore[assignment,method-assign]
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks)


class Weightless(TorchDispatchMode):
    """Real numbers have shapes and no data. Lengths, masks and scalars are computed, since code branches on them."""

    def __init__(self) -> None:
        super().__init__()
        self._fake = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self._sizes: dict[int, int] = {}  # of the storages that are alive
        self._gathered: set[int] = set()  # those that FSDP empties and fills
        self._known: dict[Any, Callable[[Any], Any]] = {}  # makes the result, by operator and arguments
        self.live = self.peak = 0
        self.read_a_value = False

    @property
    def gathered(self) -> int:
        return sum(self._sizes.get(key, 0) for key in self._gathered)

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """A module's weights lose their data as they are registered. All else that a factory makes stays real."""
        register = nn.Module.register_parameter

        def weightless(module: nn.Module, name: str, weight: Any) -> None:
            if type(weight) is nn.Parameter and not weight.is_meta:
                with self._fake:
                    empty = torch.empty(weight.shape, dtype=weight.dtype)
                weight = nn.Parameter(empty, weight.requires_grad)
            register(module, name, weight)

        with mock.patch.object(nn.Module, "register_parameter", weightless), _tolerant():
            yield

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        resize = torch.UntypedStorage.resize_

        def resized(storage: torch.UntypedStorage, size: int) -> Any:
            result = resize(storage, size)
            self._gathered.add(id(storage))
            self._count(storage)
            return result

        with mock.patch.object(torch.UntypedStorage, "resize_", resized), _tolerant(), self:
            yield

    def hold(self, value: Any) -> None:
        """Counts the tensors in it, for as long as they live."""
        for leaf in tree_leaves(value):
            if isinstance(leaf, Tensor) and not (local := getattr(leaf, "_local_tensor", leaf)).is_sparse:
                self._count(local.untyped_storage()) if local.device.type != "meta" else None

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.prim.device.default:
            return func(*args)
        if any(kind.__name__ == "DTensor" for kind in types):
            return NotImplemented  # it comes back with its local tensors
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if torch._guards.active_fake_mode() not in (None, self._fake):  # DTensor works out a result's whole shape
            return func(*args, **kwargs or {})
        result = self._run(func, args, kwargs or {}, fake_tensor.FakeTensor not in map(type, tensors))
        self.hold(result)
        return result

    def _run(self, func: Any, args: Any, kwargs: Any, is_real: bool) -> Any:
        if is_real and (func.is_view or func._schema.is_mutable or func.namespace != "aten"):
            return func(*args, **kwargs)
        if func.namespace == "c10d":  # older releases cannot give a collective fake tensors, and only its end matters
            return func(*tree_map(lambda one: torch.empty(0) if isinstance(one, Tensor) else one, args), **kwargs)
        try:
            result = self._faked(func, args, kwargs)
        except DEPENDS_ON_DATA as error:
            if is_real:
                return func(*args, **kwargs)
            if func is aten._local_scalar_dense.default and (
                args[0].is_floating_point() or args[0].dtype is torch.bool
            ):
                self.read_a_value = True
                return args[0].dtype is torch.bool or 1.0
            raise UsageError(
                f"The model's shapes depend on its data (in {func.name()}), so it cannot be sized without running it. "
                "Measure its memory with python -m scaling.run, or search with batch_size=max."
            ) from error
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        return func(*args, **kwargs) if is_real and all(map(_is_kept_real, outputs)) else result

    def _faked(self, func: Any, args: Any, kwargs: Any) -> Any:
        """torch takes half a millisecond for each operator. A view needs none of that, nor a block like the last."""
        if func.overloadpacket in PLAIN_VIEWS and func.is_view:
            with fake_tensor.in_kernel_invocation_manager(self._fake):
                return tree_map(self._wrapped, func(*args, **kwargs))
        if (key := (func, _described((args, [*kwargs.items()])))) in self._known:
            return self._known[key](args)
        with self._fake:
            result = SHAPES[func.overloadpacket](*args) if func.overloadpacket in SHAPES else func(*args, **kwargs)
        outputs = result if isinstance(result, tuple) else (result,)
        shares = func is aten._unsafe_view.default or any(one.alias_info for one in func._schema.returns)
        if func.namespace != "aten":
            return result
        if result is None or (args and result is args[0] and torch.Tag.inplace_view not in func.tags):
            self._known[key] = (lambda _: None) if result is None else (lambda args: args[0])
        elif not shares and all(isinstance(one, Tensor) and one.numel() > 1 for one in outputs):
            forms = [(one.shape, one.stride(), one.dtype) for one in outputs]
            pick: Callable[[Any], Any] = tuple if isinstance(result, tuple) else next
            self._known[key] = lambda _: pick(self._empty(*form) for form in forms)
        return result

    def _empty(self, shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype) -> Any:
        return self._wrapped(torch.empty_strided(shape, strides, dtype=dtype, device="meta"))

    def _wrapped(self, meta: Tensor) -> Any:
        return fake_tensor.FakeTensor(self._fake, meta, torch.device("cpu"))

    def _count(self, storage: torch.UntypedStorage) -> None:
        if (key := id(storage)) not in self._sizes:
            weakref.finalize(storage, self._free, key).atexit = False
        self.live += storage.nbytes() - self._sizes.get(key, 0)
        self._sizes[key], self.peak = storage.nbytes(), max(self.peak, self.live)

    def _free(self, key: int) -> None:
        self.live -= self._sizes.pop(key)
        self._gathered.discard(key)


@contextlib.contextmanager
def _tolerant() -> Iterator[None]:
    """Two initialisers look at the values that they draw, and Module.to cannot swap a fake weight."""

    def unchanged(tensor: Tensor, *_: Any, **__: Any) -> Tensor:
        return tensor

    with (
        mock.patch.multiple(nn.init, trunc_normal_=unchanged, orthogonal_=unchanged),
        mock.patch.object(torch.utils, "swap_tensors", lambda old, new: setattr(old, "data", new)),
    ):
        yield


def _described(value: Any) -> Any:
    if isinstance(value, Tensor):  # a real one may be a mask, whose values decide a shape
        return (value.shape, value.stride(), value.dtype) if type(value) is fake_tensor.FakeTensor else object()
    if isinstance(value, list | tuple):
        return tuple(map(_described, value))
    return id(value) if isinstance(value, torch.ScriptObject) else (type(value), value)


def _is_kept_real(tensor: Tensor) -> bool:
    return tensor.numel() <= (1 if tensor.is_floating_point() or tensor.is_complex() else MOST_REAL_ELEMENTS)


def _ctc(log_probabilities: Tensor, targets: Tensor, _: Any, lengths: Any, *rest: Any) -> tuple[Tensor, Tensor]:
    frames, batch, _ = log_probabilities.shape
    longest = targets.size(1) if targets.ndim == 2 else min(frames, len(targets))
    return log_probabilities.new_empty(batch), log_probabilities.new_empty(batch, frames, 2 * longest + 1)


def _real_fft(signal: Tensor, dimensions: list[int], _: int, one_sided: bool) -> Tensor:
    shape = list(signal.shape)
    shape[dimensions[-1]] = shape[dimensions[-1]] // 2 + 1 if one_sided else shape[dimensions[-1]]
    return signal.new_empty(shape, dtype=torch.promote_types(signal.dtype, torch.complex64))


# Operators for which torch, or its oldest release that we support, knows no shapes without data.
SHAPES: dict[Any, Callable[..., Any]] = {
    aten._fft_r2c: _real_fft,
    aten._ctc_loss: _ctc,
    aten._ctc_loss_backward: lambda gradient, log_probabilities, *_: torch.empty_like(log_probabilities),
}
if torch.backends.mkldnn.is_available():  # The wide recurrent layers of the speech models use these on the CPU.
    SHAPES[torch.ops.mkldnn._reorder_linear_weight] = lambda weight, *_: torch.empty_like(weight)
    SHAPES[torch.ops.mkldnn._linear_pointwise] = lambda x, weight, *_: x.new_empty(*x.shape[:-1], len(weight))
