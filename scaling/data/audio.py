"""Audio files, through soundfile: torchaudio's own readers need FFmpeg."""

import contextlib
import re
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from scaling.data.clips import MUST_BE_SHARED, Clip
from scaling.errors import UsageError
from scaling.record.spec import SAMPLE_RATE

WAY_OUT = "Copy the file again, or remove it and the line that lists it."
STREAMED_BYTES = 0x7FFF_0000  # a WAV that was written to a pipe states at least this size
MOST_FRAMES = 1 << 40  # and such a FLAC this length
MP3_TAIL_S = 0.15  # by which an MP3's stated length is usually off at most


class BadClip(UsageError):
    def __init__(self, path: Path | str, problem: str) -> None:
        super().__init__(f"{path} {problem}. {WAY_OUT}")
        self.path, self.problem = str(path), problem


def examine(path: str) -> tuple[int, bool]:
    """Its length at our rate, and whether it has to be converted. Reads the header and the last frame alone."""
    try:
        file = soundfile.SoundFile(path)
    except (soundfile.SoundFileError, TypeError) as error:  # the latter for a name that ends in .raw
        raise BadClip(path, "cannot be read as audio") from error
    with file:
        if not 0 < file.frames < MOST_FRAMES:
            raise BadClip(path, "holds no audio, or does not state its length")
        if _is_cut_short(file):
            raise BadClip(path, "is cut short")
        frames = _mp3_frames(file) if file.format == "MP3" else file.frames
        if not frames:
            raise BadClip(path, "holds no audio")
        return _samples_in(frames, file), (file.samplerate, file.channels) != (SAMPLE_RATE, 1)


def decode_into(clip: Clip, row: NDArray[np.int16]) -> None:
    """Fills the start of `row` with the clip, in one channel at our rate."""
    try:
        with soundfile.SoundFile(clip.path) as file:
            frames, slack = file.frames, MP3_TAIL_S * SAMPLE_RATE * (file.format == "MP3")
            if clip.start is not None:
                file.seek(round(clip.start * file.samplerate / SAMPLE_RATE))
                frames, slack = round(clip.samples * file.samplerate / SAMPLE_RATE), slack + 2  # for the rounding
            whole = abs(_samples_in(_read(file, frames, row[: clip.samples]), file) - clip.samples) <= slack
    except soundfile.SoundFileError as error:
        if not Path(clip.path).exists():
            raise UsageError(f"{clip.path} is not there. {MUST_BE_SHARED}") from error
        raise UsageError(f"{clip.path} cannot be decoded: it is cut short or damaged. {WAY_OUT}") from error
    if not whole:
        raise UsageError(f"{clip.path} does not hold the {clip.samples} samples that were indexed. {WAY_OUT}")


def _samples_in(frames: int, file: soundfile.SoundFile) -> int:
    return max(1, round(frames * SAMPLE_RATE / int(file.samplerate)))


def _mp3_frames(file: soundfile.SoundFile) -> int:
    """Its stated length may be an estimate from the bit rate. Only where that is far off is all of it decoded."""
    for start in (max(0, file.frames - round(MP3_TAIL_S * file.samplerate)), 0):
        with contextlib.suppress(soundfile.SoundFileError):
            if (reached := int(file.seek(start))) == start and (rest := len(file.read(dtype="int16"))):
                return reached + rest
    return 0


def _is_cut_short(file: soundfile.SoundFile) -> bool:
    if file.format != "FLAC":  # libsndfile gives the length that is left, and only logs the one in the header
        sizes = re.search(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        return bool(sizes and int(sizes[2]) < int(sizes[1]) < STREAMED_BYTES)
    try:
        file.seek(file.frames - 1)
        return not len(file.buffer_read(1, "int16"))
    except soundfile.SoundFileError:
        return True


def _read(file: soundfile.SoundFile, count: int, row: NDArray[np.int16]) -> int:
    """Returns the frames that it read."""
    if (file.samplerate, file.channels, file.subtype) == (SAMPLE_RATE, 1, "PCM_16") and count == len(row):
        return len(file.read(out=row))
    frames = file.read(count, dtype="float32", always_2d=True)  # libsndfile would not scale a float to 16 bits
    audio = frames @ np.full(file.channels, 1 / file.channels, np.float32)
    if file.samplerate != SAMPLE_RATE:
        import soxr

        audio = soxr.resample(audio, file.samplerate, SAMPLE_RATE)
    audio = audio[: len(row)]
    row[: len(audio)] = np.clip(np.rint(np.nan_to_num(audio) * 32_768), -32_768, 32_767)
    row[len(audio) :] = 0
    return len(frames)
