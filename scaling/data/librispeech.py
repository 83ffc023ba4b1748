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

TRANSCRIPTS = "[!.]*/[!.]*/[!.]*.trans.txt"
MAX_TRANSCRIPT_BYTES = 100_000_000


def corpus_dir(root: Path) -> Path:
    """The folder that holds, or will hold, the splits. `root` is that folder or the one above it."""
    if (root / "LibriSpeech").is_dir() or not (root.name == "LibriSpeech" or find_splits(root)):
        return root / "LibriSpeech"
    return root


def find_splits(corpus: Path) -> list[str]:
    return sorted(path.name for path in corpus.glob("[!.]*") if is_split(path))


def is_split(folder: Path) -> bool:
    return next(folder.glob(TRANSCRIPTS), None) is not None


def choose_splits(root: Path, splits: Sequence[str] | None) -> list[Path]:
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
    return [found[name].resolve() for name in sorted(set(splits or found))]


def scan_splits(splits: Sequence[Path], cache: Path, track: Track, review: Review) -> Iterator[Clip]:
    for split in splits:
        index, names = AudioIndex(split, cache, review.sources), set[str]()
        chapters = [chapter for speaker in _folders(str(split), review) for chapter in _folders(speaker, review)]
        try:
            for chapter in track(chapters, f"Indexing {split.name}"):
                yield from _scan_chapter(chapter, index, names, review)
        finally:
            index.save()  # after Ctrl-C too


def _folders(parent: str, review: Review) -> list[str]:
    review.sources.add(parent)
    with os.scandir(parent) as entries:
        return sorted(entry.path for entry in entries if entry.is_dir() and not entry.name.startswith((".", "@", "__")))


def _scan_chapter(chapter: str, index: AudioIndex, names: set[str], review: Review) -> Iterator[Clip]:
    review.sources.add(chapter)
    # Backwards, so that a FLAC wins over the WAV that was made of it. macOS leaves a ._NAME beside each file.
    files = sorted((file for file in os.listdir(chapter) if file[0] != "."), reverse=True)  # noqa: PTH208
    audio = {file.rpartition(".")[0]: file for file in files if file.lower().endswith((".flac", ".wav"))}
    for transcript in sorted(file for file in files if file.endswith(".trans.txt")):
        review.sources.add(f"{chapter}/{transcript}")
        text = read_text(Path(chapter, transcript), MAX_TRANSCRIPT_BYTES, "a transcript")
        lines = sorted(words for line in text.split("\n") if (words := line.split(maxsplit=1)))
        for words in lines or [[name] for name in sorted(audio)]:  # an empty file leaves each clip without a text
            if (name := words[0]) in names:
                raise UsageError(
                    f"{chapter}/{transcript} lists {name}, which the split has already. Remove one of the two."
                )
            names.add(name)
            path = f"{chapter}/{audio.pop(name, None) or name + '.flac'}"
            try:
                samples, converted = index.look_up(path)
            except BadClip as error:
                review.reject(f"{path} {error.problem}")
                continue
            if converted:
                review.note(CONVERTED, path)
            yield Clip(name, path, samples, words[-1].rstrip().lower() if len(words) > 1 else "")
    for file in audio.values():
        review.note("are in no transcript, and were left out", f"{chapter}/{file}")
