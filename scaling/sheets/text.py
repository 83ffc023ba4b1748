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

CHUNK_BYTES, MOST_PIPED_BYTES = 1 << 17, 100 << 20
DETECTED_BYTES = 50_000_000  # the whole of any table or log; only a manifest may be longer
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
GZIP, ZIP = b"\x1f\x8b", b"PK\x03\x04"
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


class NotText(UsageError):
    """The reader adds what it would have taken."""


class InputFile:
    """Can be read more than once, and is not kept in memory unless it is a pipe."""

    def __init__(self, path: Path, most_bytes: int, kind: str) -> None:
        self.path, self._most_bytes, self._kind, self._piped = path, most_bytes, kind, None
        if not path.is_file():
            self._most_bytes = min(most_bytes, MOST_PIPED_BYTES)
            with path.open("rb") as pipe:
                self._piped = pipe.read(self._most_bytes + 1)
        self.check_size(path.stat().st_size if self._piped is None else len(self._piped))
        with self.open_bytes() as file:
            start = file.read(CHUNK_BYTES)
            self.is_workbook = start.startswith(ZIP)
            self.newlines = start.count(b"\n")
            while chunk := file.read(CHUNK_BYTES):
                self.check_size(file.tell())
                self.newlines += chunk.count(b"\n")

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

    @functools.cached_property
    def _encoding(self) -> str | None:
        with self.open_bytes() as file:
            content = file.read(DETECTED_BYTES).replace(b"\x1b", b" ")  # a terminal's colour codes are not binary
        encoding = chardet.detect(content, max_bytes=DETECTED_BYTES, include_encodings=ENCODINGS)["encoding"]
        return "utf-8" if encoding == "ascii" else encoding  # a long manifest may have its first accent later

    def lines(self) -> Iterator[str]:
        """Each ends in a plain newline, however it was saved, and has no colour codes of a terminal."""
        if self._encoding is None:
            raise NotText(f"{self.path} is not text.")
        with self.open_bytes() as file, io.TextIOWrapper(file, self._encoding) as text:
            try:
                for line in text:
                    yield _COLOUR_CODE.sub("", line) if "\x1b" in line else line
            except UnicodeError as error:
                raise NotText(f"{self.path} is not text in UTF-8, UTF-16 or Windows-1252.") from error


def read_text(path: Path, most_bytes: int, kind: str) -> str:
    return "".join(InputFile(path, most_bytes, kind).lines())
