"""A user's file as text: gzipped or not, in UTF-8, UTF-16 or Windows-1252."""

import contextlib
import functools
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import chardet

from scaling.errors import UsageError

CHUNK_BYTES = 128 * 1024
MAX_PIPED_BYTES = 100 * 1024**2
DETECTED_BYTES = 50_000_000  # the whole of any table or log; only a manifest may be longer
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = b"PK\x03\x04"
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")  # a terminal's, such as ESC[32m


class NotText(UsageError):
    """A file cannot be read as text or as a workbook. Whoever catches this adds which formats it takes."""


class InputFile:
    """A user's file of limited size, which can be read more than once. Only a pipe is kept in memory.

    `kind` says in messages what the file should be, such as "a manifest".
    """

    def __init__(self, path: Path, max_bytes: int, kind: str) -> None:
        """Refuse a file that is too large, also when unpacked. Note whether it is a workbook, and count its lines."""
        self.path = path
        self._max_bytes = max_bytes
        self._kind = kind
        self._piped: bytes | None = None
        if not path.is_file():  # A pipe can be read only once, so keep its content.
            self._max_bytes = min(max_bytes, MAX_PIPED_BYTES)
            with path.open("rb") as pipe:
                self._piped = pipe.read(self._max_bytes + 1)
        self.check_size(path.stat().st_size if self._piped is None else len(self._piped))
        with self.open_bytes() as file:
            start = file.read(CHUNK_BYTES)
            self.is_workbook = start.startswith(ZIP_MAGIC)
            self.newlines = start.count(b"\n")
            while chunk := file.read(CHUNK_BYTES):
                self.check_size(file.tell())
                self.newlines += chunk.count(b"\n")

    def check_size(self, size: int) -> None:
        """Refuse the file if `size`, in bytes, is over its limit."""
        if size > self._max_bytes:
            raise UsageError(f"{self.path} holds over {self._max_bytes / 1e6:,g} MB, too large for {self._kind}.")

    @contextlib.contextmanager
    def open_bytes(self) -> Iterator[IO[bytes] | gzip.GzipFile]:
        """Open the file for reading bytes from its start, and unpack it if it is gzipped."""
        with self._open_raw() as file:
            is_gzipped = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC
            file.seek(0)
            try:
                yield gzip.GzipFile(fileobj=file) if is_gzipped else file
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise UsageError(f"{self.path} is gzipped, and is cut short or damaged. Copy it again.") from error

    def _open_raw(self) -> IO[bytes]:
        if self._piped is None:
            return self.path.open("rb")
        return io.BytesIO(self._piped)

    @functools.cached_property
    def _encoding(self) -> str | None:
        """Detect the file's encoding. Return None if it is not text."""
        with self.open_bytes() as file:
            content = file.read(DETECTED_BYTES).replace(b"\x1b", b" ")  # a terminal's colour codes are not binary
        encoding = chardet.detect(content, max_bytes=DETECTED_BYTES, include_encodings=ENCODINGS)["encoding"]
        return "utf-8" if encoding == "ascii" else encoding  # a long manifest may have its first accent later

    def lines(self) -> Iterator[str]:
        """Yield the lines, each with a plain newline however it was saved, and without a terminal's colour codes."""
        if self._encoding is None:
            raise NotText(f"{self.path} is not text.")
        with self.open_bytes() as file, io.TextIOWrapper(file, self._encoding) as text:
            try:
                for line in text:
                    yield _COLOUR_CODE.sub("", line) if "\x1b" in line else line
            except UnicodeError as error:
                raise NotText(f"{self.path} is not text in UTF-8, UTF-16 or Windows-1252.") from error


def read_text(path: Path, max_bytes: int, kind: str) -> str:
    """Return the whole text of a user's file. Refuse one over `max_bytes` as too large for `kind`."""
    return "".join(InputFile(path, max_bytes, kind).lines())
