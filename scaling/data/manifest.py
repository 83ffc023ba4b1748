"""`data=manifest`: from a manifest's lines to clips. The audio has the last word on its length."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from scaling.data.audio import BadClip
from scaling.data.clips import CONVERTED, SAMPLE_RATE, Clip, Track
from scaling.data.index import AudioIndex
from scaling.data.manifest_formats import Entry, read_entries
from scaling.data.review import Review, Sources
from scaling.errors import UsageError
from scaling.sheets.numbers import readings
from scaling.sheets.text import InputFile, read_text

MAX_BYTES, MAX_CLIPS, MAX_TEXT_BYTES = 4_000_000_000, 10_000_000, 1_000_000
DURATION_SLACK_S = 0.06  # tools round to a tenth
MOST_FOLDERS = 100_000  # that are remembered
DISAGREE = "have another duration than the manifest states, and the audio's was used"


def scan_manifest(
    path: Path, root: Path | None, cache: Path, track: Track, wanted: Callable[[float], bool], review: Review
) -> Iterator[Clip]:
    """A clip whose duration is not `wanted` may come without its text, and may be missing."""
    if not path.exists() or path.is_dir():
        raise UsageError(f"data.manifest={path} is not a file. Name the file that lists the clips and their texts.")
    if root and not root.is_dir():
        raise UsageError(
            f"data.root={root} is not a folder. Name the one that holds the manifest's audio, or leave it out."
        )
    review.sources.add(str(path))
    file, index = InputFile(path, MAX_BYTES, "a manifest"), AudioIndex(path.resolve(), cache, review.sources)
    locate, ticks, found, count = (
        _Locator(path, root, review.sources),
        iter(track(range(file.newlines), f"Indexing {path.name}")),
        0,
        0,
    )
    try:
        for count, entry in enumerate(read_entries(file), start=1):
            next(ticks, None)
            _check(entry, path, count)
            audio = locate(entry.audio, entry.root)
            try:
                samples, converted = index.look_up(audio)
                found += 1
                text = _text(entry, locate) if wanted(samples / SAMPLE_RATE) else ""
            except BadClip as error:
                if not (stated_s := _stated_s(entry)) or any(map(wanted, stated_s)) or error.path != audio or not found:
                    review.reject(f"{error.path} {error.problem} ({path.name}, {entry.where})")
                continue
            duration_s = samples / SAMPLE_RATE
            if converted and wanted(duration_s):
                review.note(CONVERTED, audio)
            if (stated_s := _stated_s(entry)) is not None and not any(
                abs(s - duration_s) <= DURATION_SLACK_S for s in stated_s
            ):
                stated = entry.milliseconds if entry.duration in (None, "") else entry.duration
                review.note(DISAGREE, f"{entry.where} of {path.name}: {stated!s:.20} against {duration_s:.2f} s")
            yield Clip(audio.rpartition("/")[2].rsplit(".", 1)[0], audio, samples, text)
    finally:
        index.save()  # after Ctrl-C too
    for _ in ticks:
        pass
    if not count:
        raise UsageError(f"{path} lists no clips.")
    if not found:
        review.refuse_bad("Paths start at the manifest. If its audio has moved, give that folder as data.root.")


def _check(entry: Entry, path: Path, count: int) -> None:
    if count > MAX_CLIPS:
        raise UsageError(f"{path} lists over {MAX_CLIPS:,} clips. Use a part of it: a study needs only some thousands.")
    if not isinstance(entry.audio, str) or not entry.audio.strip():
        raise UsageError(f"{path}, {entry.where} has no path of an audio file. Add one, or remove the line.")
    if entry.offset and (not isinstance(entry.offset, str) or re.search("[1-9]", entry.offset)):
        raise UsageError(
            f"{path}, {entry.where} starts inside its audio file, and only whole files are read. Cut it up."
        )


def _text(entry: Entry, locate: "_Locator") -> str:
    text = entry.text.strip() if isinstance(entry.text, str) else ""
    if text[-4:].lower() != ".txt":
        return text
    locate.sources.add(file := locate(text, entry.root))
    with contextlib.suppress(OSError, ValueError, UsageError):
        if Path(file).is_file():
            return read_text(Path(file), MAX_TEXT_BYTES, "a transcript").strip()
    raise BadClip(file, "is missing, or is no transcript")


def _stated_s(entry: Entry) -> list[float] | None:
    """Its readings, of which 6,500 has two. None where none is stated."""
    stated: Any = entry.milliseconds if entry.duration in (None, "") else entry.duration
    unit = 1.0 if stated is entry.duration else 0.001
    if isinstance(stated, list):  # PaddleSpeech's feat_shape
        stated = stated[0] if stated else None
    if isinstance(stated, int | float):
        return [stated * unit] if 0 < stated < 1e12 else []
    if stated in (None, ""):
        return None
    *larger, last = str(stated)[:40].removesuffix("s").strip().split(":")
    minutes = sum(int(part) * 60**place for place, part in enumerate(reversed(larger)) if part.isdecimal())
    return [60 * minutes + value * unit for value in readings(last).values()]


class _Locator:
    """From a path as a manifest has it to the file here. Under `root`, that is the longest end of it that exists."""

    def __init__(self, manifest: Path, root: Path | None, sources: Sources) -> None:
        self.sources = sources
        self._homes, self._root = list(dict.fromkeys([manifest.parent, manifest.resolve().parent])), root
        self._folders: dict[tuple[str, str], str] = {}

    def __call__(self, path: str, stated_root: str) -> str:
        folder, slash, name = path.strip().replace("\\", "/").rpartition("/")
        key = (stated_root, folder + slash)
        if key not in self._folders:
            if len(self._folders) > MOST_FOLDERS:
                self._folders.clear()
            places = self._places(Path(stated_root.replace("\\", "/"), folder + slash))
            if not (place := next((place for place in places if os.path.exists(place / name)), None)):  # noqa: PTH110
                return str(places[-1] / name)
            self.sources.add(str(place))  # it may be a link
            self._folders[key] = str(place.resolve())
        return f"{self._folders[key]}/{name}"

    def _places(self, folder: Path) -> list[Path]:
        """The last is the one to name if the file is in none."""
        parts = [part for part in folder.parts if part not in ("/", "//", "..")][-50:]
        moved = [self._root.joinpath(*parts[start:]) for start in range(len(parts) + 1)] if self._root else []
        if folder.parts[:1] == ("~",):
            folder = folder.expanduser()
        return [*moved, *(home / folder for home in self._homes)]
