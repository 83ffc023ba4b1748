"""`data=manifest`: from a manifest's lines to clips. Where the two disagree on a length, the audio file is right."""

import contextlib
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from scaling.data.audio import MP3_TAIL_S, BadClip
from scaling.data.clips import CONVERTED, Clip, Track
from scaling.data.index import AudioIndex
from scaling.data.manifest_formats import ManifestEntry, read_entries
from scaling.data.manifest_paths import FileLocator
from scaling.data.review import Review
from scaling.errors import UsageError
from scaling.record.spec import SAMPLE_RATE
from scaling.sheets.numbers import readings
from scaling.sheets.text import InputFile, read_text

MAX_BYTES = 4_000_000_000
MAX_CLIPS = 10_000_000
MAX_TEXT_BYTES = 1_000_000
MAX_STATED_TIME = 1e12
MAX_TIME_CHARACTERS = 40
MILLISECOND_S = 0.001
DURATION_SLACK_S = 0.06  # tools round to a tenth
EMPTY = (None, "")  # the values of a field that a manifest leaves out
DISAGREE = "have another duration than the manifest states, and the audio's was used"


def scan_manifest(
    path: Path, root: Path | None, cache: Path, track: Track, wanted: Callable[[float], bool], review: Review
) -> Iterator[Clip]:
    """Yield the clips that the manifest at `path` lists, and record those that are bad or odd in `review`.

    `root` is data.root. A clip whose duration in seconds is not `wanted` comes without its text.
    """
    _check_paths(path, root)
    review.sources.add(str(path))
    file = InputFile(path, MAX_BYTES, "a manifest")
    index = AudioIndex(path.resolve(), cache, review.sources)
    locator = FileLocator(path, root, review.sources)
    progress = iter(track(range(file.newlines), f"Indexing {path.name}"))
    entries = 0
    readable_files = 0
    try:
        for entry in read_entries(file):
            entries += 1
            next(progress, None)
            _check_entry(entry, path, entries)
            audio = locator.locate(entry.audio, entry.root)
            try:
                file_samples, needs_conversion = index.look_up(audio)
                readable_files += 1
                start, samples = _segment(entry, audio, file_samples)
                duration_s = samples / SAMPLE_RATE
                text = _transcript(entry, locator) if wanted(duration_s) else ""
            except BadClip as error:
                hint = locator.other_format_hint(entry)
                review.reject(f"{error.path} {error.problem}{hint} ({path.name}, {entry.where})")
                continue
            if needs_conversion and wanted(duration_s):
                review.note(CONVERTED, audio)
            _note_wrong_duration(entry, audio, duration_s, path, review)
            yield Clip(_clip_name(audio, start), audio, samples, text, start)
    finally:
        index.save()  # after Ctrl-C too
    for _ in progress:  # There may be more lines than entries, and the bar must reach its end.
        pass
    if not entries:
        raise UsageError(f"{path} lists no clips.")
    # If no file at all could be read, the paths are probably wrong, so stop even under data.skip_bad.
    if not readable_files:
        if root:
            way_out = f"Check the manifest's paths against {root}."
        else:
            way_out = "Paths start at the manifest. If its audio has moved, give that folder as data.root."
        review.refuse_bad(way_out)


def _check_paths(manifest: Path, root: Path | None) -> None:
    """Raise a UsageError unless data.manifest is a file, and data.root is a folder or unset."""
    if not manifest.exists() or manifest.is_dir():
        raise UsageError(f"data.manifest={manifest} is not a file. Name the file that lists the clips and their texts.")
    if root and not root.is_dir():
        raise UsageError(
            f"data.root={root} is not a folder. Name the one that holds the manifest's audio, or leave it out."
        )


def _check_entry(entry: ManifestEntry, path: Path, entries_so_far: int) -> None:
    """Raise a UsageError if the manifest has too many entries, or this one names no audio file."""
    if entries_so_far > MAX_CLIPS:
        raise UsageError(f"{path} lists over {MAX_CLIPS:,} clips. Use a part of it: a study needs only some thousands.")
    if not isinstance(entry.audio, str) or not entry.audio.strip():
        raise UsageError(f"{path}, {entry.where} has no path of an audio file. Add one, or remove the line.")


def _clip_name(audio: str, start: int | None) -> str:
    """Return the audio file's name without its suffix, followed by "@START" for a segment of the file."""
    file_name = audio.rpartition("/")[2]
    stem = file_name.rsplit(".", 1)[0]
    return stem if start is None else f"{stem}@{start}"


