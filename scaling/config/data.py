"""The `data` group: its keys, and the clips that they name.

What needs NumPy or soundfile is imported where it is used, so that --help and a wrong key don't wait for them.
"""

import dataclasses
import itertools
import operator
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from scaling.console import say, stderr
from scaling.data.clips import Clip
from scaling.data.review import Review
from scaling.data.subset import Subset, select
from scaling.errors import UsageError
from scaling.paths import cache_dir
from scaling.record.keys import Keys
from scaling.record.spec import DataSpec

T = TypeVar("T")

LOG_EVERY_S = 5.0


@dataclass(frozen=True)
class DataRequest:
    """The checked keys of the `data` group: which clips to train on."""

    name: str
    min_duration_s: float
    max_duration_s: float
    max_buckets: int
    utterances: int = 0  # synthetic
    root: Path | None = None  # librispeech, or manifest
    splits: tuple[str, ...] | None = None
    cache: bool = False
    manifest: Path | None = None
    skip_bad: bool = False
    time_stride: int | None = None  # of a speech model, whose frames each transcript must fit


def read_data(keys: Keys, time_stride: int | None = None) -> DataRequest:
    """Return the checked keys of the `data` group. `time_stride` is that of a speech model, if the data is for one."""
    name = keys.choice("name", ("synthetic", "librispeech", "manifest"))
    min_duration_s = keys.number("min_duration", 0)
    max_duration_s = keys.number("max_duration", 0)
    if min_duration_s > max_duration_s:
        keys.refuse("min_duration", f"data.max_duration is {max_duration_s:g}. Raise that too.")
    request = DataRequest(
        name,
        min_duration_s,
        max_duration_s,
        keys.whole("max_buckets", most=64),
        cache="cache" in keys and keys.flag("cache"),  # a user's own data group may lack these two
        skip_bad="skip_bad" in keys and keys.flag("skip_bad"),
        time_stride=time_stride,
    )
    if name == "synthetic":
        request = dataclasses.replace(request, utterances=keys.whole("utterances", most=100_000))
    elif name == "manifest":
        request = _with_manifest(request, keys)
    else:
        request = _with_librispeech(request, keys)
    keys.refuse_unread()
    return request


def _with_manifest(request: DataRequest, keys: Keys) -> DataRequest:
    """Return the request with the keys that only `data=manifest` has."""
    root = _optional_path(keys, "root")
    manifest = _optional_path(keys, "manifest")
    if manifest is None:
        raise UsageError("data=manifest needs the file that lists the clips. Add data.manifest=FILE.")
    return dataclasses.replace(request, manifest=manifest, root=root)


def _with_librispeech(request: DataRequest, keys: Keys) -> DataRequest:
    """Return the request with the keys that only `data=librispeech` has."""
    root = _optional_path(keys, "root")
    if root is None:
        raise UsageError(
            "data=librispeech needs the corpus's folder: add data.root=DIR, or set LIBRISPEECH_ROOT. To download a "
            "split there: python -m scaling.prepare data.root=DIR data.splits=dev-clean"
        )
    splits = tuple(keys.each("splits", Keys.text)) if keys.is_set("splits") else None
    return dataclasses.replace(request, root=root, splits=splits)


def _optional_path(keys: Keys, key: str) -> Path | None:
    """Return a key's path, or None if its value is null or empty."""
    return None if keys.raw(key) in (None, "") else keys.path(key)


def load_subset(request: DataRequest) -> Subset:
    """Return the speech clips that a request names: those of a manifest, of LibriSpeech, or synthetic ones.

    The choice from a real corpus is cached as a snapshot. The scans are lazy, so the corpus is read only if there is no
    valid snapshot.
    """
    from scaling.data import librispeech, manifest, synthetic
    from scaling.data.snapshot import Snapshot

    def is_wanted(duration_s: float) -> bool:
        return request.min_duration_s <= duration_s <= request.max_duration_s

    review = Review()  # It collects what is wrong with the clips, and which files were read.
    if request.manifest:
        locations = [request.manifest.resolve()]
        corpus = manifest.scan_manifest(request.manifest, request.root, cache_dir(), _track, is_wanted, review)
    elif request.root:
        locations = librispeech.choose_splits(request.root, request.splits)
        corpus = librispeech.scan_splits(locations, cache_dir(), _track, review)
    else:
        clips = synthetic.generate(request.utterances, request.min_duration_s, request.max_duration_s, cache_dir())
        return _select(clips, request, review)
    snapshot = Snapshot(locations, dataclasses.replace(request, cache=False), cache_dir())
    subset = snapshot.load()
    if subset is None:
        subset = _select(corpus, request, review)
        snapshot.save(subset, review.sources)
    return subset


