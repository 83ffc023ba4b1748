"""The lines of a manifest, whichever tool wrote it. Its content tells the format, and none of it is ever run."""

import functools
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from scaling.errors import UsageError
from scaling.sheets.grid import Grid, is_remark, read_grid
from scaling.sheets.text import InputFile, NotText

MOST_DOCUMENT_CHARACTERS = 200_000_000  # of JSON that is not in lines, and so is held whole
FORMATS = (
    "These are read: JSON lines of NeMo (audio_filepath, text), PaddleSpeech (feat, text) or Baidu (key, text); "
    "deepspeech.pytorch's JSON or CSV; and a CSV or xlsx with a path and a text column, such as Mozilla's."
)
# In lower case, and without what is not a letter. Of several, the first is read.
NAMES = {
    "audio": (
        "audiofilepath|wavfilename|wavpath|audiopath|audiofile|audiofilename|wavfile|wavfilepath|wav|audio|feat|path"
        "|filepath|filename|file|key"
    ),
    "text": "text|transcript|transcription|sentence|wrd|words|normalizedtext|normalisedtext|rawtext|txt",
    "text_file": "transcriptpath|transcriptfile|textpath|textfile|textfilepath|txtpath",
    "duration": "duration|durations|durationsec|durationsecs|durationseconds|seconds|dur|featshape",
    "milliseconds": "durationms|durationmilliseconds",
    "offset": "offset|offsets|start|starts|starttime|begin",
    "end": "end|ends|endtime|stop",
}
AUDIO_FILE = re.compile(r".*\.(wav|flac|ogg|opus|mp3|sph|aiff?)", re.IGNORECASE)


class Entry(NamedTuple):
    where: str  # "line 3"
    audio: Any
    text: Any  # or, if it ends in .txt, the path of a file with it
    text_file: Any
    duration: Any
    milliseconds: Any
    offset: Any
    end: Any
    root: str = ""  # of its relative paths, where the manifest gives one


def read_entries(file: InputFile) -> Iterator[Entry]:
    try:
        first = "" if file.is_workbook else next((line.strip() for line in file.lines() if not _is_blank(line)), "")
        yield from _from_json(file, first) if re.match(r'\{\s*("|$)|\[\s*(\{|$)', first) else _from_table(file)
    except NotText as error:
        raise UsageError(f"{error} {FORMATS}") from error


def _is_blank(line: str) -> bool:
    """Or a comment."""
    return line.isspace() or line.lstrip().startswith(("#", "//"))


@functools.lru_cache(maxsize=100)
def _layout(names: tuple[str, ...]) -> list[int | None]:
    """The place of each of NAMES."""
    plain = [re.sub("[^a-z]", "", name.casefold()) for name in names]
    return [next((plain.index(name) for name in known.split("|") if name in plain), None) for known in NAMES.values()]


def _is_enough(layout: Sequence[int | None]) -> bool:
    return layout[0] is not None and (layout[1], layout[2]) != (None, None)


def _entry(where: str, layout: Sequence[int | None], values: Sequence[Any], root: str = "") -> Entry:
    return Entry._make([where, *[None if place is None else values[place] for place in layout], root])


def _from_json(file: InputFile, first: str) -> Iterator[Entry]:
    if first.startswith("{") and first.endswith("}") and not re.search(r'"samples"\s*:\s*\[', first):
        for number, line in enumerate(file.lines(), start=1):
            if not _is_blank(line):
                yield _from_object(file, f"line {number}", _parse(file, line.lstrip("\ufeff"), number))
        return
    if sum(map(len, file.lines())) > MOST_DOCUMENT_CHARACTERS:
        raise UsageError(f"{file.path} is one JSON value of over 200 MB. Write it as JSON lines.")
    document = _parse(file, "".join(file.lines()), 1)
    document = [document] if isinstance(document, dict) and _is_enough(_layout(tuple(document))) else document
    samples, root = (
        (document.get("samples"), document.get("root_path")) if isinstance(document, dict) else (document, "")
    )
    if not isinstance(samples, list) or not isinstance(root, str | None):
        raise UsageError(f"{file.path} is JSON without a list of samples. {FORMATS}")
    for number, sample in enumerate(samples, start=1):
        yield _from_object(file, f"sample {number}", sample, root or "")


def _parse(file: InputFile, text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line += min(error.lineno, text.rstrip().count("\n") + 1) - 1
        raise UsageError(f"{file.path}, line {line} is not valid JSON ({error.msg}). Mend or remove it.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file.path}, line {line} is nested too deeply, or has a number too long.") from error


def _from_object(file: InputFile, where: str, sample: Any, root: str = "") -> Entry:
    layout = _layout(tuple(sample)) if isinstance(sample, dict) else None
    if layout is None or not _is_enough(layout):
        has = f"the keys {', '.join(sample):.100}" if isinstance(sample, Mapping) else f"{sample!r:.40}"
        raise UsageError(f"{file.path}, {where} has {has}, and needs a path and a text. {FORMATS}")
    return _entry(where, layout, list(sample.values()), root)


def _from_table(file: InputFile) -> Iterator[Entry]:
    grid = read_grid(file, lambda cells: _lists_a_clip(cells) or _is_enough(_layout(tuple(cells))))
    number, header = grid.header
    layout = _bare_layout(header, number == 1) if _lists_a_clip(header) else _layout(tuple(header))
    if not grid.recognised or layout is None:
        raise UsageError(
            f"{file.path}, line {number} is {','.join(header)!r:.100}, which starts no manifest. {FORMATS}"
        )
    yield from _rows(file, grid, layout, has_header=not _lists_a_clip(header))


def _lists_a_clip(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(AUDIO_FILE.fullmatch, cells))


def _rows(file: InputFile, grid: Grid, layout: Sequence[int | None], *, has_header: bool) -> Iterator[Entry]:
    header = grid.header[1]
    width = max(place for place, name in enumerate(header) if name) + 1
    for number, cells in itertools.chain([] if has_header else [grid.header], grid.rows):
        cells = cells + [""] * (width - len(cells))
        if not AUDIO_FILE.fullmatch(cells[layout[0] or 0]) and (
            cells == header or is_remark(next(filter(None, cells)))
        ):
            continue
        entry = _entry(f"line {number}", layout, cells)
        if any(cells[width:]):
            raise UsageError(
                f"{file.path}, line {number} has too many cells. Put quotes around a text with a separator."
            )
        if "\n" in (entry.text or "") and re.search(r"\.(wav|flac)\b", entry.text, re.IGNORECASE):
            raise UsageError(f"{file.path}, line {number} ends a quote that has swallowed the rows above it. Close it.")
        yield entry


def _bare_layout(cells: list[str], is_first_line: bool) -> list[int | None] | None:
    """Of a row with no header: an audio file, and a .txt file or else the one other thing that is no number. Under a
    header that we don't know, a single word might be a speaker.
    """
    words = [place for place, cell in enumerate(cells) if re.search(r"[^\W\d]", cell)]
    audio = [place for place in words if AUDIO_FILE.fullmatch(cells[place])]
    text = [place for place in words if is_first_line or re.search(r" |\.txt$", cells[place], re.IGNORECASE)]
    text = [place for place in text if place not in audio]
    files = [place for place in text if cells[place].lower().endswith(".txt")]
    if len(audio) != 1 or len(files or text) != 1 or (not files and len(words) > 2):
        return None
    return [audio[0], (files or text)[0], *[None] * (len(NAMES) - 2)]
