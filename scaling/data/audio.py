"""Audio files, through soundfile: torchaudio's own readers need FFmpeg."""

from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from scaling.data.clips import SAMPLE_RATE, Clip
from scaling.errors import UsageError

WAY_OUT = "Unpack the corpus again, or remove the file and its line in the transcript."
MUST_BE_SHARED = "Keep data.root, or for synthetic data SCALING_CACHE_DIR, on storage that all nodes share."


def length_in_samples(path: Path) -> int:
    """Reads the header alone."""
    try:
        with soundfile.SoundFile(path) as file:
            rate, channels, samples = file.samplerate, file.channels, file.frames
    except soundfile.SoundFileError as error:
        raise UsageError(f"{path} cannot be read as audio. {WAY_OUT}") from error
    if (rate, channels) != (SAMPLE_RATE, 1):
        raise UsageError(
            f"{path} has {channels} channel(s) at {rate} Hz. Convert it to one channel at {SAMPLE_RATE} Hz."
        )
    return int(samples)


def decode_into(clip: Clip, row: NDArray[np.int16]) -> None:
    """Fills the start of `row` with the clip."""
    try:
        with soundfile.SoundFile(clip.path) as file:
            whole = file.frames == clip.samples and len(file.read(out=row[: clip.samples])) == clip.samples
    except soundfile.SoundFileError as error:
        if not Path(clip.path).exists():
            raise UsageError(f"{clip.path} is not there. {MUST_BE_SHARED}") from error
        raise UsageError(f"{clip.path} cannot be decoded: it is cut short or damaged. {WAY_OUT}") from error
    if not whole:
        raise UsageError(f"{clip.path} does not hold the {clip.samples} samples that were indexed. {WAY_OUT}")
