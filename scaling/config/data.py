"""The `data` group: its keys, and the clips that they name.

What needs NumPy or soundfile is imported where it is used, so that --help and a wrong key don't wait for them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from scaling.config.keys import Keys
from scaling.console import stderr
from scaling.data.subset import Subset, select
from scaling.errors import UsageError
from scaling.paths import cache_dir
from scaling.study.spec import DataSpec

T = TypeVar("T")


@dataclass(frozen=True)
class DataRequest:
    name: str
    min_duration_s: float
    max_duration_s: float
    max_buckets: int
    utterances: int = 0  # synthetic
    root: Path | None = None  # librispeech
    splits: tuple[str, ...] | None = None
    cache: bool = False


def read_data(keys: Keys) -> DataRequest:
    name = keys.choice("name", ("synthetic", "librispeech"))
    shortest, longest = keys.number("min_duration", 0), keys.number("max_duration", 0)
    if shortest > longest:
        keys.refuse("min_duration", f"data.max_duration is {longest:g}. Raise that too.")
    common = (name, shortest, longest, keys.whole("max_buckets", most=64))
    cache = "cache" in keys and keys.flag("cache")  # a user's own data group may lack it
    if name == "synthetic":
        request = DataRequest(*common, utterances=keys.whole("utterances", most=100_000), cache=cache)
    elif keys.raw("root") in (None, ""):
        raise UsageError(
            "data=librispeech needs the corpus's folder: add data.root=DIR, or set LIBRISPEECH_ROOT. To download a "
            "split there: python -m scaling.prepare data.root=DIR data.splits=dev-clean"
        )
    else:
        splits = tuple(keys.each("splits", Keys.text)) if keys.is_set("splits") else None
        request = DataRequest(*common, root=keys.path("root"), splits=splits, cache=cache)
    keys.refuse_unread()
    return request


def load_subset(request: DataRequest) -> Subset:
    from scaling.data import librispeech, synthetic

    if request.root is None:
        corpus = synthetic.generate(request.utterances, request.min_duration_s, request.max_duration_s, cache_dir())
    else:
        corpus = librispeech.read_corpus(request.root, request.splits, cache_dir(), _track)
    return select(corpus, request.min_duration_s, request.max_duration_s, request.max_buckets)


def describe(request: DataRequest, subset: Subset) -> str:
    buckets = len(subset.bucket_samples)
    return (
        f"{len(subset.clips):,} {request.name} clips of {request.min_duration_s:g} to {request.max_duration_s:g} s: "
        f"{subset.audio_s / 3600:,.2f} hours ({subset.audio_s:,.1f} s), in {buckets} bucket{'s' * (buckets > 1)}"
    )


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
    )


def cache_audio(request: DataRequest, subset: Subset) -> None:
    from scaling.data.decoded import decoded_path, store_decoded

    if request.cache:
        store_decoded(subset.clips, decoded_path(subset.clips, cache_dir()), _track)


def _track(items: Sequence[T], description: str) -> Iterable[T]:
    import rich.markup
    import rich.progress

    return rich.progress.track(
        items, rich.markup.escape(description), console=stderr, transient=True, disable=not stderr.is_terminal
    )
