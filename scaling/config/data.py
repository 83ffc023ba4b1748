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
    name = keys.choice("name", ("synthetic", "librispeech", "manifest"))
    shortest, longest = keys.number("min_duration", 0), keys.number("max_duration", 0)
    if shortest > longest:
        keys.refuse("min_duration", f"data.max_duration is {longest:g}. Raise that too.")
    request = DataRequest(
        name,
        shortest,
        longest,
        keys.whole("max_buckets", most=64),
        cache="cache" in keys and keys.flag("cache"),  # a user's own data group may lack these two
        skip_bad="skip_bad" in keys and keys.flag("skip_bad"),
        time_stride=time_stride,
    )
    root = keys.path("root") if name != "synthetic" and keys.raw("root") not in (None, "") else None
    if name == "synthetic":
        request = dataclasses.replace(request, utterances=keys.whole("utterances", most=100_000))
    elif name == "manifest":
        if keys.raw("manifest") in (None, ""):
            raise UsageError("data=manifest needs the file that lists the clips. Add data.manifest=FILE.")
        request = dataclasses.replace(request, manifest=keys.path("manifest"), root=root)
    elif root is None:
        raise UsageError(
            "data=librispeech needs the corpus's folder: add data.root=DIR, or set LIBRISPEECH_ROOT. To download a "
            "split there: python -m scaling.prepare data.root=DIR data.splits=dev-clean"
        )
    else:
        splits = tuple(keys.each("splits", Keys.text)) if keys.is_set("splits") else None
        request = dataclasses.replace(request, root=root, splits=splits)
    keys.refuse_unread()
    return request


def load_subset(request: DataRequest) -> Subset:
    from scaling.data import librispeech, manifest, synthetic
    from scaling.data.snapshot import Snapshot

    shortest, longest, review = request.min_duration_s, request.max_duration_s, Review()
    if request.manifest:
        where = [request.manifest.resolve()]
        corpus = manifest.scan_manifest(
            request.manifest, request.root, cache_dir(), _track, lambda seconds: shortest <= seconds <= longest, review
        )
    elif request.root:
        where = librispeech.choose_splits(request.root, request.splits)
        corpus = librispeech.scan_splits(where, cache_dir(), _track, review)
    else:
        return _select(synthetic.generate(request.utterances, shortest, longest, cache_dir()), request, review)
    snapshot = Snapshot(where, dataclasses.replace(request, cache=False), cache_dir())
    if (subset := snapshot.load()) is None:
        snapshot.save(subset := _select(corpus, request, review), review.sources)
    return subset


def _select(corpus: Iterable[Clip], request: DataRequest, review: Review) -> Subset:
    sizes = (request.min_duration_s, request.max_duration_s, request.max_buckets)
    subset = select(corpus, *sizes, time_stride=request.time_stride, review=review, skip_bad=request.skip_bad)
    if request.manifest:  # so that the order of its lines makes no other curve
        subset.clips.sort(key=operator.attrgetter("path"))
        subset.clips.sort(key=operator.attrgetter("name"))
        if repeats := sum((a.path, a.start) == (b.path, b.start) for a, b in itertools.pairwise(subset.clips)):
            subset.notes.append(f"{repeats:,} line(s) list a clip again, and each counts as a clip")
    return subset


def describe(request: DataRequest, subset: Subset) -> str:
    buckets = len(subset.bucket_samples)
    line = (
        f"{len(subset.clips):,} {request.name} clips of {request.min_duration_s:g} to {request.max_duration_s:g} s: "
        f"{subset.audio_s / 3600:,.2f} hours ({subset.audio_s:,.1f} s), in {buckets} bucket{'s' * (buckets > 1)}"
    )
    if subset.corpus_audio_s and subset.corpus_clips != len(subset.clips):
        line += f", from a corpus of {subset.corpus_clips:,} clips ({subset.corpus_audio_s / 3600:,.2f} hours)"
    return "\nNote: ".join([line, *subset.notes])


def data_spec(request: DataRequest, subset: Subset) -> DataSpec:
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
    from scaling.data.decoded import decoded_path, store_decoded

    if request.cache:
        store_decoded(subset.clips, decoded_path(subset.clips, cache_dir()), _track)


def _track(items: Sequence[T], description: str) -> Iterator[T]:
    """A bar on a terminal, and a line now and then in a log file."""
    if stderr.is_terminal:
        import rich.markup
        import rich.progress

        yield from rich.progress.track(items, rich.markup.escape(description), console=stderr, transient=True)
        return
    said = time.monotonic()
    for done, item in enumerate(items):
        if (now := time.monotonic()) - said > LOG_EVERY_S:
            said = now
            say(f"{description}: {done / len(items):.0%}")
        yield item
