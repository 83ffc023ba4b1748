"""LibriSpeech as it unpacks: SPLIT/SPEAKER/CHAPTER/, with FLAC files and one transcript file."""

import contextlib
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from scaling.data.audio import WAY_OUT, length_in_samples
from scaling.data.clips import Clip
from scaling.errors import UsageError, suggest
from scaling.study.records import digest, write_atomically

TRANSCRIPTS = "*/*/[!.]*.trans.txt"

# Wraps a slow loop, to show its progress: (items, description) -> the same items.
Track = Callable[[Sequence[Path], str], Iterable[Path]]


def corpus_dir(root: Path) -> Path:
    """The folder that holds, or will hold, the splits. `root` is that folder or the one above it."""
    if (root / "LibriSpeech").is_dir() or not (root.name == "LibriSpeech" or find_splits(root)):
        return root / "LibriSpeech"
    return root


def find_splits(corpus: Path) -> list[str]:
    return sorted(path.name for path in corpus.glob("[!.]*") if is_split(path))


def is_split(folder: Path) -> bool:
    return next(folder.glob(TRANSCRIPTS), None) is not None


def read_corpus(root: Path, splits: Sequence[str] | None, cache: Path, track: Track) -> list[Clip]:
    if not root.is_dir():
        raise UsageError(
            f"data.root={root} is not a folder. Point it at LibriSpeech, or download a split there with: "
            "python -m scaling.prepare data.root=DIR data.splits=dev-clean"
        )
    corpus = corpus_dir(root)
    found = {root.name: root} if is_split(root) else {name: corpus / name for name in find_splits(corpus)}
    if not found:
        raise UsageError(
            f"data.root={root} holds no LibriSpeech split, such as dev-clean/84/121123/84-121123.trans.txt. Point it "
            "at the unpacked corpus, or download a split with: python -m scaling.prepare data.root=DIR "
            "data.splits=dev-clean"
        )
    for name in splits or ():
        if name not in found:
            raise UsageError(
                f"data.splits names {name}, which is not under {root}. {suggest(name, found)} "
                "python -m scaling.prepare downloads more."
            )
    return [clip for name in sorted(set(splits or found)) for clip in _read_split(found[name].resolve(), cache, track)]


def _read_split(split: Path, cache: Path, track: Track) -> list[Clip]:
    """Opens only the audio files whose size or time differs from the cached index's."""
    index_path = cache / "librispeech" / f"{digest(str(split))}.json"
    known = _load_index(index_path)
    index: dict[str, list[int]] = {}  # by clip: bytes, modification time, samples
    clips = []
    for transcript in track(sorted(split.glob(TRANSCRIPTS)), f"Indexing {split.name}"):
        for name, text in _read_transcript(transcript):
            path = transcript.parent / f"{name}.flac"
            if name in index:
                raise UsageError(f"{transcript} lists {name}, which {split} has already. Remove one of the two.")
            try:
                status = path.stat()
            except FileNotFoundError:
                raise UsageError(f"{transcript} lists {path.name}, which is missing. {WAY_OUT}") from None
            stamp = [status.st_size, status.st_mtime_ns]
            entry = known.get(name, [])
            index[name] = entry if entry[:-1] == stamp else [*stamp, length_in_samples(path)]
            clips.append(Clip(name, str(path), index[name][-1], text))
    if index != known:
        with contextlib.suppress(OSError):  # without a cache, the next start is slower and no less right
            index_path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(index_path, json.dumps(index))
    return clips


def _load_index(path: Path) -> dict[str, list[int]]:
    try:
        return {name: [int(number) for number in entry] for name, entry in json.loads(path.read_bytes()).items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def _read_transcript(path: Path) -> list[tuple[str, str]]:
    try:
        lines = [line.split() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8, or unpack the corpus again.") from error
    return sorted((words[0], " ".join(words[1:]).lower()) for words in lines if words)
