"""The clips that a study trains on: chosen by duration, checked, and stored with the study."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.data.buckets import bucket_lengths
from scaling.data.clips import ALPHABET, Clip, frames_needed, output_frames
from scaling.errors import UsageError
from scaling.study.records import digest, load, save
from scaling.study.spec import DataSpec


@dataclass(frozen=True)
class Subset:
    clips: list[Clip]
    bucket_samples: list[int]

    @property
    def audio_s(self) -> float:
        return math.fsum(clip.duration_s for clip in self.clips)

    @property
    def fingerprint(self) -> str:
        return digest([[clip.name, clip.samples, clip.text] for clip in self.clips])

    @property
    def stored_name(self) -> str:
        """Unlike the fingerprint, this changes when the corpus moves."""
        return f"subsets/{digest([self.fingerprint, self.bucket_samples, [clip.path for clip in self.clips]])}.json"


def select(corpus: Sequence[Clip], min_duration_s: float, max_duration_s: float, max_buckets: int) -> Subset:
    clips = [clip for clip in corpus if min_duration_s <= clip.duration_s <= max_duration_s]
    if not clips:
        durations = sorted(clip.duration_s for clip in corpus)
        has = f"They last {durations[0]:.1f} to {durations[-1]:.1f} s" if durations else "The transcripts are empty"
        raise UsageError(
            f"None of the {len(corpus)} clips lasts {min_duration_s:g} to {max_duration_s:g} s. {has}: "
            "change data.min_duration and data.max_duration."
        )
    for clip in clips:
        if strange := sorted(set(clip.text) - set(ALPHABET)):
            raise UsageError(
                f"The transcript of {clip.path} has {''.join(strange)!r}. Use only a-z, spaces and apostrophes."
            )
        if not clip.text:
            raise UsageError(f"The transcript of {clip.path} is empty. Add its text, or remove its line.")
    return Subset(clips, bucket_lengths([clip.samples for clip in clips], max_buckets))


def check_transcripts_fit(subset: Subset, time_stride: int) -> None:
    """CTC's loss is infinite for a text longer than its frames. Its `zero_infinity` would only hide that."""
    for clip in subset.clips:
        needed, frames = frames_needed(clip.text), output_frames(clip.samples, time_stride)
        if needed > frames:
            raise UsageError(
                f"The transcript of {clip.path} needs {needed} frames, and the model makes {frames} of its "
                f"{clip.duration_s:.2f} s. Correct the transcript, or remove its line."
            )


def histogram(clips: Sequence[Clip]) -> list[tuple[float, float, int]]:
    """At most 20 bins of a round width, as (from_s, to_s, clips). A bin includes its upper end, the first both."""
    durations = [clip.duration_s for clip in clips]
    span = max(durations) - min(durations)
    width = next((width for width in (0.1, 0.2, 0.5, 1, 2, 5) if span <= 18 * width), math.ceil(span / 18))
    first = math.floor(round(min(durations) / width, 9))
    counts = Counter(max(first, math.ceil(round(duration / width, 9)) - 1) for duration in durations)
    return [(place * width, (place + 1) * width, counts[place]) for place in range(first, max(counts) + 1)]


def store_subset(subset: Subset, study_dir: Path) -> None:
    path = study_dir / subset.stored_name
    path.parent.mkdir(parents=True, exist_ok=True)
    save(path, subset)


def load_subset(data: DataSpec, study_dir: Path) -> Subset:
    return load(study_dir / data.subset_file, Subset)
