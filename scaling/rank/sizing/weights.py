"""Keeping a model's weights out of the host's memory, whether its code builds them or loads them from a file."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from scaling.guard import hooks
from scaling.rank.patching import replaced, wrapped
from scaling.rank.sizing.operators import MAX_REAL_INTEGERS, FakeTraining

# A file may hold data too. So only what has a name like `layers.0.bias` or `exp_avg` is taken for a model's.
NAME_OF_WEIGHTS = re.compile(r"\.|weight|bias|exp_avg|momentum")
MAX_READ_BYTES = 256 << 20  # A larger file of `torch.save` is mapped, so that only what is used is read.
HEADER_LENGTH_BYTES = 8  # at the start of a safetensors file
SAFETENSORS_FLOATS = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


class FakeWeights:
    """Makes each weight fake as it is made or loaded. With `on_device`, the host's weights count as the device's."""

    def __init__(self, training: FakeTraining, *, on_device: bool) -> None:
        self._training = training
        self._storages = training.storages
        self._on_device = on_device
        self._is_installed = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Inside the context, new parameters and the weights in checkpoints are fake."""
        new_parameter = nn.Parameter.__new__

        def new_fake_parameter(cls: Any, data: Tensor | None = None, requires_grad: bool = True) -> Any:
            return new_parameter(cls, None if data is None else self._faked(data), requires_grad)

        hooks.wrap_when_imported("safetensors", "safe_open", self._open_safetensors)
        with (
            replaced(nn.Parameter, "__new__", staticmethod(new_fake_parameter)),
            wrapped(torch, "load", self._load),
            # These two look at the values that they draw.
            wrapped(nn.init, "trunc_normal_", self._initialise_if_real),
            wrapped(nn.init, "orthogonal_", self._initialise_if_real),
        ):
            self._is_installed = True
            try:
                yield
            finally:
                self._is_installed = False

    def _faked(self, tensor: Tensor) -> Tensor:
        """Return a fake tensor in the place of one that holds weights, or else the tensor itself."""
        is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout is torch.strided and not tensor.is_meta
        if not is_plain or not tensor.numel():
            return tensor
        if self._storages.is_fake(tensor):
            if self._on_device:
                self._storages.track(tensor)
            return tensor
        if not tensor.is_floating_point() and tensor.numel() <= MAX_REAL_INTEGERS:
            return tensor
        return self._storages.new_like(tensor, on_device=self._on_device or self._storages.is_on_device(tensor))

    def _initialise_if_real(self, initialise: Callable[..., Tensor], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        return tensor if self._storages.is_fake(tensor) else initialise(tensor, *args, **kwargs)

    def _load(self, load: Callable[..., Any], f: Any, map_location: Any = None, *args: Any, **options: Any) -> Any:
        """Stand in for `torch.load`: read no more of a large file than is used, and return its weights as fake."""
        if str(map_location) == "meta":
            return load(f, map_location, *args, **options)
        path = f if isinstance(f, str | os.PathLike) else getattr(f, "name", None)
        is_large = isinstance(path, str | os.PathLike) and Path(path).stat().st_size > MAX_READ_BYTES
        restore = functools.partial(self._restore, map_location)
        if not is_large:
            return self._with_fake_weights(load(f, restore, *args, **options))
        try:
            loaded = load(path, restore, *args, **options | {"mmap": True})
        except RuntimeError:  # It has the old format, or is too large to map.
            loaded = load(f, functools.partial(restore, drops_data=True), *args, **options | {"mmap": False})
        return self._with_fake_weights(loaded)

    def _restore(self, map_location: Any, storage: Any, location: str, *, drops_data: bool = False) -> Any:
        """Return a storage that `torch.load` has read, counted on the device if the script would load it there."""
        if isinstance(map_location, Mapping):
            location = map_location.get(location, location)
        elif callable(map_location):  # Nearly always, it keeps the storage on the host.
            location = "cpu"
        elif map_location is not None:
            location = str(map_location)
        if drops_data and storage.nbytes() > MAX_REAL_INTEGERS:
            storage = self._storages.new_storage(storage.nbytes(), on_device=False)
        if location.startswith("cuda"):
            self._storages.put_on_device(storage)
        return storage

    def _with_fake_weights(self, loaded: Any) -> Any:
        """Make the weights in a checkpoint's nested dicts fake, and return the checkpoint."""
        if isinstance(loaded, dict):
            for name, value in loaded.items():
                if not isinstance(value, Tensor):
                    self._with_fake_weights(value)
                elif value.ndim > 1 and NAME_OF_WEIGHTS.search(str(name)):
                    loaded[name] = self._faked(value)
        return loaded

    def _open_safetensors(self, safe_open: Callable[..., Any], filename: Any, *args: Any, **kwargs: Any) -> Any:
        """Stand in for safetensors' `safe_open`."""
        options = dict(zip(("framework", "device"), args, strict=False)) | kwargs
        if not self._is_installed or options.get("framework") not in ("pt", "torch", "pytorch"):
            return safe_open(filename, *args, **kwargs)
        device = options.get("device", "cpu")
        on_gpu = isinstance(device, int) or str(device).startswith("cuda")
        open_real = functools.cache(lambda: safe_open(filename, **options | {"device": "cpu"}))
        return SafetensorsFile(Path(filename), open_real, self._training, on_device=on_gpu or self._on_device)


class SafetensorsFile:
    """An open safetensors file that gives its weights as fake tensors, from its header alone."""

    def __init__(self, path: Path, open_real: Callable[[], Any], training: FakeTraining, *, on_device: bool) -> None:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(HEADER_LENGTH_BYTES), "little")
            self._entries: dict[str, Any] = json.loads(file.read(min(length, MAX_READ_BYTES)))
        self._metadata = self._entries.pop("__metadata__", None)
        self._open_real = open_real
        self._storages = training.storages
        self._on_device = on_device

    def __enter__(self) -> "SafetensorsFile":
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def metadata(self) -> Any:
        return self._metadata

    def keys(self) -> list[str]:
        return sorted(self._entries)

    def offset_keys(self) -> list[str]:
        return sorted(self._entries, key=lambda name: self._entries[name]["data_offsets"])

    def get_tensors(self) -> dict[str, Tensor]:
        return {name: self.get_tensor(name) for name in self.offset_keys()}

    def get_tensor(self, name: str) -> Tensor:
        entry = self._entries[name]
        dtype = SAFETENSORS_FLOATS.get(entry["dtype"])
        if dtype and len(entry["shape"]) > 1 and NAME_OF_WEIGHTS.search(name):
            form = torch.empty(entry["shape"], dtype=dtype, device="meta")
            return self._storages.new_like(form, on_device=self._on_device)
        tensor: Tensor = self._open_real().get_tensor(name)
        return tensor

    def get_slice(self, name: str) -> "SafetensorsSlice":
        return SafetensorsSlice(self._entries[name], functools.partial(self.get_tensor, name))


class SafetensorsSlice:
    """One tensor of a safetensors file, which is read when it is indexed."""

    def __init__(self, entry: Mapping[str, Any], read: Callable[[], Tensor]) -> None:
        self._entry = entry
        self._read = read

    def get_shape(self) -> list[int]:
        return list(self._entry["shape"])

    def get_dtype(self) -> str:
        return str(self._entry["dtype"])

    def __getitem__(self, index: Any) -> Tensor:
        return self._read()[index]
