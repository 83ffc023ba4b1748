"""The audio that a script was seen to train on."""

from dataclasses import dataclass

MIN_SAMPLE_RATE = 1000  # in Hz, so that a rate in kHz is refused
MAX_SAMPLE_RATE = 1_000_000


@dataclass(frozen=True)
class ClipTotals:
    """The sums over the clips that a rank gave its model."""

    clips: int = 0
    audio_s: float = 0.0
    padded_audio_s: float = 0.0


def audio_work(totals: ClipTotals | None, samples: float) -> dict[str, float]:
    """Return the audio in that many clips of the mean length, as a window's work. It is empty if that is unknown."""
    if not totals or not totals.clips:
        return {}
    scale = samples / totals.clips
    return {"audio_s": scale * totals.audio_s, "padded_audio_s": scale * totals.padded_audio_s}
