"""The clips that a study trains on: chosen by duration, checked, and stored with the study."""

import dataclasses
import functools
import json
import math
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scaling.data.buckets import bucket_lengths
from scaling.data.clips import Clip, frames_needed, output_frames
from scaling.data.review import Review
from scaling.data.transcripts import normalise
from scaling.errors import UsageError
from scaling.record.serial import FORMAT_VERSION, digest, digest_each, load, write_atomically
from scaling.record.spec import SAMPLE_RATE, DataSpec


@dataclass(frozen=True)
class Subset:
    clips: list[Clip]
    bucket_samples: list[int]
    skipped: int = 0
    problems: list[str] = field(default_factory=list)  # of the first that were skipped
    notes: list[str] = field(default_factory=list)
    corpus_clips: int | None = None  # of every length, that it was chosen from
    corpus_audio_s: float | None = None

    def but_clips(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.name != "clips"}

    @functools.cached_property
    def audio_s(self) -> float:
        return math.fsum(clip.duration_s for clip in self.clips)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest_each([clip.name, clip.samples, clip.text] for clip in self.clips)

    @functools.cached_property
    def stored_name(self) -> str:
        """Unlike the fingerprint, this changes when the corpus moves."""
        paths = digest_each(clip.path for clip in self.clips)
        return f"subsets/{digest([self.fingerprint, self.bucket_samples, paths, self.problems, self.notes])}.json"


def select(
    corpus: Iterable[Clip],
    min_duration_s: float,
    max_duration_s: float,
    max_buckets: int,
    *,
    time_stride: int | None = None,
    review: Review | None = None,
    skip_bad: bool = False,
) -> Subset:
    """Bad clips go before the ranks start, so all of them draw from the same list."""
    review, clips, durations = review or Review(), [], array("d")
    rejected_s = []
    for clip in corpus:
        durations.append(duration_s := clip.samples / SAMPLE_RATE)
        if min_duration_s <= duration_s <= max_duration_s:
            text, changes = normalise(clip.text)
            clip = clip if text is clip.text else dataclasses.replace(clip, text=text)
            if problem := _text_problem(clip, time_stride):
                review.reject(problem)
                rejected_s.append(duration_s)
                continue
            clips.append(clip)
            if changes:
                review.normalised += 1
                review.changes.update(changes)
    if not skip_bad:
        review.refuse_bad()
    if not clips:
        if not durations or any(min_duration_s <= duration_s <= max_duration_s for duration_s in durations):
            review.refuse_bad("That leaves none.")
        raise UsageError(
            f"None of the {len(durations):,} clips lasts {min_duration_s:g} to {max_duration_s:g} s. "
            f"{_durations(durations)}"
        )
    buckets = bucket_lengths([clip.samples for clip in clips], max_buckets)
    corpus_clips = len(durations) - len(rejected_s)
    corpus_audio_s = math.fsum(durations) - math.fsum(rejected_s)
    return Subset(clips, buckets, review.bad, review.problems, review.remarks(), corpus_clips, corpus_audio_s)


def _text_problem(clip: Clip, time_stride: int | None) -> str | None:
    """CTC's loss is infinite for a text longer than its frames. Its `zero_infinity` would only hide that."""
    if not clip.text:
        return f"the transcript of {clip.path} is empty, or has none of the letters a to z"
    frames = output_frames(clip.samples, time_stride) if time_stride else math.inf
    if 2 * len(clip.text) > frames and (needed := frames_needed(clip.text)) > frames:
        return (
            f"the transcript of {clip.path} needs {needed} frames, and the model makes {frames} of its "
            f"{clip.duration_s:.2f} s"
        )
    return None


def _durations(durations: Sequence[float]) -> str:
    if not durations:
        return "The transcripts are empty."
    listed = ", ".join(f"{count:,} of {low:g} to {high:g} s" for low, high, count in _bins(durations) if count)
    return (
        f"They last {min(durations):.1f} to {max(durations):.1f} s ({listed}): change data.min_duration and "
        "data.max_duration."
    )


def histogram(clips: Sequence[Clip]) -> list[tuple[float, float, int]]:
    """At most 20 bins of a round width, as (from_s, to_s, clips). A bin includes its upper end, the first both."""
    return _bins([clip.duration_s for clip in clips])


def _bins(durations: Sequence[float]) -> list[tuple[float, float, int]]:
    span = max(durations) - min(durations)
    width = next((width for width in (0.1, 0.2, 0.5, 1, 2, 5) if span <= 18 * width), math.ceil(span / 18))
    first = math.floor(round(min(durations) / width, 9))
    counts = Counter(max(first, math.ceil(round(duration / width, 9)) - 1) for duration in durations)
    return [(place * width, (place + 1) * width, counts[place]) for place in range(first, max(counts) + 1)]


def store_subset(subset: Subset, study_dir: Path) -> None:
    path = study_dir / subset.stored_name
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, _as_json(subset))


def _as_json(subset: Subset) -> Iterator[str]:
    """As `serial.save` would store it, without a second copy of millions of clips."""
    yield (
        json.dumps({"format_version": FORMAT_VERSION, **subset.but_clips()}, indent=1).removesuffix("\n}")
        + ',\n "clips": ['
    )
    for place, clip in enumerate(subset.clips):
        fields = {"name": clip.name, "path": clip.path, "samples": clip.samples, "text": clip.text}
        fields |= {} if clip.start is None else {"start": clip.start}
        yield f"{',' if place else ''}\n  {json.dumps(fields)}"
    yield "\n ]\n}\n"


def load_subset(data: DataSpec, study_dir: Path) -> Subset:
    return load(study_dir / data.subset_file, Subset)
