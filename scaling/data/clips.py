"""A clip of speech, its alphabet, and how many frames it makes."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from scaling.record.spec import SAMPLE_RATE

WINDOW_SAMPLES = 320  # 20 ms
HOP_SAMPLES = 160  # 10 ms

ALPHABET = "' abcdefghijklmnopqrstuvwxyz"
BLANK = 0  # a character's class is 1 + its place in ALPHABET
CLASSES = len(ALPHABET) + 1


CONVERTED = "are mixed down or resampled as they are loaded, which is timed too"

# Wraps a slow loop, to show its progress: (items, description) -> the same items.
Track = Callable[[Sequence[Any], str], Iterable[Any]]
MUST_BE_SHARED = "Keep data.root, or for synthetic data SCALING_CACHE_DIR, on storage that all nodes share."


@dataclass(frozen=True, slots=True)
class Clip:
    name: str
    path: str
    samples: int
    text: str
    start: int | None = None  # in samples, where the clip is a segment of its file

    @property
    def duration_s(self) -> float:
        return self.samples / SAMPLE_RATE


def encode(text: str) -> list[int]:
    return [1 + ALPHABET.index(character) for character in text]


def output_frames(samples: int, time_stride: int) -> int:
    return samples // HOP_SAMPLES // time_stride + 1


def frames_needed(text: str) -> int:
    """CTC takes a frame for each character, and a blank between two equal ones."""
    return len(text) + sum(a == b for a, b in itertools.pairwise(text))
