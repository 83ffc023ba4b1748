"""Generated speech: each character is a chord of two tones, so that a model can learn to read it."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from filelock import FileLock
from numpy.typing import NDArray

from scaling.data.clips import ALPHABET, Clip
from scaling.errors import UsageError
from scaling.record.serial import RecordError, digest, load, save
from scaling.record.spec import SAMPLE_RATE

RECIPE_VERSION = 1  # part of the cache's key: raise it when the audio changes
CHARACTER_SAMPLES = 1280  # 12.5 characters a second, near LibriSpeech's pace
SOUNDING_SAMPLES = 960  # the rest is a pause, which tells "ll" from "l"
MIN_DURATION_S = 0.25
MAX_DURATION_S = 35.0  # as LibriSpeech's longest clips
NOISE_LEVEL = 0.005  # without noise, FLAC would decode faster than it does speech
MIN_WORD_LETTERS = 2
MAX_WORD_LETTERS = 7


@dataclass(frozen=True)
class _Index:
    """The content of index.json, which lists the clips that were generated in a folder."""

    clips: list[Clip]


def generate(utterances: int, min_duration_s: float, max_duration_s: float, cache: Path) -> list[Clip]:
    """Return `utterances` synthetic clips with durations in this range, from the cache or written to it.

    They are FLAC files, so that they take the same way into the model as a corpus does.
    """
    shortest = round(max(min_duration_s, MIN_DURATION_S) * SAMPLE_RATE)
    longest = round(min(max_duration_s, MAX_DURATION_S) * SAMPLE_RATE)
    if shortest > longest:
        raise UsageError(
            f"Synthetic clips last {MIN_DURATION_S:g} to {MAX_DURATION_S:g} s, so none lies in "
            f"{min_duration_s:g}-{max_duration_s:g} s. Change data.min_duration and data.max_duration."
        )
    folder = cache / "synthetic" / digest([RECIPE_VERSION, utterances, shortest, longest])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            with contextlib.suppress(RecordError):
                clips = load(folder / "index.json", _Index).clips
                if all(Path(clip.path).is_file() for clip in clips):
                    return clips
            clips = [_write_clip(folder, number, shortest, longest) for number in range(utterances)]
            save(folder / "index.json", _Index(clips))
            return clips
    except (OSError, soundfile.SoundFileError) as error:
        raise UsageError(
            f"Synthetic audio cannot be written to {folder}: {error}. Set SCALING_CACHE_DIR to a folder with room."
        ) from error


def _write_clip(folder: Path, number: int, shortest: int, longest: int) -> Clip:
    """Write a FLAC file of `shortest` to `longest` samples that spells a random text, seeded by `number`."""
    # RandomState's stream is frozen across NumPy releases, so the subset's fingerprint is too.
    random = np.random.RandomState(number)
    samples = int(random.randint(shortest, longest + 1))
    text = _random_text(random, samples // CHARACTER_SAMPLES)
    audio = random.normal(0, NOISE_LEVEL, samples)
    chords = _CHORDS[[ALPHABET.index(character) for character in text]]  # (characters, CHARACTER_SAMPLES)
    audio[: chords.size] += chords.ravel()
    path = folder / f"synthetic-{number:06d}.flac"
    soundfile.write(path, audio, SAMPLE_RATE, subtype="PCM_16")
    return Clip(path.stem, str(path), samples, text)


def _random_text(random: np.random.RandomState, length: int) -> str:
    """Return random words of `length` characters in all, or one fewer where the last would be a space."""
    letters = list(ALPHABET.replace(" ", ""))
    enough_words = length // (MIN_WORD_LETTERS + 1) + 1  # each is followed by a space
    words = []
    for _ in range(enough_words):
        word_length = random.randint(MIN_WORD_LETTERS, MAX_WORD_LETTERS + 1)
        words.append("".join(random.choice(letters, word_length)))
    return " ".join(words)[:length].strip()


def _chord(index: int) -> NDArray[np.float64]:
    """Return the sound of the character at this index of the alphabet: two tones that fade in and out, and a pause."""
    time_s = np.arange(SOUNDING_SAMPLES) / SAMPLE_RATE
    high_tone, low_tone = divmod(index, 7)  # each character has its own pair, of 4 high and 7 low tones
    low_hz = 400 + 450 * low_tone
    high_hz = 4000 + 900 * high_tone
    sound = 0.25 * (np.sin(2 * np.pi * low_hz * time_s) + np.sin(2 * np.pi * high_hz * time_s))
    return np.pad(sound * np.hanning(SOUNDING_SAMPLES), (0, CHARACTER_SAMPLES - SOUNDING_SAMPLES))


_CHORDS = np.stack([_chord(index) for index in range(len(ALPHABET))])
