"""Libraries that open files in native code, past `open`. Each is handed the place on the disk instead of the path."""

import functools
import os
import pathlib
import urllib.parse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scaling.guard import hooks
from scaling.guard.hooks import Parameter
from scaling.guard.overlay import MAX_COPY_BYTES, Overlay
from scaling.guard.remote import stop_before_upload
from scaling.guard.view import Origin

READ = os.O_RDONLY
WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
UPDATE = os.O_RDWR | os.O_CREAT
ANYTHING_INSIDE = -1  # It takes a folder, or keeps further files beside the one that it is given.


@dataclass(frozen=True)
class Native:
    """Functions of one module that take a path in the same way."""

    module: str
    names: str  # separated by spaces
    path: Parameter
    access: int  # as the flags of `os.open`
    switch: Parameter | None = None  # a mode or a flag that says otherwise


POLARS_WRITERS = "DataFrame.write_parquet DataFrame.write_csv DataFrame.write_ipc DataFrame.write_json"
NATIVES = [
    Native("torch.serialization", "save", Parameter(1, "f"), WRITE),
    Native("torch.serialization", "load", Parameter(0, "f"), READ),
    Native("torch._C", "PyTorchFileWriter.__init__", Parameter(1, "file_name"), WRITE),
    Native("torch._C", "PyTorchFileReader.__init__", Parameter(1, "file_name"), READ),
    Native("torch._C", "ScriptModule.save ScriptFunction.save", Parameter(1, "filename"), WRITE),
    Native("torch._C", "ScriptModule._save_for_mobile", Parameter(1, "filename"), WRITE),
    Native("torch.jit._serialization", "load", Parameter(0, "f"), READ),
    Native("torch.autograd.profiler", "profile.export_chrome_trace", Parameter(1, "path"), WRITE),
    Native("torch.distributed", "FileStore.__init__", Parameter(1, "file_name"), UPDATE),
    Native("torch", "from_file", Parameter(0, "filename"), READ, Parameter(1, "shared")),
    Native("torch.storage", "UntypedStorage.from_file", Parameter(0, "filename"), READ, Parameter(1, "shared")),
    Native("safetensors._safetensors_rust", "serialize_file", Parameter(1, "filename"), WRITE),
    Native("safetensors._safetensors_rust", "safe_open", Parameter(0, "filename"), READ),
    Native("tokenizers.tokenizers", "Tokenizer.save", Parameter(1, "path"), WRITE),
    Native("tokenizers.tokenizers", "Tokenizer.from_file", Parameter(0, "path"), READ),
    Native("tokenizers.models", "Model.save", Parameter(1, "folder"), ANYTHING_INSIDE),
    Native("sentencepiece", "SentencePieceProcessor.LoadFromFile", Parameter(1, "arg"), READ),
    Native("huggingface_hub.file_download", "xet_get", Parameter(None, "incomplete_path"), WRITE),
    Native("pyarrow.lib", "OSFile memory_map", Parameter(0, "path"), READ, Parameter(1, "mode")),
    Native("pyarrow.ipc", "RecordBatchFileWriter.__init__", Parameter(1, "sink"), WRITE),
    Native("pyarrow.ipc", "RecordBatchStreamWriter.__init__", Parameter(1, "sink"), WRITE),
    Native("pyarrow.parquet.core", "ParquetWriter.__init__", Parameter(1, "where"), WRITE),
    Native("pyarrow.parquet.core", "ParquetFile.__init__", Parameter(1, "source"), READ),
    Native("pyarrow.parquet.core", "read_table", Parameter(0, "source"), READ),
    Native("pyarrow.feather", "write_feather", Parameter(1, "dest"), WRITE),
    Native("pyarrow.feather", "read_table", Parameter(0, "source"), READ),
    Native("pyarrow.csv", "write_csv", Parameter(1, "output_file"), WRITE),
    Native("pyarrow.dataset", "write_dataset", Parameter(1, "base_dir"), ANYTHING_INSIDE),
    Native("polars.dataframe.frame", POLARS_WRITERS, Parameter(1, "file"), WRITE),
    Native("polars", "read_parquet read_csv read_ipc read_json", Parameter(0, "source"), READ),
    Native("h5py._hl.files", "File.__init__", Parameter(1, "name"), READ, Parameter(2, "mode")),
    Native("lmdb", "open Environment", Parameter(0, "path"), ANYTHING_INSIDE, Parameter(3, "readonly")),
    Native("soundfile", "SoundFile.__init__", Parameter(1, "file"), READ, Parameter(2, "mode")),
    Native("cv2", "imwrite", Parameter(0, "filename"), WRITE),
    Native("cv2", "imread", Parameter(0, "filename"), READ),
    Native("torchvision.io.image", "write_file", Parameter(0, "filename"), WRITE),
    Native("torchvision.io.image", "read_file", Parameter(0, "path"), READ),
]
DATABASE = Parameter(0, "database")
BUILD_FOLDER = Parameter(None, "build_directory")


