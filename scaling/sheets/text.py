"""A user's file as text: gzipped or not, in UTF-8, UTF-16 or Windows-1252."""

import codecs
import contextlib
import functools
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from scaling.errors import UsageError

CHUNK_BYTES = 1 << 20
GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"


class NotText(UsageError):
    """The reader adds what it would have taken."""


class InputFile:
    """Can be read more than once, and is never held in memory whole unless it is a pipe."""

    def __init__(self, path: Path, most_bytes: int, kind: str) -> None:
        self.path, self._most_bytes, self._kind = path, most_bytes, kind
        self._piped: bytes | None = None
        if not path.is_file():
            with path.open("rb") as pipe:
                self._piped = pipe.read(min(most_bytes, 100 * CHUNK_BYTES) + 1)
            self._most_bytes = min(most_bytes, 100 * CHUNK_BYTES)
        self.check_size(path.stat().st_size if self._piped is None else len(self._piped))
        with self.open_bytes() as file:
            self._start = file.read(400)

    @property
    def is_workbook(self) -> bool:
        return self._start.startswith(ZIP)

    def check_size(self, size: int) -> None:
        if size > self._most_bytes:
            raise UsageError(f"{self.path} holds over {self._most_bytes / 1e6:,g} MB, too large for {self._kind}.")

    @contextlib.contextmanager
    def open_bytes(self) -> Iterator[IO[bytes] | gzip.GzipFile]:
        with self.path.open("rb") if self._piped is None else io.BytesIO(self._piped) as file:
            packed = file.read(2) == GZIP
            file.seek(0)
            try:
                yield gzip.GzipFile(fileobj=file) if packed else file
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise UsageError(f"{self.path} is gzipped, and is cut short or damaged. Copy it again.") from error

    def lines(self) -> Iterator[str]:
        """Each ends in a plain newline, however it was saved."""
        encoding = self._encoding()
        with self.open_bytes() as file, io.TextIOWrapper(file, encoding) as text:
            try:
                yield from text
            except UnicodeError as error:
                raise NotText(f"{self.path} is not text in UTF-8, UTF-16 or Windows-1252.") from error

    @property
    def newlines(self) -> int:
        return self._survey[0]

    @functools.cached_property
    def _survey(self) -> tuple[int, bool]:
        """Its newlines, and whether all of it is UTF-8."""
        decoder, size, newlines, is_utf8 = codecs.getincrementaldecoder("utf-8")(), 0, 0, True
        with self.open_bytes() as file:
            while chunk := file.read(CHUNK_BYTES):
                self.check_size(size := size + len(chunk))
                newlines += chunk.count(b"\n")
                try:
                    if is_utf8:
                        decoder.decode(chunk, final=len(chunk) < CHUNK_BYTES)
                except UnicodeError:
                    is_utf8 = False
        return newlines, is_utf8

    def _encoding(self) -> str:
        is_utf8 = self._survey[1]
        if self._start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return "utf-16"
        even, odd = self._start[::2].count(0), self._start[1::2].count(0)
        if max(even, odd) > len(self._start) / 4 and not min(even, odd):  # Latin letters in UTF-16, with no mark
            return "utf-16-le" if odd else "utf-16-be"
        if even or odd:
            raise NotText(f"{self.path} is not text.")
        return "utf-8-sig" if is_utf8 else "cp1252"


def read_text(path: Path, most_bytes: int, kind: str) -> str:
    return "".join(InputFile(path, most_bytes, kind).lines())
