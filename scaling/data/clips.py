"""A clip of speech, its alphabet, and how many frames it makes."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from scaling.record.spec import SAMPLE_RATE

WINDOW_SAMPLES = 320  # 20 ms
HOP_SAMPLES = 160  # 10 ms

ALPHABET = "' abcdefghijklmnopqrstuvwxyz"
BLANK = 0  # a character's class is 1 + its index in ALPHABET
CLASSES = len(ALPHABET) + 1

# A note on a corpus, to follow "3 clip(s)".
CONVERTED = "are mixed down or resampled as they are loaded, which is timed too"

# Wraps a slow loop, to show its progress: (items, description) -> the same items.
Track = Callable[[Sequence[Any], str], Iterable[Any]]

MUST_BE_SHARED = "Keep data.root, or for synthetic data SCALING_CACHE_DIR, on storage that all nodes share."


@dataclass(frozen=True, slots=True)
class Clip:
    """One utterance and its transcript: an audio file, or a segment of one. Lengths are in samples at SAMPLE_RATE."""

    name: str
    path: str
    samples: int
    text: str
    start: int | None = None  # in samples, where the clip is a segment of its file

    @property
    def duration_s(self) -> float:
        return self.samples / SAMPLE_RATE


def encode(text: str) -> list[int]:
    """Return the class of each character of the text. Class 0 is CTC's blank."""
    return [1 + ALPHABET.index(character) for character in text]


def decode(labels: Iterable[int]) -> str:
    """Return the text that these classes spell, leaving out blanks."""
    return "".join(ALPHABET[label - 1] for label in labels if label != BLANK)


def output_frames(samples: int, time_stride: int) -> int:
    """Return the number of spectrogram frames in `samples` of audio, after a convolution with this stride in time."""
    return samples // HOP_SAMPLES // time_stride + 1


def frames_needed(text: str) -> int:
    """Return the fewest frames in which CTC can spell the text: one a character, and a blank between equal ones."""
    return len(text) + sum(a == b for a, b in itertools.pairwise(text))
