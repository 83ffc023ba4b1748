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
TIMED_CLIPS = 500  # about so many are picked to measure the decoding rate


def decoded_path(clips: Sequence[Clip], cache_dir: Path) -> Path:
    """Return the path in the cache for the decoded audio of exactly these clips."""
    return cache_dir / "decoded" / f"{digest_each(map(_audio_key, clips))}.pcm"


def _audio_key(clip: Clip) -> list[str | int]:
    """Return what identifies a clip's audio: its file, its length and, if it starts within the file, its start."""
    if clip.start:
        return [clip.path, clip.samples, clip.start]
    return [clip.path, clip.samples]


def store_decoded(clips: Sequence[Clip], path: Path, track: Track = lambda clips, _: clips) -> None:
    """Write the clips' audio to `path`, one after another as 16-bit samples, unless the whole file is there already."""
    size = _size_bytes(clips)
    if path.exists() and path.stat().st_size == size:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(path.parent).free
    if free < size:
        raise UsageError(
            f"data.cache=true needs {size / 1e9:,.2f} GB in {path.parent}, which has {free / 1e9:,.2f} GB free. "
            "Set SCALING_CACHE_DIR to a larger disk, or narrow the durations."
        )
    write_atomically(path, map(_decoded_bytes, track(clips, "Decoding")), durable=False)


def _decoded_bytes(clip: Clip) -> bytes:
    """Return the clip's audio as raw 16-bit samples."""
    row = np.empty(clip.samples, np.int16)
    decode_into(clip, row)
    return row.tobytes()


class DecodedAudio:
    """Reads clips from the file that `store_decoded` wrote for them, through a memory map."""

    def __init__(self, clips: Sequence[Clip], path: Path) -> None:
        if not path.exists() or path.stat().st_size != _size_bytes(clips):
            raise UsageError(
                f"The decoded audio, {path}, is missing or cut short. Keep SCALING_CACHE_DIR on storage that all nodes "
                "share, and run the command again with resume=true."
            )
        self._path = path
        starts = itertools.accumulate((clip.samples for clip in clips), initial=0)
        self._starts = dict(zip(clips, starts, strict=False))

    @functools.cached_property
    def _samples(self) -> NDArray[np.int16]:
        """Return all the file's samples. The file is mapped on first use, which is in the loader's process."""
        return np.asarray(np.memmap(self._path, np.int16, "r"))

    def read_into(self, clip: Clip, row: NDArray[np.int16]) -> None:
        """Copy the clip's audio to the start of `row`."""
        start = self._starts[clip]
        row[: clip.samples] = self._samples[start : start + clip.samples]


def decoding_rate(clips: Sequence[Clip], for_s: float = 0.25) -> float:
    """Return the seconds of audio that one core decodes in a second, timed for up to `for_s` on evenly spaced clips."""
    row = np.empty(max(clip.samples for clip in clips), np.int16)
    stride = max(1, len(clips) // TIMED_CLIPS)
    audio_s = 0.0
    start = time.perf_counter()
    for clip in clips[::stride]:
        decode_into(clip, row)
        audio_s += clip.duration_s
        if time.perf_counter() - start > for_s:
            break
    return audio_s / (time.perf_counter() - start)


def _size_bytes(clips: Sequence[Clip]) -> int:
    """Return the size of the clips' decoded audio."""
    return SAMPLE_BYTES * sum(clip.samples for clip in clips)
