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
from typing import Any, NamedTuple

from scaling.data.buckets import bucket_lengths
from scaling.data.clips import Clip, frames_needed, output_frames
from scaling.data.review import Review
from scaling.data.transcripts import normalise
from scaling.errors import UsageError
from scaling.record.serial import FORMAT_VERSION, digest, digest_each, load, write_atomically
from scaling.record.spec import SAMPLE_RATE, DataSpec

ROUND_BIN_WIDTHS_S = (0.1, 0.2, 0.5, 1, 2, 5)
MAX_INNER_BINS = 18  # rounding the ends outwards may add two


@dataclass(frozen=True)
class Subset:
    """The clips that a study trains on, the lengths that they are padded to, and notes on how they were chosen."""

    clips: list[Clip]
    bucket_samples: list[int]
    skipped: int = 0
    problems: list[str] = field(default_factory=list)  # of the first clips that were skipped
    notes: list[str] = field(default_factory=list)
    corpus_clips: int | None = None  # in the corpus that it was chosen from, of every length
    corpus_audio_s: float | None = None

    def fields_but_clips(self) -> dict[str, Any]:
        """Return every field except the clips, by name."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.name != "clips"}

    @functools.cached_property
    def audio_s(self) -> float:
        return math.fsum(clip.duration_s for clip in self.clips)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Return a hash of the clips' names, lengths and texts, which stays the same when the corpus moves."""
        return digest_each([clip.name, clip.samples, clip.text] for clip in self.clips)

    @functools.cached_property
    def stored_name(self) -> str:
        """Return the path of the subset's file within a study. It changes when the corpus moves."""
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
    """Return the subset of the corpus's clips that last from `min_duration_s` to `max_duration_s`.

    Transcripts are normalised, and checked against the frames of a model with `time_stride`. A bad clip raises a
    UsageError, or is left out under `skip_bad`. That happens before the ranks start, so all draw from the same list.
    """
    review = review or Review()
    clips = []
    durations_s = array("d")  # of the whole corpus
    rejected_s = []
    for clip in corpus:
        duration_s = clip.samples / SAMPLE_RATE
        durations_s.append(duration_s)
        if not min_duration_s <= duration_s <= max_duration_s:
            continue
        text, changes = normalise(clip.text)
        if text != clip.text:
            clip = dataclasses.replace(clip, text=text)
        problem = _transcript_problem(clip, time_stride)
        if problem:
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
        if rejected_s or not durations_s:  # the bad clips are to blame, and not the range of durations
            review.refuse_bad("That leaves none.")
        raise UsageError(
            f"None of the {len(durations_s):,} clips lasts {min_duration_s:g} to {max_duration_s:g} s. "
            f"{_describe_durations(durations_s)}"
        )
    return Subset(
        clips,
        bucket_lengths([clip.samples for clip in clips], max_buckets),
        skipped=review.bad,
        problems=review.problems,
        notes=review.remarks(),
        corpus_clips=len(durations_s) - len(rejected_s),
        corpus_audio_s=math.fsum(durations_s) - math.fsum(rejected_s),
    )


def _transcript_problem(clip: Clip, time_stride: int | None) -> str | None:
    """Return why the clip's transcript cannot be trained on, or None if it can.

    CTC's loss is infinite for a text that needs more frames than the model makes. `zero_infinity` would only hide that.
    """
    if not clip.text:
        return f"the transcript of {clip.path} is empty, or has none of the letters a to z"
    if not time_stride:
        return None
    frames = output_frames(clip.samples, time_stride)
    if 2 * len(clip.text) <= frames:  # a short cut: no character needs more than two frames
        return None
    needed = frames_needed(clip.text)
    if needed <= frames:
        return None
    return (
        f"the transcript of {clip.path} needs {needed} frames, and the model makes {frames} of its "
        f"{clip.duration_s:.2f} s"
    )


def _describe_durations(durations_s: Sequence[float]) -> str:
    """Return a sentence on how long a corpus's clips are, for a user whose range of durations has none of them."""
    if not durations_s:
        return "The transcripts are empty."
    listed = ", ".join(f"{count:,} of {low:g} to {high:g} s" for low, high, count in _bins(durations_s) if count)
    return (
        f"They last {min(durations_s):.1f} to {max(durations_s):.1f} s ({listed}): change data.min_duration and "
        "data.max_duration."
    )


class DurationBin(NamedTuple):
    """A bar of a histogram of durations. It includes its upper end, and the first bar its lower end too."""

    from_s: float
    to_s: float
    clips: int


def histogram(clips: Sequence[Clip]) -> list[DurationBin]:
    """Return a histogram of the clips' durations, with at most 20 bins of a round width."""
    return _bins([clip.duration_s for clip in clips])


def _bins(durations_s: Sequence[float]) -> list[DurationBin]:
    """Count the durations in bins of a round width, from the bin of the shortest to that of the longest."""
    width_s = _bin_width_s(max(durations_s) - min(durations_s))

    def in_widths(duration_s: float) -> float:
        return round(duration_s / width_s, 9)  # or a float's error could move a duration over the end of its bin

    first_bin = math.floor(in_widths(min(durations_s)))
    counts: Counter[int] = Counter()
    for duration_s in durations_s:
        index = math.ceil(in_widths(duration_s)) - 1  # a bin includes its upper end
        counts[max(first_bin, index)] += 1
    last_bin = max(counts)
    return [
        DurationBin(index * width_s, (index + 1) * width_s, counts[index]) for index in range(first_bin, last_bin + 1)
    ]


def _bin_width_s(span_s: float) -> float:
    """Return the smallest round width at which MAX_INNER_BINS bins cover `span_s`."""
    for width_s in ROUND_BIN_WIDTHS_S:
        if span_s <= MAX_INNER_BINS * width_s:
            return width_s
    return math.ceil(span_s / MAX_INNER_BINS)


def store_subset(subset: Subset, study_dir: Path) -> None:
    """Write the subset into the study's folder, for the ranks to read."""
    path = study_dir / subset.stored_name
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, _as_json(subset))


def _as_json(subset: Subset) -> Iterator[str]:
    """Yield the subset as pieces of one JSON object, a clip at a time, so that millions of clips are not copied.

    The result has the same form as a file of `serial.save`.
    """
    header = json.dumps({"format_version": FORMAT_VERSION, **subset.fields_but_clips()}, indent=1)
    yield header.removesuffix("\n}") + ',\n "clips": ['  # reopens the object, to add a last field
    separator = ""
    for clip in subset.clips:
        fields = {"name": clip.name, "path": clip.path, "samples": clip.samples, "text": clip.text}
        if clip.start is not None:
            fields["start"] = clip.start
        yield f"{separator}\n  {json.dumps(fields)}"
        separator = ","
    yield "\n ]\n}\n"


def load_subset(data: DataSpec, study_dir: Path) -> Subset:
    """Read the subset that `data` names from the study's folder."""
    return load(study_dir / data.subset_file, Subset)
