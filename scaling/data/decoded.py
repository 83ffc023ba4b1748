"""`data.cache=true`: a subset's audio decoded once, into a file that all ranks of a node map and share."""

import functools
import itertools
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from scaling.data.audio import decode_into
from scaling.data.clips import Clip, Track
from scaling.errors import UsageError
from scaling.record.serial import digest_each, write_atomically

SAMPLE_BYTES = 2


def decoded_path(clips: Sequence[Clip], cache_dir: Path) -> Path:
    pieces = ([clip.path, clip.samples, *filter(None, [clip.start])] for clip in clips)
    return cache_dir / "decoded" / f"{digest_each(pieces)}.pcm"


def store_decoded(clips: Sequence[Clip], path: Path, track: Track = lambda clips, _: clips) -> None:
    """The clips one after another, as 16-bit samples. A whole file is left as it is."""
    size = _size(clips)
    if path.exists() and path.stat().st_size == size:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(path.parent).free) < size:
        raise UsageError(
            f"data.cache=true needs {size / 1e9:,.2f} GB in {path.parent}, which has {free / 1e9:,.2f} GB free. "
            "Set SCALING_CACHE_DIR to a larger disk, or narrow the durations."
        )
    write_atomically(path, map(_decoded, track(clips, "Decoding")), durable=False)


def _decoded(clip: Clip) -> bytes:
    decode_into(clip, row := np.empty(clip.samples, np.int16))
    return row.tobytes()


class DecodedAudio:
    def __init__(self, clips: Sequence[Clip], path: Path) -> None:
        if not path.exists() or path.stat().st_size != _size(clips):
            raise UsageError(
                f"The decoded audio, {path}, is missing or cut short. Keep SCALING_CACHE_DIR on storage that all nodes "
                "share, and run the command again with resume=true."
            )
        self._path = path
        starts = itertools.accumulate((clip.samples for clip in clips), initial=0)
        self._starts = dict(zip(clips, starts, strict=False))

    @functools.cached_property
    def _samples(self) -> NDArray[np.int16]:
        """Mapped on first use, which is in the loader's process."""
        return np.asarray(np.memmap(self._path, np.int16, "r"))

    def read_into(self, clip: Clip, row: NDArray[np.int16]) -> None:
        start = self._starts[clip]
        row[: clip.samples] = self._samples[start : start + clip.samples]


def decoding_rate(clips: Sequence[Clip], for_s: float = 0.25) -> float:
    """The seconds of audio that one core decodes in a second, on clips from all over the subset."""
    row, audio_s, start = np.empty(max(clip.samples for clip in clips), np.int16), 0.0, time.perf_counter()
    for clip in clips[:: max(1, len(clips) // 500)]:
        decode_into(clip, row)
        audio_s += clip.duration_s
        if time.perf_counter() - start > for_s:
            break
    return audio_s / (time.perf_counter() - start)


def _size(clips: Sequence[Clip]) -> int:
    return SAMPLE_BYTES * sum(clip.samples for clip in clips)
