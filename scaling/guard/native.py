"""Guarding libraries that open files in native code, and so without `open`.

Each of their functions is wrapped, and is handed the file's location on the disk instead of its path.
"""

import functools
import os
import pathlib
import urllib.parse
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from scaling.guard import hooks
from scaling.guard.entries import PathOrigin
from scaling.guard.hooks import Parameter
from scaling.guard.overlay import MAX_COPY_BYTES, Overlay
from scaling.guard.remote import stop_before_upload

# The ways in which a function may use its path. The first three are flags for `os.open`.
READ = os.O_RDONLY
WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
UPDATE = os.O_RDWR | os.O_CREAT
ANYTHING_INSIDE = -1  # It takes a folder, or keeps further files beside the one that it is given.


@dataclass(frozen=True)
class NativeCall:
    """Functions of one module that take a path in the same way."""

    module: str
    names: str  # separated by spaces
    path: Parameter
    access: int  # READ, WRITE, UPDATE or ANYTHING_INSIDE
    mode: Parameter | None = None  # a mode such as "w", or a flag such as `readonly`, that overrules `access`


POLARS_WRITERS = "DataFrame.write_parquet DataFrame.write_csv DataFrame.write_ipc DataFrame.write_json"
NATIVES = [
    NativeCall("torch.serialization", "save", Parameter(1, "f"), WRITE),
    NativeCall("torch.serialization", "load", Parameter(0, "f"), READ),
    NativeCall("torch._C", "PyTorchFileWriter.__init__", Parameter(1, "file_name"), WRITE),
    NativeCall("torch._C", "PyTorchFileReader.__init__", Parameter(1, "file_name"), READ),
    NativeCall("torch._C", "ScriptModule.save ScriptFunction.save", Parameter(1, "filename"), WRITE),
    NativeCall("torch._C", "ScriptModule._save_for_mobile", Parameter(1, "filename"), WRITE),
    NativeCall("torch.jit._serialization", "load", Parameter(0, "f"), READ),
    NativeCall("torch.autograd.profiler", "profile.export_chrome_trace", Parameter(1, "path"), WRITE),
    NativeCall("torch.distributed", "FileStore.__init__", Parameter(1, "file_name"), UPDATE),
    NativeCall("torch", "from_file", Parameter(0, "filename"), READ, Parameter(1, "shared")),
    NativeCall("torch.storage", "UntypedStorage.from_file", Parameter(0, "filename"), READ, Parameter(1, "shared")),
    NativeCall("safetensors._safetensors_rust", "serialize_file", Parameter(1, "filename"), WRITE),
    NativeCall("safetensors._safetensors_rust", "safe_open", Parameter(0, "filename"), READ),
    NativeCall("tokenizers.tokenizers", "Tokenizer.save", Parameter(1, "path"), WRITE),
    NativeCall("tokenizers.tokenizers", "Tokenizer.from_file", Parameter(0, "path"), READ),
    NativeCall("tokenizers.models", "Model.save", Parameter(1, "folder"), ANYTHING_INSIDE),
    NativeCall("sentencepiece", "SentencePieceProcessor.LoadFromFile", Parameter(1, "arg"), READ),
    NativeCall("huggingface_hub.file_download", "xet_get", Parameter(None, "incomplete_path"), WRITE),
    NativeCall("pyarrow.lib", "OSFile memory_map", Parameter(0, "path"), READ, Parameter(1, "mode")),
    NativeCall("pyarrow.ipc", "RecordBatchFileWriter.__init__", Parameter(1, "sink"), WRITE),
    NativeCall("pyarrow.ipc", "RecordBatchStreamWriter.__init__", Parameter(1, "sink"), WRITE),
    NativeCall("pyarrow.parquet.core", "ParquetWriter.__init__", Parameter(1, "where"), WRITE),
    NativeCall("pyarrow.parquet.core", "ParquetFile.__init__", Parameter(1, "source"), READ),
    NativeCall("pyarrow.parquet.core", "read_table", Parameter(0, "source"), READ),
    NativeCall("pyarrow.feather", "write_feather", Parameter(1, "dest"), WRITE),
    NativeCall("pyarrow.feather", "read_table", Parameter(0, "source"), READ),
    NativeCall("pyarrow.csv", "write_csv", Parameter(1, "output_file"), WRITE),
    NativeCall("pyarrow.dataset", "write_dataset", Parameter(1, "base_dir"), ANYTHING_INSIDE),
    NativeCall("polars.dataframe.frame", POLARS_WRITERS, Parameter(1, "file"), WRITE),
    NativeCall("polars", "read_parquet read_csv read_ipc read_json", Parameter(0, "source"), READ),
    NativeCall("h5py._hl.files", "File.__init__", Parameter(1, "name"), READ, Parameter(2, "mode")),
    NativeCall("lmdb", "open Environment", Parameter(0, "path"), ANYTHING_INSIDE, Parameter(3, "readonly")),
    NativeCall("soundfile", "SoundFile.__init__", Parameter(1, "file"), READ, Parameter(2, "mode")),
    NativeCall("cv2", "imwrite", Parameter(0, "filename"), WRITE),
    NativeCall("cv2", "imread", Parameter(0, "filename"), READ),
    NativeCall("torchvision.io.image", "write_file", Parameter(0, "filename"), WRITE),
    NativeCall("torchvision.io.image", "read_file", Parameter(0, "path"), READ),
]
DATABASE = Parameter(0, "database")
BUILD_FOLDER = Parameter(None, "build_directory")


