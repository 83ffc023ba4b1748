"""Audio files, through soundfile: torchaudio's own readers need FFmpeg."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from scaling.data.clips import MUST_BE_SHARED, Clip
from scaling.errors import UsageError
from scaling.record.spec import SAMPLE_RATE

WAY_OUT = "Copy the file again, or remove it and the line that lists it."
STREAMED_BYTES = 0x7FFF_0000  # a WAV that was written to a pipe states at least this size
STREAMED_FRAMES = 1 << 40  # and a FLAC that was written to a pipe states at least this length
MP3_TAIL_S = 0.15  # an MP3's stated length is usually off by no more than this
SEGMENT_SLACK_SAMPLES = 2  # for rounding a segment's ends to the file's sample rate
INT16_FULL_SCALE = 32_768
# libsndfile's log line for a chunk whose header states another size than is left in the file.
WRONG_SIZE = re.compile(r"^\s*(?:data|SSND) : (?P<stated>\d+) \(should be (?P<actual>\d+)\)", re.MULTILINE)


class BadClip(UsageError):
    """A clip cannot be trained on, because of a `problem` with the file at `path`."""

    def __init__(self, path: Path | str, problem: str) -> None:
        super().__init__(f"{path} {problem}. {WAY_OUT}")
        self.path = str(path)
        self.problem = problem


class AudioInfo(NamedTuple):
    """What a corpus's index knows of an audio file."""

    samples: int  # at SAMPLE_RATE
    needs_conversion: bool  # it has another sample rate, or several channels


def examine(path: str) -> AudioInfo:
    """Return an audio file's length and whether it needs conversion, reading little more than its header.

    Raise BadClip if it is no audio, empty or cut short.
    """
    try:
        file = soundfile.SoundFile(path)
    except (soundfile.SoundFileError, TypeError) as error:  # the latter for a name that ends in .raw
        raise BadClip(path, "cannot be read as audio") from error
    with file:
        if not 0 < file.frames < STREAMED_FRAMES:
            raise BadClip(path, "holds no audio, or does not state its length")
        if _is_cut_short(file):
            raise BadClip(path, "is cut short")
        frames = _mp3_frames(file) if file.format == "MP3" else file.frames
        if not frames:
            raise BadClip(path, "holds no audio")
        needs_conversion = file.samplerate != SAMPLE_RATE or file.channels != 1
        return AudioInfo(_samples_in(frames, file), needs_conversion)


def decode_into(clip: Clip, row: NDArray[np.int16]) -> None:
    """Fill the start of `row` with the clip's audio, as 16-bit mono at SAMPLE_RATE.

    Raise a UsageError if its file is missing or damaged, or has another length than when it was indexed.
    """
    try:
        with soundfile.SoundFile(clip.path) as file:
            frames = file.frames
            slack_samples = MP3_TAIL_S * SAMPLE_RATE if file.format == "MP3" else 0
            if clip.start is not None:
                file.seek(round(clip.start * file.samplerate / SAMPLE_RATE))
                frames = round(clip.samples * file.samplerate / SAMPLE_RATE)
                slack_samples += SEGMENT_SLACK_SAMPLES
            frames_read = _read_into(file, frames, row[: clip.samples])
            samples_read = _samples_in(frames_read, file)
    except soundfile.SoundFileError as error:
        if not Path(clip.path).exists():
            raise UsageError(f"{clip.path} is not there. {MUST_BE_SHARED}") from error
        raise UsageError(f"{clip.path} cannot be decoded: it is cut short or damaged. {WAY_OUT}") from error
    if abs(samples_read - clip.samples) > slack_samples:
        raise UsageError(f"{clip.path} does not hold the {clip.samples} samples that were indexed. {WAY_OUT}")


def _samples_in(frames: int, file: soundfile.SoundFile) -> int:
    """Return how many samples at SAMPLE_RATE last as long as `frames` of the file, and at least 1."""
    return max(1, round(frames * SAMPLE_RATE / int(file.samplerate)))


def _mp3_frames(file: soundfile.SoundFile) -> int:
    """Return the number of frames that an MP3 really holds, or 0 if none can be read.

    Its stated length may be an estimate from the bit rate. So decode from shortly before the stated end, and only if
    that fails from the start.
    """
    near_end = max(0, file.frames - round(MP3_TAIL_S * file.samplerate))
    for start in (near_end, 0):
        with contextlib.suppress(soundfile.SoundFileError):
            if file.seek(start) != start:
                continue
            remaining_frames = len(file.read(dtype="int16"))
            if remaining_frames:
                return int(start) + remaining_frames
    return 0


def _is_cut_short(file: soundfile.SoundFile) -> bool:
    """Return whether an audio file ends before the length that its header states."""
    if file.format != "FLAC":
        # For these formats, libsndfile corrects a wrong length, and mentions the header's size only in its log.
        sizes = WRONG_SIZE.search(file.extra_info)
        if sizes is None:
            return False
        stated_bytes = int(sizes["stated"])
        is_placeholder = stated_bytes >= STREAMED_BYTES  # as in a file that was written to a pipe
        return not is_placeholder and int(sizes["actual"]) < stated_bytes
    try:  # A FLAC gives the length in its header, so try to read its last frame.
        file.seek(file.frames - 1)
        return len(file.buffer_read(1, "int16")) == 0
    except soundfile.SoundFileError:
        return True


def _read_into(file: soundfile.SoundFile, count: int, row: NDArray[np.int16]) -> int:
    """Read `count` frames of the file into `row`, as 16-bit mono at SAMPLE_RATE. Return how many frames were read."""
    has_target_format = (file.samplerate, file.channels, file.subtype) == (SAMPLE_RATE, 1, "PCM_16")
    if has_target_format and count == len(row):
        return len(file.read(out=row))
    frames = file.read(count, dtype="float32", always_2d=True)  # libsndfile would not scale a float to 16 bits
    audio = frames @ np.full(file.channels, 1 / file.channels, np.float32)  # the mean: (time, channels) -> (time,)
    if file.samplerate != SAMPLE_RATE:
        import soxr

        audio = soxr.resample(audio, file.samplerate, SAMPLE_RATE)
    audio = audio[: len(row)]
    scaled = np.rint(np.nan_to_num(audio) * INT16_FULL_SCALE)
    row[: len(audio)] = np.clip(scaled, -INT16_FULL_SCALE, INT16_FULL_SCALE - 1)
    row[len(audio) :] = 0
    return len(frames)
