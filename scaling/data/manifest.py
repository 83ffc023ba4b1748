"""`data=manifest`: from a manifest's lines to clips. The audio has the last word on its length."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from scaling.data.audio import MP3_TAIL_S, BadClip
from scaling.data.clips import CONVERTED, Clip, Track
from scaling.data.index import AudioIndex
from scaling.data.manifest_formats import Entry, read_entries
from scaling.data.review import Review, Sources
from scaling.errors import UsageError
from scaling.record.spec import SAMPLE_RATE
from scaling.sheets.numbers import readings
from scaling.sheets.text import InputFile, read_text

MAX_BYTES, MAX_CLIPS, MAX_TEXT_BYTES = 4_000_000_000, 10_000_000, 1_000_000
DURATION_SLACK_S = 0.06  # tools round to a tenth
MOST_FOLDERS = 100_000  # that are remembered
MOST_PARTS = 100  # of a path
SUFFIXES = ("wav", "flac", "mp3", "ogg", "opus")
DISAGREE = "have another duration than the manifest states, and the audio's was used"


def scan_manifest(
    path: Path, root: Path | None, cache: Path, track: Track, wanted: Callable[[float], bool], review: Review
) -> Iterator[Clip]:
    """A clip whose duration is not `wanted` may come without its text."""
    if not path.exists() or path.is_dir():
        raise UsageError(f"data.manifest={path} is not a file. Name the file that lists the clips and their texts.")
    if root and not root.is_dir():
        raise UsageError(
            f"data.root={root} is not a folder. Name the one that holds the manifest's audio, or leave it out."
        )
    review.sources.add(str(path))
    file, index = InputFile(path, MAX_BYTES, "a manifest"), AudioIndex(path.resolve(), cache, review.sources)
    locate, ticks = _Locator(path, root, review.sources), iter(track(range(file.newlines), f"Indexing {path.name}"))
    found = count = 0
    try:
        for count, entry in enumerate(read_entries(file), start=1):
            next(ticks, None)
            _check(entry, path, count)
            audio = locate(entry.audio, entry.root)
            try:
                length, converted = index.look_up(audio)
                found += 1
                start, samples = _segment(entry, audio, length)
                text = _text(entry, locate) if wanted(samples / SAMPLE_RATE) else ""
            except BadClip as error:
                review.reject(f"{error.path} {error.problem}{locate.near_miss(entry)} ({path.name}, {entry.where})")
                continue
            name, duration_s = audio.rpartition("/")[2].rsplit(".", 1)[0], samples / SAMPLE_RATE
            if converted and wanted(duration_s):
                review.note(CONVERTED, audio)
            stated, unit_s = (entry.milliseconds, 0.001) if entry.duration in (None, "") else (entry.duration, 1)
            slack_s = DURATION_SLACK_S + MP3_TAIL_S * audio.lower().endswith(".mp3")
            if stated not in (None, "") and all(abs(s - duration_s) > slack_s for s in _seconds(stated, unit_s)):
                review.note(DISAGREE, f"{entry.where} of {path.name}: {stated!s:.20} against {duration_s:.2f} s")
            yield Clip(name if start is None else f"{name}@{start}", audio, samples, text, start)
    finally:
        index.save()  # after Ctrl-C too
    for _ in ticks:
        pass
    if not count:
        raise UsageError(f"{path} lists no clips.")
    if not found:
        moved = "Paths start at the manifest. If its audio has moved, give that folder as data.root."
        review.refuse_bad(f"Check the manifest's paths against {root}." if root else moved)


def _check(entry: Entry, path: Path, count: int) -> None:
    if count > MAX_CLIPS:
        raise UsageError(f"{path} lists over {MAX_CLIPS:,} clips. Use a part of it: a study needs only some thousands.")
    if not isinstance(entry.audio, str) or not entry.audio.strip():
        raise UsageError(f"{path}, {entry.where} has no path of an audio file. Add one, or remove the line.")


def _segment(entry: Entry, audio: str, length: int) -> tuple[int | None, int]:
    """Its start, or None for the whole file, and its samples."""
    if entry.offset in (None, ""):
        return None, length
    start_s, file_s = min(_seconds(entry.offset), default=math.inf), length / SAMPLE_RATE
    ends_s = [start_s + s for s in _seconds(entry.duration) or _seconds(entry.milliseconds, 0.001)]
    end_s = min(ends_s or _seconds(entry.end), default=file_s)
    if start_s == 0 and end_s >= file_s - DURATION_SLACK_S:
        return None, length
    if not start_s < min(end_s, file_s) - 1 / SAMPLE_RATE or end_s > file_s + DURATION_SLACK_S:
        asked = f"{entry.offset!s:.20} to {end_s:g} s" if start_s < math.inf else f"{entry.offset!s:.20}"
        raise BadClip(audio, f"lasts {file_s:.2f} s, and has no segment from {asked}")
    return (start := round(start_s * SAMPLE_RATE)), min(length, round(end_s * SAMPLE_RATE)) - start


def _text(entry: Entry, locate: "_Locator") -> str:
    given = entry.text_file if entry.text is None else entry.text
    text = given.strip() if isinstance(given, str) else ""
    if not text or (entry.text is not None and text[-4:].lower() != ".txt"):
        return text
    locate.sources.add(file := locate(text, entry.root))
    with contextlib.suppress(OSError, ValueError, UsageError):
        if Path(file).is_file():
            return read_text(Path(file), MAX_TEXT_BYTES, "a transcript").strip()
    raise BadClip(file, "is missing, or is no transcript")


def _seconds(stated: Any, unit_s: float = 1) -> list[float]:
    """Its readings, of which 6,500 has two, and what is no time has none."""
    if isinstance(stated, list) and stated:  # PaddleSpeech's feat_shape
        stated = stated[0]
    if isinstance(stated, int | float):
        return [stated * unit_s] if 0 <= stated < 1e12 else []
    *larger, last = str(stated)[:40].removesuffix("s").strip().split(":")
    minutes = sum(int(part) * 60**place for place, part in enumerate(reversed(larger)) if part.isdecimal())
    return [60 * minutes + value * unit_s for value in readings(last).values()]


class _Locator:
    """From a path as a manifest has it to the file here.

    Under `root`, that is the longest end of it that exists. What was cut from the start of one path is then cut from
    all that start so, or a missing clip could be taken for a namesake in a folder above.
    """

    def __init__(self, manifest: Path, root: Path | None, sources: Sources) -> None:
        self._homes = list(dict.fromkeys([manifest.parent, manifest.resolve().parent]))
        self._root, self.sources, self._misses = root, sources, 0
        self._folders: dict[tuple[str, str], str] = {}
        self._cut: dict[tuple[str, ...], None] = {}

    def __call__(self, path: str, stated_root: str) -> str:
        folder, slash, name = path.strip().replace("\\", "/").rpartition("/")
        key = (stated_root, folder + slash)
        if key not in self._folders:
            if len(self._folders) > MOST_FOLDERS:
                self._folders.clear()
            places = self._places(Path(stated_root.replace("\\", "/"), folder + slash))
            of_common_voice = [] if folder else [(place / "clips", cut) for place, cut in places]
            found = (
                pair for pair in (*places, *of_common_voice) if self.sources.add(str(pair[0] / name))
            )  # one may appear later
            place, cut = next(found, (None, None))
            if place is None:
                is_settled = len(places) == 1 + len(self._homes)
                return str(places[0 if is_settled else -1][0] / name)
            if cut is not None:
                self._cut[cut] = None
            self.sources.add(str(place))  # it may be a link
            self._folders[key] = str(place.resolve())
        return f"{self._folders[key]}/{name}"

    def near_miss(self, entry: Entry) -> str:
        """Where the file is there only in another format. A manifest of missing files is not searched to its end."""
        self._misses += 1
        stem, dot, _ = entry.audio.strip().rpartition(".")
        names = [entry.audio, *(f"{stem}.{suffix}" for suffix in SUFFIXES)] if dot and self._misses < 10 else []
        found = next((path for name in names if os.path.isfile(path := self(name, entry.root))), None)  # noqa: PTH113
        return f", but {found} is there" if found and not found.endswith(entry.audio.strip()[len(stem) :]) else ""

    def _places(self, folder: Path) -> list[tuple[Path, tuple[str, ...] | None]]:
        """Each with what was cut to get it."""
        as_written = [
            (home / (folder.expanduser() if folder.parts[:1] == ("~",) else folder), None) for home in self._homes
        ]
        if self._root is None:
            return [*as_written]
        parts = folder.parts[:MOST_PARTS]
        least = max((place + 1 for place, part in enumerate(parts) if part in ("/", "//", "..")), default=0)
        cuts = [parts[:start] for start in range(least, len(parts) + 1)]
        cuts = [cut for cut in cuts if cut in self._cut][:1] or cuts
        return [*((self._root.joinpath(*parts[len(cut) :]), cut) for cut in cuts), *as_written]
