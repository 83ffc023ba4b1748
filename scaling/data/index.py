"""The lengths of a corpus's audio files, kept between starts. A file is opened again when its size or time changes."""

import contextlib
import stat
import zlib
from array import array
from pathlib import Path

from scaling.data.audio import AudioInfo, BadClip, examine
from scaling.data.review import SourceFiles
from scaling.record.serial import digest, write_atomically

CHECKSUM_BYTES = 4


class AudioIndex:
    """A cache of the lengths of a corpus's audio files.

    It stores two 64-bit integers a file, in the order of look-up, and a checksum at the end. The key is a hash of the
    file's path, size and time. The signed length is in samples, and negative if the file needs conversion.
    """

    def __init__(self, corpus: Path, cache: Path, sources: SourceFiles) -> None:
        self._sources = sources
        self._file = cache / "index" / f"{digest(str(corpus))}.bin"
        self._stored = array("q")  # from the last scan: key, signed length, key, signed length...
        self._current = array("q")  # the same, from this scan
        with contextlib.suppress(OSError, ValueError):
            content = self._file.read_bytes()
            pairs = content[:-CHECKSUM_BYTES]
            if content[-CHECKSUM_BYTES:] == _checksum(pairs):
                self._stored.frombytes(pairs)
        self._by_key: dict[int, int] | None = None  # built only once the files come in another order than last time

    def look_up(self, path: str) -> AudioInfo:
        """Return an audio file's length and whether it needs conversion. Open it only if it is new or has changed.

        Raise BadClip if it is missing or cannot be used.
        """
        status = self._sources.add(path)
        if status is None:
            raise BadClip(path, "is missing")
        if not stat.S_ISREG(status.st_mode):
            raise BadClip(path, "is not a file")
        key = hash((zlib.crc32(path.encode(errors="replace")), status.st_size, status.st_mtime_ns))
        # Both arrays alternate keys and lengths. A length is negated if its file needs resampling or mixing down.
        position = len(self._current)
        if position < len(self._stored) and self._stored[position] == key:  # the same order as in the last scan
            signed_length = self._stored[position + 1]
        else:
            signed_length = self._signed_length(key, path)
        self._current.append(key)
        self._current.append(signed_length)
        return AudioInfo(abs(signed_length), signed_length < 0)

    def _signed_length(self, key: int, path: str) -> int:
        """Return an audio file's length in samples, negated if the file needs resampling or mixing down to mono.

        Take it from the stored index if that has `key`, a hash of the file's path, size and time. Otherwise open the
        file.
        """
        if self._by_key is None:
            keys = self._stored[::2]
            signed_lengths = self._stored[1::2]
            self._by_key = dict(zip(keys, signed_lengths, strict=True))
        if key not in self._by_key:
            samples, needs_conversion = examine(path)
            self._by_key[key] = -samples if needs_conversion else samples
        return self._by_key[key]

    def save(self) -> None:
        """Write the lengths that this scan looked up to the cache, if they differ from the stored ones."""
        if self._current == self._stored:
            return
        with contextlib.suppress(OSError):  # without a cache, the next start is slower and no less right
            self._file.parent.mkdir(parents=True, exist_ok=True)
            pairs = self._current.tobytes()
            write_atomically(self._file, pairs + _checksum(pairs))


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES, "little")
