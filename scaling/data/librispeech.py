"""LibriSpeech as it unpacks: SPLIT/SPEAKER/CHAPTER/, with FLAC or WAV files and one transcript file."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from scaling.data.audio import BadClip
from scaling.data.clips import CONVERTED, Clip, Track
from scaling.data.index import AudioIndex
from scaling.data.review import Review
from scaling.errors import UsageError, suggest
from scaling.sheets.text import read_text

TRANSCRIPTS = "[!.]*/[!.]*/[!.]*.trans.txt"  # under a split
HIDDEN_PREFIXES = (".", "@", "__")  # of folders that other tools leave, such as @eaDir and __MACOSX
MAX_TRANSCRIPT_BYTES = 100_000_000


def corpus_dir(root: Path) -> Path:
    """Return the folder that holds, or will hold, LibriSpeech's splits. `root` is that folder or the one above it."""
    below = root / "LibriSpeech"
    if below.is_dir():
        return below
    if root.name == "LibriSpeech" or find_splits(root):
        return root
    return below


def find_splits(corpus: Path) -> list[str]:
    """Return the sorted names of the LibriSpeech splits in a folder, such as dev-clean."""
    return sorted(path.name for path in corpus.glob("[!.]*") if is_split(path))


def is_split(folder: Path) -> bool:
    """Return whether the folder is a LibriSpeech split, which has transcripts under SPEAKER/CHAPTER/."""
    return next(folder.glob(TRANSCRIPTS), None) is not None


def choose_splits(root: Path, splits: Sequence[str] | None) -> list[Path]:
    """Return the folders of the named splits under `root`, or of all that are there if none is named.

    `root` may also be a split itself. Raise a UsageError if it holds no split, or lacks a named one.
    """
    if not root.is_dir():
        raise UsageError(
            f"data.root={root} is not a folder. Point it at LibriSpeech, or download a split there with: "
            "python -m scaling.prepare data.root=DIR data.splits=dev-clean"
        )
    corpus = corpus_dir(root)
    folders = [root] if is_split(root) else [corpus / name for name in find_splits(corpus)]
    available = {folder.name: folder for folder in folders}
    if not available:
        raise UsageError(
            f"data.root={root} holds no LibriSpeech split, such as dev-clean/84/121123/84-121123.trans.txt. Point it "
            "at the unpacked corpus, or download a split with: python -m scaling.prepare data.root=DIR "
            "data.splits=dev-clean"
        )
    for name in splits or ():
        if name not in available:
            raise UsageError(
                f"data.splits names {name}, which is not under {root}. {suggest(name, available)} "
                "python -m scaling.prepare downloads more."
            )
    return [available[name].resolve() for name in sorted(set(splits or available))]


def scan_splits(splits: Sequence[Path], cache: Path, track: Track, review: Review) -> Iterator[Clip]:
    """Yield the clips of these LibriSpeech splits, and record those that are bad or odd in `review`."""
    for split in splits:
        index = AudioIndex(split, cache, review.sources)
        seen_names: set[str] = set()
        chapters = []
        for speaker in _subfolders(str(split), review):
            chapters += _subfolders(speaker, review)
        try:
            for chapter in track(chapters, f"Indexing {split.name}"):
                yield from _scan_chapter(chapter, index, seen_names, review)
        finally:
            index.save()  # after Ctrl-C too


def _subfolders(parent: str, review: Review) -> list[str]:
    """Return the sorted paths of the folders in `parent` that are not hidden.

    `parent` is added to `review.sources`, the paths whose change makes the cached scan out of date.
    """
    review.sources.add(parent)
    with os.scandir(parent) as entries:
        return sorted(entry.path for entry in entries if entry.is_dir() and not entry.name.startswith(HIDDEN_PREFIXES))


def _scan_chapter(chapter: str, index: AudioIndex, seen_names: set[str], review: Review) -> Iterator[Clip]:
    """Yield the clips that the transcripts in a chapter's folder list, and record bad or unlisted files in `review`.

    Each clip's name is added to `seen_names`. Raise a UsageError if it is there already.
    """
    review.sources.add(chapter)
    # macOS leaves a ._NAME beside each file.
    files = sorted(file for file in os.listdir(chapter) if not file.startswith("."))  # noqa: PTH208
    unlisted_audio = _audio_by_name(files)
    transcripts = [f"{chapter}/{file}" for file in files if file.endswith(".trans.txt")]
    for transcript in transcripts:
        review.sources.add(transcript)
        lines = _read_transcript(transcript)
        if not lines:  # an empty file leaves each clip without a text
            lines = [(name, "") for name in sorted(unlisted_audio)]
        for name, text in lines:
            if name in seen_names:
                raise UsageError(f"{transcript} lists {name}, which the split has already. Remove one of the two.")
            seen_names.add(name)
            file = unlisted_audio.pop(name, f"{name}.flac")
            path = f"{chapter}/{file}"
            try:
                samples, needs_conversion = index.look_up(path)
            except BadClip as error:
                review.reject(f"{path} {error.problem}")
                continue
            if needs_conversion:
                review.note(CONVERTED, path)
            yield Clip(name, path, samples, text.rstrip().lower())
    for file in unlisted_audio.values():
        review.note("are in no transcript, and were left out", f"{chapter}/{file}")


def _audio_by_name(sorted_files: list[str]) -> dict[str, str]:
    """Return the FLAC and WAV files among these, by their names without the suffix."""
    audio = {}
    for file in reversed(sorted_files):  # backwards, so that a FLAC wins over the WAV that was made of it
        if file.lower().endswith((".flac", ".wav")):
            name, _, _ = file.rpartition(".")
            audio[name] = file
    return audio


def _read_transcript(path: str) -> list[tuple[str, str]]:
    """Return the clip's name and the text on each line of a LibriSpeech transcript file, sorted by name."""
    lines = []
    for line in read_text(Path(path), MAX_TRANSCRIPT_BYTES, "a transcript").split("\n"):
        if line.strip():
            name, *rest = line.split(maxsplit=1)
            lines.append((name, "".join(rest)))
    return sorted(lines)
