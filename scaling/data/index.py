"""The lengths of a corpus's audio files, kept between starts. A file is opened again when its size or time changes."""

import contextlib
import stat
import zlib
from array import array
from pathlib import Path

from scaling.data.audio import BadClip, examine
from scaling.data.review import Sources
from scaling.record.serial import digest, write_atomically


class AudioIndex:
    """Sixteen bytes a file: a hash of its path, size and time, and its length, below zero if it has to be converted."""

    def __init__(self, corpus: Path, cache: Path, sources: Sources) -> None:
        self._sources = sources
        self._file = cache / "index" / f"{digest(str(corpus))}.bin"
        self._known, self._seen = array("q"), array("q")
        with contextlib.suppress(OSError, ValueError):
            content = self._file.read_bytes()
            if content[-4:] == _checksum(content[:-4]):
                self._known.frombytes(content[:-4])
        self._by_key: dict[int, int] | None = None  # only once the files come in another order than last time

    def look_up(self, path: str) -> tuple[int, bool]:
        """As `audio.examine`."""
        if (status := self._sources.add(path)) is None:
            raise BadClip(path, "is missing")
        if not stat.S_ISREG(status.st_mode):
            raise BadClip(path, "is not a file")
        key = hash((zlib.crc32(path.encode(errors="replace")), status.st_size, status.st_mtime_ns))
        place = len(self._seen)
        if place < len(self._known) and self._known[place] == key:
            length = self._known[place + 1]
        else:
            length = self._find(key, path)
        self._seen.append(key)
        self._seen.append(length)
        return abs(length), length < 0

    def _find(self, key: int, path: str) -> int:
        if self._by_key is None:
            self._by_key = dict(zip(self._known[::2], self._known[1::2], strict=True))
        if key not in self._by_key:
            samples, converted = examine(path)
            self._by_key[key] = -samples if converted else samples
        return self._by_key[key]

    def save(self) -> None:
        if self._seen != self._known:
            with contextlib.suppress(OSError):  # without a cache, the next start is slower and no less right
                self._file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self._file, (content := self._seen.tobytes()) + _checksum(content))


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")
