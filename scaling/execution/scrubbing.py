"""Taking secrets out of the files that a script leaves, checkpoints included.

A secret is overwritten with as many asterisks, so that a pickle or a header keeps its lengths and still loads.
"""

import bz2
import contextlib
import gzip
import lzma
import mmap
import os
import shutil
import stat
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from scaling.record.secrets import clean_bytes, spellings

CHUNK_BYTES = 1 << 24
ENCODINGS = ("utf-8", "utf-32-le")  # NumPy stores text in the second
# By a file's first bytes.
DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
DAMAGED = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

Masks = dict[bytes, bytes]  # what to write in the place of each form of a secret


def scrub(path: Path, secrets: Sequence[str]) -> list[Path]:
    """Take the secrets out of a file or a folder, and out of the names. Return the files that had to be deleted."""
    deleted = []
    if path.is_symlink():
        if any(secret in str(path.readlink()) for secret in secrets):
            deleted.append(path)
    elif path.is_dir():
        for inner in list(path.iterdir()):
            deleted += scrub(inner, secrets)
    elif path.is_file() and not _scrub_file(path, _masks(secrets)):
        deleted.append(path)
    clean_name = os.fsdecode(clean_bytes(os.fsencode(path.name), secrets))
    if path in deleted:
        path.unlink()
    elif clean_name != path.name:
        path.rename(path.with_name(clean_name))
    return deleted


def _masks(secrets: Sequence[str]) -> Masks:
    """Return, for each spelling and encoding of each secret, as many bytes of asterisks in that encoding."""
    masks = {}
    for spelling in (spelling for secret in secrets for spelling in spellings(secret)):
        for encoding in ENCODINGS:
            form = spelling.encode(encoding, errors="replace")
            asterisk = "*".encode(encoding)
            masks[form] = asterisk * (len(form) // len(asterisk))
    return masks


def _scrub_file(path: Path, masks: Masks) -> bool:
    """Overwrite the secrets in a file, and return whether it is clean now. Compressed data cannot be overwritten."""
    if any(_holds_any(stream, masks) for stream in _compressed_parts(path)):
        return False
    matches = _find_all(path, masks)
    if not matches:
        return True
    status = path.stat()
    if status.st_nlink > 1:  # Its other name may be one of the user's own files.
        copy = shutil.copy2(path, path.with_name(f".{path.name}.copy"))
        Path(copy).replace(path)
    path.chmod(status.st_mode | stat.S_IWUSR)
    with path.open("r+b") as file:
        for offset, form in matches:
            file.seek(offset)
            file.write(masks[form])
    with contextlib.suppress(*DAMAGED):  # It is no zip file, or only part of one.
        _mend_checksums(path, [offset for offset, _ in matches])
    return True


def _find_all(path: Path, masks: Masks) -> list[tuple[int, bytes]]:
    """Return the offset and the form of each secret in a file."""
    matches: list[tuple[int, bytes]] = []
    if path.stat().st_size == 0:
        return matches
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for form in masks:
            offset = content.find(form, 0)
            while offset >= 0:
                matches.append((offset, form))
                offset = content.find(form, offset + 1)
    return matches


def _compressed_parts(path: Path) -> Iterator[Any]:
    """Yield a stream for the content of a compressed file, or for each compressed member of a zip file."""
    with contextlib.suppress(*DAMAGED):
        with path.open("rb") as file:
            start = file.read(8)
        for magic, decompress in DECOMPRESSORS.items():
            if start.startswith(magic):
                with decompress(path) as stream:
                    yield stream
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                members = [member for member in archive.infolist() if member.compress_type != zipfile.ZIP_STORED]
                yield from map(archive.open, members)


def _holds_any(stream: Any, masks: Masks) -> bool:
    """Return whether a stream holds any form of a secret, as far as it can be read."""
    overlap = max(map(len, masks))
    tail = b""
    with contextlib.suppress(*DAMAGED):  # A launch may have ended in the middle of it.
        while chunk := stream.read1(CHUNK_BYTES):
            text = tail + chunk
            if any(form in text for form in masks):
                return True
            tail = text[-overlap:]
    return False


def _mend_checksums(path: Path, offsets: Sequence[int]) -> None:
    """Bring the CRC of each changed member of a zip file up to date. `torch.save` and `np.savez` write such files.

    Writing the archive anew would lose the alignment of its tensors.
    """
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        in_directory = archive.start_dir
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        for member in members:
            # The numbers are the offsets and the sizes of the zip format's two headers.
            start = member.header_offset + 30 + sum(struct.unpack_from("<2H", content, member.header_offset + 26))
            end = start + member.compress_size
            if any(start <= offset < end for offset in offsets):
                old = struct.pack("<I", member.CRC)
                new = struct.pack("<I", zlib.crc32(content[start:end]))
                for place in (member.header_offset + 14, end, end + 4, in_directory + 16):
                    if content[place : place + 4] == old:
                        content[place : place + 4] = new
            in_directory += 46 + sum(struct.unpack_from("<3H", content, in_directory + 28))