def install(overlay: Overlay) -> None:
    """Wrap the functions in NATIVES, SQLite and torch's extension builder, each as soon as it is imported."""
    for native in NATIVES:
        for name in native.names.split():
            hooks.wrap_when_imported(native.module, name, functools.partial(_call_on_disk, overlay, native))
    hooks.wrap_when_imported("sqlite3.dbapi2", "connect", functools.partial(_connect_sqlite, overlay))
    for name in ("load", "load_inline"):
        hooks.wrap_when_imported("torch.utils.cpp_extension", name, functools.partial(_build_extension, overlay))
    choose_folder = functools.partial(_default_build_folder, overlay)
    hooks.wrap_when_imported("torch.utils.cpp_extension", "_get_build_directory", choose_folder)
    # If `tensorboard.compat.notf` exists, TensorBoard writes in Python, and not through TensorFlow's native code.
    hooks.when_imported("tensorboard.compat", lambda module: setattr(module, "notf", None))


def _call_on_disk(
    overlay: Overlay, native: NativeCall, function: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Call a native function with its path argument replaced by where on the disk the launch should read or write.

    Native code opens files without Python's `open`, so the guard could not otherwise divert its writes to a copy.
    """
    argument = native.path.value(args, kwargs)
    if not isinstance(argument, str | os.PathLike):  # such as an open file
        return function(*args, **kwargs)
    path = os.fsdecode(argument)
    location = _location(overlay, path, _access_of_call(native, args, kwargs))
    if location == path:
        return function(*args, **kwargs)
    new_argument = location if isinstance(argument, str) else pathlib.Path(location)
    new_args, kwargs = native.path.set(args, kwargs, new_argument)
    return function(*new_args, **kwargs)


def _access_of_call(native: NativeCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """Return how one call of a native function uses its path: READ, WRITE, UPDATE or ANYTHING_INSIDE."""
    mode = native.mode.value(args, kwargs) if native.mode else None
    if not mode:  # The call gives no mode, so the function's default applies.
        return native.access
    if not isinstance(mode, str):
        # It is a flag that is set, which reverses the function's usual access: torch's `shared=True` makes a reader
        # write, and lmdb's `readonly=True` makes a writer read.
        return UPDATE if native.access == READ else READ
    if mode in ("r", "rb"):
        return READ
    if mode in ("w", "wb", "w+"):
        return WRITE
    return UPDATE


def _location(overlay: Overlay, path: str, access: int) -> str:
    """Return where on the disk a native library should open a path, for the given kind of access.

    A write goes to a copy in the launch's scratch folder, and a read finds that copy if there is one. A remote URL is
    returned as it is, but a write to one stops the launch unless uploads are allowed.
    """
    is_remote = "://" in path and not path.startswith("file://")
    if is_remote:
        if access != READ and not overlay.view.policy.allows_uploads:
            stop_before_upload(overlay.scratch, path)
        return path
    path = path.removeprefix("file://")
    if access == ANYTHING_INSIDE:
        return overlay.location_of_whole_copy(path)
    if access != READ:
        return overlay.location_to_open(path, access)
    # A read in an unchanged folder needs no lookup, unless it is of a link, which may lead to a changed one.
    if overlay.view.is_untouched(path) and not os.path.islink(path):
        return path
    return overlay.view.location_to_read(path)


def _connect_sqlite(overlay: Overlay, connect: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call `sqlite3.connect` on the launch's version of the database, so that the user's file never changes.

    A database that may be written is copied to the launch's scratch folder first. SQLite opens a database for writing
    even to read it. So one that is too large to copy, or that the user may not write to, is opened read-only.
    """
    name = os.fsdecode(DATABASE.value(args, kwargs, ""))
    if not name.startswith("file:"):
        name = "file:" + urllib.parse.quote(name, safe="")
    uri = urllib.parse.urlsplit(name)
    path = urllib.parse.unquote(uri.path)
    query = uri.query
    has_no_file = path in ("", ":memory:") or "mode=memory" in query
    if has_no_file:
        return connect(*args, **kwargs)
    try:
        entry = overlay.view.find(path, follow=True)
    except FileNotFoundError:  # Its folder is missing, and SQLite will say so.
        return connect(*args, **kwargs)

    size_bytes = entry.status.st_size if entry.status else 0
    is_too_large_to_copy = entry.origin is PathOrigin.REAL and size_bytes > MAX_COPY_BYTES
    is_write_protected = entry.status is not None and not os.access(entry.path, os.W_OK)
    asks_for_read_only = "mode=ro" in query or "immutable=1" in query
    if asks_for_read_only:
        location = entry.location
    elif is_too_large_to_copy or is_write_protected:
        location = entry.location
        query = "mode=ro"
    else:
        # This call copies the write-ahead log, if there is one: it has the database's latest changes.
        overlay.location_to_open(f"{entry.path}-wal", os.O_RDWR)
        location = overlay.location_to_open(path, UPDATE)
    new_args, kwargs = DATABASE.set(args, kwargs, f"file:{urllib.parse.quote(location)}?{query}")
    kwargs["uri"] = True
    return connect(*new_args, **kwargs)


def _build_extension(overlay: Overlay, build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a torch function that compiles an extension, after letting the launch really write to its folder.

    The compiler is another program, whose writes the guard cannot divert.
    """
    folder = BUILD_FOLDER.value(args, kwargs)
    if folder:
        _make_shared_folder(overlay, folder)
    return build(*args, **kwargs)


def _default_build_folder(overlay: Overlay, choose: Callable[..., str], /, *args: Any, **kwargs: Any) -> str:
    """Return the folder that torch chooses for compiling an extension, and let the launch really write to it."""
    folder = choose(*args, **kwargs)
    _make_shared_folder(overlay, folder)
    return folder


def _make_shared_folder(overlay: Overlay, folder: str) -> None:
    """Let the launch really write to a folder, and create it on the real disk."""
    overlay.view.policy.share(os.path.abspath(folder))
    os.makedirs(folder, exist_ok=True)