def _note_wrong_duration(entry: ManifestEntry, audio: str, duration_s: float, manifest: Path, review: Review) -> None:
    """Add a note to `review` if the manifest entry states a duration that differs from the real one, `duration_s`.

    An ambiguous duration such as "6,500" passes if any of its possible values is close.
    """
    if entry.duration not in EMPTY:
        stated = entry.duration
        stated_s = _possible_seconds(stated)
    elif entry.milliseconds not in EMPTY:
        stated = entry.milliseconds
        stated_s = _possible_seconds(stated, MILLISECOND_S)
    else:
        return
    slack_s = DURATION_SLACK_S
    if audio.lower().endswith(".mp3"):
        slack_s += MP3_TAIL_S  # The length in an MP3's header is only an estimate.
    if all(abs(seconds - duration_s) > slack_s for seconds in stated_s):
        review.note(DISAGREE, f"{entry.where} of {manifest.name}: {stated!s:.20} against {duration_s:.2f} s")


def _segment(entry: ManifestEntry, audio: str, file_samples: int) -> tuple[int | None, int]:
    """Return the start and the length, in samples, of the part of the audio file that the entry lists.

    The start is None if that is the whole file. Raise BadClip if the file has no such part.
    """
    if entry.offset in EMPTY:
        return None, file_samples
    file_s = file_samples / SAMPLE_RATE
    start_s = min(_possible_seconds(entry.offset), default=math.inf)  # infinite if the offset is no time
    end_s = _segment_end_s(entry, start_s, file_s)
    if start_s == 0 and end_s >= file_s - DURATION_SLACK_S:
        return None, file_samples

    has_samples = start_s < min(end_s, file_s) - 1 / SAMPLE_RATE
    if not has_samples or end_s > file_s + DURATION_SLACK_S:
        asked = f"{entry.offset!s:.20}"
        if start_s < math.inf:
            asked += f" to {end_s:g} s"
        raise BadClip(audio, f"lasts {file_s:.2f} s, and has no segment from {asked}")
    start = round(start_s * SAMPLE_RATE)
    end = min(file_samples, round(end_s * SAMPLE_RATE))
    return start, end - start


def _segment_end_s(entry: ManifestEntry, start_s: float, file_s: float) -> float:
    """Return the second at which the entry's segment ends: by its duration, or else its end, or else the file's end."""
    durations_s = _possible_seconds(entry.duration)
    if not durations_s:
        durations_s = _possible_seconds(entry.milliseconds, MILLISECOND_S)
    if durations_s:
        return start_s + min(durations_s)
    return min(_possible_seconds(entry.end), default=file_s)


def _transcript(entry: ManifestEntry, locator: FileLocator) -> str:
    """Return the entry's transcript, from the manifest itself or from the text file that it names.

    Raise BadClip if that file cannot be read.
    """
    field = entry.text_file if entry.text is None else entry.text
    value = field.strip() if isinstance(field, str) else ""
    # Without a text, the value came from `text_file`. A text that ends in .txt is a path too.
    names_a_file = entry.text is None or value[-4:].lower() == ".txt"
    if not value or not names_a_file:
        return value
    file = locator.locate(value, entry.root)
    locator.sources.add(file)
    with contextlib.suppress(OSError, ValueError, UsageError):
        if Path(file).is_file():
            return read_text(Path(file), MAX_TEXT_BYTES, "a transcript").strip()
    raise BadClip(file, "is missing, or is no transcript")


def _possible_seconds(stated: Any, unit_s: float = 1) -> list[float]:
    """Return each number of seconds that a manifest's time may mean, such as 6.5, "6.5s" or "0:01:06.5".

    "6,500" may be 6.5 or 6500, and gives both. Anything that is not a time gives an empty list.
    `unit_s` is the unit of a plain number.
    """
    if isinstance(stated, list) and stated:  # PaddleSpeech's feat_shape starts with the duration
        stated = stated[0]
    if isinstance(stated, int | float):
        return [stated * unit_s] if 0 <= stated < MAX_STATED_TIME else []
    text = str(stated)[:MAX_TIME_CHARACTERS].removesuffix("s").strip()
    *hours_and_minutes, seconds = text.split(":")
    minutes = 0
    for part in hours_and_minutes:
        minutes *= 60
        if part.isdecimal():
            minutes += int(part)
    return [60 * minutes + value * unit_s for value in readings(seconds).values()]