def install(overlay: Overlay) -> None:
    for native in NATIVES:
        for name in native.names.split():
            hooks.wrap_when_imported(native.module, name, functools.partial(_call_on_disk, overlay, native))
    hooks.wrap_when_imported("sqlite3.dbapi2", "connect", functools.partial(_connect, overlay))
    for name in ("load", "load_inline"):
        hooks.wrap_when_imported("torch.utils.cpp_extension", name, functools.partial(_build, overlay))
    chosen_by_torch = functools.partial(_default_build_folder, overlay)
    hooks.wrap_when_imported("torch.utils.cpp_extension", "_get_build_directory", chosen_by_torch)
    # With this name, TensorBoard writes in Python, and not through TensorFlow.
    hooks.when_imported("tensorboard.compat", lambda module: setattr(module, "notf", None))


def _call_on_disk(overlay: Overlay, native: Native, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    given = native.path.value(args, kwargs)
    if isinstance(given, str | os.PathLike):  # and not an open file
        path = os.fsdecode(given)
        location = _location(overlay, path, _access(native, args, kwargs))
        if location != path:
            changed = location if isinstance(given, str) else pathlib.Path(location)
            new_args, kwargs = native.path.set(args, kwargs, changed)
            return function(*new_args, **kwargs)
    return function(*args, **kwargs)


def _access(native: Native, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """Return how this call opens its file."""
    setting = native.switch.value(args, kwargs) if native.switch else None
    if not setting:
        return native.access
    if not isinstance(setting, str):  # `shared` or `readonly`
        return UPDATE if native.access == READ else READ
    if setting in ("r", "rb"):
        return READ
    return WRITE if setting in ("w", "wb", "w+") else UPDATE


def _location(overlay: Overlay, path: str, access: int) -> str:
    """Return what to hand to the library. That is the path itself wherever it leads to the right file."""
    if "://" in path and not path.startswith("file://"):
        if access != READ and not overlay.view.policy.allows_uploads:
            stop_before_upload(overlay.scratch, path)
        return path
    path = path.removeprefix("file://")
    if access == ANYTHING_INSIDE:
        return overlay.location_of_whole_copy(path)
    if access != READ:
        return overlay.location_to_open(path, access)
    if overlay.view.is_untouched(path) and not os.path.islink(path):
        return path
    return overlay.view.location_to_read(path)


def _connect(overlay: Overlay, connect: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """SQLite opens a database for writing even to read it. One that is too large to copy is opened read-only."""
    name = os.fsdecode(DATABASE.value(args, kwargs, ""))
    uri = urllib.parse.urlsplit(name if name.startswith("file:") else f"file:{urllib.parse.quote(name, safe='')}")
    path = urllib.parse.unquote(uri.path)
    query = uri.query
    if path in ("", ":memory:") or "mode=memory" in query:
        return connect(*args, **kwargs)
    try:
        entry = overlay.view.find(path, follow=True)
    except FileNotFoundError:
        return connect(*args, **kwargs)
    is_large = entry.origin is Origin.REAL and entry.status and entry.status.st_size > MAX_COPY_BYTES
    if "mode=ro" in query or "immutable=1" in query:
        location = entry.location
    elif is_large or (entry.status and not os.access(entry.path, os.W_OK)):
        location = entry.location
        query = "mode=ro"
    else:
        overlay.location_to_open(f"{entry.path}-wal", os.O_RDWR)  # which has the latest changes, if it exists
        location = overlay.location_to_open(path, UPDATE)
    new_args, kwargs = DATABASE.set(args, kwargs, f"file:{urllib.parse.quote(location)}?{query}")
    return connect(*new_args, **kwargs | {"uri": True})


def _build(overlay: Overlay, build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The folder in which an extension is compiled is a cache."""
    if folder := BUILD_FOLDER.value(args, kwargs):
        _share(overlay, folder)
    return build(*args, **kwargs)


def _default_build_folder(overlay: Overlay, choose: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
    folder = choose(*args, **kwargs)
    _share(overlay, folder)
    return folder


def _share(overlay: Overlay, folder: str) -> None:
    overlay.view.policy.share(os.path.abspath(folder))
    os.makedirs(folder, exist_ok=True)