def _select(corpus: Iterable[Clip], request: DataRequest, review: Review) -> Subset:
    """Return the corpus's clips of the requested lengths, with the buckets that group them by length."""
    subset = select(
        corpus,
        request.min_duration_s,
        request.max_duration_s,
        request.max_buckets,
        time_stride=request.time_stride,
        review=review,
        skip_bad=request.skip_bad,
    )
    if request.manifest:
        # Sort by name, and by path within a name, so that reordering the manifest's lines gives the same data set.
        subset.clips.sort(key=operator.attrgetter("path"))
        subset.clips.sort(key=operator.attrgetter("name"))
        pairs = itertools.pairwise(subset.clips)
        repeats = sum((clip.path, clip.start) == (after.path, after.start) for clip, after in pairs)
        if repeats:
            subset.notes.append(f"{repeats:,} line(s) list a clip again, and each counts as a clip")
    return subset


def describe(request: DataRequest, subset: Subset) -> str:
    """Return a line that tells the user how many clips were chosen, and a line for each note on them."""
    buckets = len(subset.bucket_samples)
    noun = "buckets" if buckets > 1 else "bucket"
    line = (
        f"{len(subset.clips):,} {request.name} clips of {request.min_duration_s:g} to {request.max_duration_s:g} s: "
        f"{subset.audio_s / 3600:,.2f} hours ({subset.audio_s:,.1f} s), in {buckets} {noun}"
    )
    if subset.corpus_audio_s and subset.corpus_clips != len(subset.clips):
        line += f", from a corpus of {subset.corpus_clips:,} clips ({subset.corpus_audio_s / 3600:,.2f} hours)"
    return "\nNote: ".join([line, *subset.notes])


def data_spec(request: DataRequest, subset: Subset) -> DataSpec:
    """Return what a launch's spec stores of the chosen clips."""
    from scaling.data.decoded import decoded_path

    return DataSpec(
        name=request.name,
        synthetic=request.name == "synthetic",
        fingerprint=subset.fingerprint,
        subset_file=subset.stored_name,
        utterances=len(subset.clips),
        audio_s=subset.audio_s,
        min_duration_s=request.min_duration_s,
        max_duration_s=request.max_duration_s,
        bucket_samples=subset.bucket_samples,
        decoded_file=str(decoded_path(subset.clips, cache_dir())) if request.cache else None,
        skipped=subset.skipped,
        notes=subset.notes,
        corpus_clips=subset.corpus_clips,
        corpus_audio_s=subset.corpus_audio_s,
    )


def cache_audio(request: DataRequest, subset: Subset) -> None:
    """Decode the clips into a file in the cache, if the user asked for `data.cache=true`."""
    from scaling.data.decoded import decoded_path, store_decoded

    if request.cache:
        store_decoded(subset.clips, decoded_path(subset.clips, cache_dir()), _track)


def _track(items: Sequence[T], description: str) -> Iterator[T]:
    """Yield the items and show the progress: as a bar on a terminal, and as a line now and then in a log file."""
    if stderr.is_terminal:
        import rich.markup
        import rich.progress

        yield from rich.progress.track(items, rich.markup.escape(description), console=stderr, transient=True)
        return
    last_line_s = time.monotonic()
    for done, item in enumerate(items):
        now = time.monotonic()
        if now - last_line_s > LOG_EVERY_S:
            last_line_s = now
            say(f"{description}: {done / len(items):.0%}")
        yield item
