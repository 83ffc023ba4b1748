"""Taking secrets out of the files that a script leaves, checkpoints included.

A secret is overwritten with as many asterisks, so that a pickle or a header keeps its lengths and still loads.
"""

import bz2
import contextlib
import gzip
import itertools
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
# The function that opens each kind of compressed file, by the bytes that such a file starts with.
DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
# What reading a damaged or unfinished compressed file may raise.
DAMAGED = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)

# The parts of the zip format that a changed member touches. Each member has a local header before its data, and an
# entry in the central directory at the archive's end. Offsets and sizes are in bytes.
ZIP_MAGIC = b"PK"
CRC_BYTES = 4
LOCAL_HEADER_BYTES = 30  # without the name and the extra field, which follow it
LOCAL_CRC_OFFSET = 14
LOCAL_LENGTHS_OFFSET = 26  # of the lengths of the name and the extra field
DESCRIPTOR_SIGNATURE_BYTES = 4  # A data descriptor may follow the data. It has the CRC first, or after this signature.
DIRECTORY_ENTRY_BYTES = 46  # without the name, the extra field and the comment, which follow it
DIRECTORY_CRC_OFFSET = 16
DIRECTORY_LENGTHS_OFFSET = 28  # of the lengths of those three

# The bytes that a secret may appear as in a file, each with the asterisks to write over them.
Masks = dict[bytes, bytes]


def scrub(path: Path, secrets: Sequence[str]) -> list[Path]:
    """Overwrite the secrets in a file, or in all files of a folder, and in their names.

    A link or a compressed file that holds a secret cannot be overwritten, so it is deleted. Return those paths.
    """
    deleted = []
    must_delete = False
    if path.is_symlink():
        target = str(path.readlink())
        must_delete = any(secret in target for secret in secrets)
    elif path.is_dir():
        for inner in list(path.iterdir()):
            deleted += scrub(inner, secrets)
    elif path.is_file():
        masks = _masks(secrets)
        must_delete = any(_holds_any(stream, masks) for stream in _compressed_parts(path))
        if not must_delete:
            _overwrite_secrets(path, masks)
    if must_delete:
        path.unlink()
        return [path]

    clean_name = os.fsdecode(clean_bytes(os.fsencode(path.name), secrets))
    if clean_name != path.name:
        path.rename(path.with_name(clean_name))
    return deleted


def _masks(secrets: Sequence[str]) -> Masks:
    """Return each string of bytes that a secret may appear as in a file, with as many bytes of asterisks.

    A secret may be spelt in several ways, such as escaped, and each spelling may be in any of `ENCODINGS`.
    """
    masks = {}
    for secret in secrets:
        for spelling, encoding in itertools.product(spellings(secret), ENCODINGS):
            form = spelling.encode(encoding, errors="replace")
            asterisk = "*".encode(encoding)
            masks[form] = asterisk * (len(form) // len(asterisk))
    return masks


def _overwrite_secrets(path: Path, masks: Masks) -> None:
    """Overwrite each secret in a file with asterisks. `masks` has the bytes to find, and those to write over them."""
    matches = _find_all(path, masks)
    if not matches:
        return
    status = path.stat()
    if status.st_nlink > 1:  # It is a hard link, maybe to one of the user's own files, so we change a copy.
        copy = shutil.copy2(path, path.with_name(f".{path.name}.copy"))
        Path(copy).replace(path)
    path.chmod(status.st_mode | stat.S_IWUSR)
    with path.open("r+b") as file:
        for offset, form in matches:
            file.seek(offset)
            file.write(masks[form])
    with contextlib.suppress(*DAMAGED):  # It is not a zip file, or only part of one.
        _mend_checksums(path, [offset for offset, _ in matches])


def _find_all(path: Path, masks: Masks) -> list[tuple[int, bytes]]:
    """Return the offset and the bytes of each occurrence, in a file, of any of the keys of `masks`."""
    matches: list[tuple[int, bytes]] = []
    if path.stat().st_size == 0:  # An empty file cannot be mapped.
        return matches
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for form in masks:
            offset = content.find(form, 0)
            while offset >= 0:
                matches.append((offset, form))
                offset = content.find(form, offset + 1)
    return matches


def _compressed_parts(path: Path) -> Iterator[Any]:
    """Yield a decompressing stream for a gzip, bzip2 or xz file, or one for each compressed member of a zip file.

    Yield nothing for any other file.
    """
    with contextlib.suppress(*DAMAGED):
        with path.open("rb") as file:
            start = file.read(8)
        for magic, decompress in DECOMPRESSORS.items():
            if start.startswith(magic):
                with decompress(path) as stream:
                    yield stream
        if start.startswith(ZIP_MAGIC):
            with zipfile.ZipFile(path) as archive:
                members = [member for member in archive.infolist() if member.compress_type != zipfile.ZIP_STORED]
                yield from map(archive.open, members)


def _holds_any(stream: Any, masks: Masks) -> bool:
    """Return whether any key of `masks`, which are the bytes of secrets, occurs in the readable part of a stream."""
    overlap = max(map(len, masks))  # A secret may begin in one chunk and end in the next.
    tail = b""
    with contextlib.suppress(*DAMAGED):  # A launch may have ended in the middle of it.
        while chunk := stream.read1(CHUNK_BYTES):
            text = tail + chunk
            if any(form in text for form in masks):
                return True
            tail = text[-overlap:]
    return False


def _mend_checksums(path: Path, offsets: Sequence[int]) -> None:
    """Update, in place, the CRC of each member of a zip file whose data was changed at one of these offsets.

    `torch.save` and `np.savez` write such files. Writing the archive anew would lose the alignment of its tensors.
    """
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        entry_start = archive.start_dir  # of the current member's entry in the central directory
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        for member in members:
            data_start = member.header_offset + _local_header_size(content, member.header_offset)
            data_end = data_start + member.compress_size
            if any(data_start <= offset < data_end for offset in offsets):
                crc_positions = (
                    member.header_offset + LOCAL_CRC_OFFSET,  # in the header before the data
                    data_end,  # in a descriptor after the data, if there is one
                    data_end + DESCRIPTOR_SIGNATURE_BYTES,  # the same, if the descriptor starts with a signature
                    entry_start + DIRECTORY_CRC_OFFSET,  # in the central directory
                )
                _replace_crc(content, crc_positions, member.CRC, zlib.crc32(content[data_start:data_end]))
            entry_start += _directory_entry_size(content, entry_start)


def _local_header_size(content: mmap.mmap, start: int) -> int:
    """Return the size in bytes of the zip member's header that begins at `start`, with its name and extra field."""
    lengths: tuple[int, ...] = struct.unpack_from("<2H", content, start + LOCAL_LENGTHS_OFFSET)
    return LOCAL_HEADER_BYTES + sum(lengths)


def _directory_entry_size(content: mmap.mmap, start: int) -> int:
    """Return the size in bytes of the zip directory's entry at `start`, with its name, extra field and comment."""
    lengths: tuple[int, ...] = struct.unpack_from("<3H", content, start + DIRECTORY_LENGTHS_OFFSET)
    return DIRECTORY_ENTRY_BYTES + sum(lengths)


def _replace_crc(content: mmap.mmap, positions: Sequence[int], old_crc: int, new_crc: int) -> None:
    """Replace `old_crc` with `new_crc` at these positions in a zip file. Skip any position that holds other bytes."""
    for position in positions:
        field = slice(position, position + CRC_BYTES)
        if content[field] == struct.pack("<I", old_crc):
            content[field] = struct.pack("<I", new_crc)
