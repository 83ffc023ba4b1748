"""Keeps the images of the plots that were drawn for a folder, so that an unchanged plot is not drawn again.

An image is kept as `.plots/NAME.FINGERPRINT.SUFFIX`. The fingerprint covers all that the image depends on, so an image
is never found for other figures or by another release. The cache only saves time: it may be deleted at any moment, and
a failure to read or write it is ignored.
"""

import contextlib
import dataclasses
import functools
import hashlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

import matplotlib as mpl
import numpy as np

import scaling
from scaling.record.serial import write_atomically
from scaling.report.fonts import families_for

CACHE_FOLDER = ".plots"
FINGERPRINT_LENGTH = 16


def fingerprint_of(inputs: Any) -> str:
    """Return a hash of all that a plot's image depends on: its inputs, our code, matplotlib and the fonts."""
    inputs_text = repr(_as_builtins(inputs))
    # Reading "backend" would load one, and it has no effect on a saved file.
    settings = {name: mpl.rcParams[name] for name in mpl.rcParams if name != "backend"}
    everything = [inputs_text, _source_hash(), mpl.__version__, settings, families_for(inputs_text)]
    return hashlib.sha256(ascii(everything).encode()).hexdigest()[:FINGERPRINT_LENGTH]


def _as_builtins(value: Any) -> Any:
    """Return the value as built-in types, so that its `repr` leaves out no data and holds no memory address.

    A function is replaced by its name and the values in its closure, and a partial by its function and arguments.
    """
    if dataclasses.is_dataclass(value):
        return [type(value).__name__, _as_builtins(vars(value))]
    if isinstance(value, functools.partial):
        return _as_builtins([value.func, value.args, value.keywords])
    if isinstance(value, FunctionType):
        enclosed_values = [cell.cell_contents for cell in value.__closure__ or ()]
        return _as_builtins([value.__module__, value.__qualname__, enclosed_values])
    if isinstance(value, Mapping):
        return [(key, _as_builtins(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_as_builtins(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value


@functools.cache
def _source_hash() -> str:
    """Return a hash of this package's version and source. The version alone would miss an update from git."""
    checksum = hashlib.sha256(scaling.__version__.encode())
    for path in sorted(Path(scaling.__file__).parent.rglob("*.py")):
        with contextlib.suppress(OSError):  # such as the dangling link with which an editor locks a file
            checksum.update(path.read_bytes())
    return checksum.hexdigest()


def load(folder: Path, name: str, fingerprint: str, suffix: str) -> bytes | None:
    """Return the image of a plot from the folder's cache, or None if the cache has none with this fingerprint."""
    try:
        return (folder / CACHE_FOLDER / f"{name}.{fingerprint}.{suffix}").read_bytes()
    except OSError:
        return None


def keep(folder: Path, name: str, fingerprint: str, suffix: str, image: bytes) -> None:
    """Put the image of a plot into the folder's cache, in place of the plot's earlier image in that format."""
    cache = folder / CACHE_FOLDER
    any_fingerprint = "[0-9a-f]" * FINGERPRINT_LENGTH
    with contextlib.suppress(OSError):
        cache.mkdir(exist_ok=True)
        for earlier in cache.glob(f"{name}.{any_fingerprint}.{suffix}"):
            earlier.unlink(missing_ok=True)
        write_atomically(cache / f"{name}.{fingerprint}.{suffix}", image)


@contextlib.contextmanager
def borrowed(source: Path, temporary_folder: Path) -> Iterator[None]:
    """Give a temporary folder a copy of the plot cache of the folder `source`, and delete the copy afterwards."""
    with contextlib.suppress(OSError):
        shutil.copytree(source / CACHE_FOLDER, temporary_folder / CACHE_FOLDER)
    try:
        yield
    finally:
        shutil.rmtree(temporary_folder / CACHE_FOLDER, ignore_errors=True)
