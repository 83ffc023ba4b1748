"""The lines of a manifest, whichever tool wrote it. Its content tells the format, and none of it is ever run."""

import functools
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from scaling.errors import UsageError
from scaling.sheets.grid import Grid, filled_width, is_remark, read_grid
from scaling.sheets.text import InputFile, NotText

MAX_DOCUMENT_CHARACTERS = 200_000_000  # of JSON that is not in lines, and so is held whole
FORMATS = (
    "These are read: JSON lines of NeMo (audio_filepath, text), PaddleSpeech (feat, text) or Baidu (key, text); "
    "deepspeech.pytorch's JSON or CSV; and a CSV or xlsx with a path and a text column, such as Mozilla's."
)
# The names that manifests give each field, in lower case and with only their letters. Of several, the first is read.
FIELD_NAMES = {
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
JSON_START = re.compile(r'\{\s*("|$)|\[\s*(\{|$)')  # of an object, or of a list of objects
SAMPLES_LIST = re.compile(r'"samples"\s*:\s*\[')  # in deepspeech.pytorch's JSON
LETTER = re.compile(r"[^\W\d]")
SENTENCE_OR_TEXT_FILE = re.compile(r" |\.txt$", re.IGNORECASE)
MENTIONS_AUDIO_FILE = re.compile(r"\.(wav|flac)\b", re.IGNORECASE)


class ManifestEntry(NamedTuple):
    """One clip as a manifest lists it. The values are unchecked, and None where the manifest has no such field."""

    where: str  # "line 3"
    audio: Any
    text: Any  # or, if it ends in .txt, the path of a file with it
    text_file: Any
    duration: Any
    milliseconds: Any
    offset: Any
    end: Any
    root: str = ""  # of its relative paths, where the manifest gives one


class _Columns(NamedTuple):
    """The index of each field among a row's cells or an object's values, in the order of ManifestEntry's fields."""

    audio: int | None = None
    text: int | None = None
    text_file: int | None = None
    duration: int | None = None
    milliseconds: int | None = None
    offset: int | None = None
    end: int | None = None

    @property
    def has_audio_and_text(self) -> bool:
        return self.audio is not None and (self.text is not None or self.text_file is not None)


def read_entries(file: InputFile) -> Iterator[ManifestEntry]:
    """Yield the entries of a manifest, which may be JSON lines, one JSON document, or a table."""
    try:
        first_line = "" if file.is_workbook else _first_line(file)
        is_whole_object = first_line.startswith("{") and first_line.endswith("}")
        if not JSON_START.match(first_line):
            yield from _from_table(file)
        elif is_whole_object and not SAMPLES_LIST.search(first_line):  # The line is one sample, not a list of all.
            yield from _from_json_lines(file)
        else:
            yield from _from_json_document(file)
    except NotText as error:
        raise UsageError(f"{error} {FORMATS}") from error


def _first_line(file: InputFile) -> str:
    """Return the first line that is neither blank nor a comment, stripped, or "" if there is none."""
    return next((line.strip() for line in file.lines() if not _is_blank_or_comment(line)), "")


def _is_blank_or_comment(line: str) -> bool:
    return line.isspace() or line.lstrip().startswith(("#", "//"))


@functools.lru_cache(maxsize=100)
def _columns_by_name(names: tuple[str, ...]) -> _Columns:
    """Return where each field is among the names in a table's header, or among the keys of a JSON object."""
    plain_names = [re.sub("[^a-z]", "", name.casefold()) for name in names]
    indices = {}
    for field, synonyms in FIELD_NAMES.items():
        present = [synonym for synonym in synonyms.split("|") if synonym in plain_names]
        if present:
            indices[field] = plain_names.index(present[0])
    return _Columns(**indices)


def _make_entry(where: str, columns: _Columns, values: Sequence[Any], root: str = "") -> ManifestEntry:
    """Return the manifest entry for one row's `values`. `where` is the row's position, such as "line 3".

    `columns` has each field's index in `values`, or None for an absent field, in the order of ManifestEntry's fields.
    """
    fields = [None if index is None else values[index] for index in columns]
    return ManifestEntry._make([where, *fields, root])


def _from_json_lines(file: InputFile) -> Iterator[ManifestEntry]:
    """Yield the entries of a manifest that has one JSON object on each line."""
    for number, line in enumerate(file.lines(), start=1):
        if not _is_blank_or_comment(line):
            sample = _parse_json(file, line.lstrip("\ufeff"), number)  # joined files may each have a byte order mark
            yield _from_object(file, f"line {number}", sample)


def _from_json_document(file: InputFile) -> Iterator[ManifestEntry]:
    """Yield the entries of a manifest that is one JSON value: a list of samples, one sample, or {"samples": [...]}."""
    if sum(map(len, file.lines())) > MAX_DOCUMENT_CHARACTERS:
        raise UsageError(f"{file.path} is one JSON value of over 200 MB. Write it as JSON lines.")
    document = _parse_json(file, "".join(file.lines()), first_line=1)
    root = None
    if not isinstance(document, dict):
        samples = document
    elif _columns_by_name(tuple(document)).has_audio_and_text:
        samples = [document]
    else:
        samples = document.get("samples")
        root = document.get("root_path")
    if not isinstance(samples, list) or not isinstance(root, str | None):
        raise UsageError(f"{file.path} is JSON without a list of samples. {FORMATS}")
    for number, sample in enumerate(samples, start=1):
        yield _from_object(file, f"sample {number}", sample, root or "")


def _parse_json(file: InputFile, text: str, first_line: int) -> Any:
    """Return the JSON value in `text`, which starts at `first_line` of the file. An error names the line at fault."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        lines_in_text = text.rstrip().count("\n") + 1  # the parser blames the line after a text that ends too soon
        line = first_line + min(error.lineno, lines_in_text) - 1
        raise UsageError(f"{file.path}, line {line} is not valid JSON ({error.msg}). Mend or remove it.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file.path}, line {first_line} is nested too deeply, or has a number too long.") from error


def _from_object(file: InputFile, where: str, sample: Any, root: str = "") -> ManifestEntry:
    """Return the entry of one JSON value. Raise a UsageError unless it is an object with a path and a text."""
    if isinstance(sample, dict):
        columns = _columns_by_name(tuple(sample))
        if columns.has_audio_and_text:
            return _make_entry(where, columns, list(sample.values()), root)
        content = f"the keys {', '.join(sample):.100}"
    else:
        content = f"{sample!r:.40}"
    raise UsageError(f"{file.path}, {where} has {content}, and needs a path and a text. {FORMATS}")


def _from_table(file: InputFile) -> Iterator[ManifestEntry]:
    """Yield the entries of a manifest that is a CSV or a workbook, with or without a header."""
    grid = read_grid(file, _starts_a_manifest)
    number, first_row = grid.header
    has_header = not _lists_a_clip(first_row)
    columns: _Columns | None
    if has_header:
        columns = _columns_by_name(tuple(first_row))
    else:
        columns = _columns_by_content(first_row, is_first_line=number == 1)
    if not grid.recognised or columns is None:  # No row starts a manifest, or its columns are unclear.
        raise UsageError(
            f"{file.path}, line {number} is {','.join(first_row)!r:.100}, which starts no manifest. {FORMATS}"
        )
    yield from _from_rows(file, grid, columns, has_header=has_header)


def _starts_a_manifest(cells: list[str]) -> bool:
    """Return whether a row of a table lists a clip, or is a header that names a path and a text."""
    return _lists_a_clip(cells) or _columns_by_name(tuple(cells)).has_audio_and_text


def _lists_a_clip(cells: list[str]) -> bool:
    """Return whether a row of a table has the name of an audio file, and at least one more cell."""
    return len(cells) > 1 and any(map(AUDIO_FILE.fullmatch, cells))


def _from_rows(file: InputFile, grid: Grid, columns: _Columns, *, has_header: bool) -> Iterator[ManifestEntry]:
    """Yield a manifest entry for each row of a table, skipping comments and repeats of the header.

    `columns` says which cell holds which field. Raise a UsageError for a row whose quotes seem to be missing.
    """
    assert columns.audio is not None
    rows = grid.rows
    if not has_header:  # The line that the grid took for its header is the first clip.
        rows = itertools.chain([grid.header], rows)
    first_row = grid.names
    width = filled_width(first_row)
    for line_number, written_cells in rows:
        cells = written_cells + [""] * (width - len(written_cells))
        # A row that names an audio file is always a clip, even if it starts like a comment.
        names_audio_file = AUDIO_FILE.fullmatch(cells[columns.audio])
        if not names_audio_file and _is_header_or_comment(cells, first_row):
            continue
        entry = _make_entry(f"line {line_number}", columns, cells)
        _check_quotes(file, entry, extra_cells=cells[width:])
        yield entry


def _is_header_or_comment(cells: list[str], header: list[str]) -> bool:
    """Return whether a row of a table repeats the header, or is a comment or a total."""
    first_filled_cell = next(cell for cell in cells if cell)
    return cells == header or is_remark(first_filled_cell)


def _check_quotes(file: InputFile, entry: ManifestEntry, extra_cells: list[str]) -> None:
    """Raise a UsageError if a row of a CSV manifest shows that a quote is missing.

    `extra_cells` are the row's cells to the right of the table's last column.
    """
    # Without quotes, a transcript is cut into further cells at each of its commas.
    if any(extra_cells):
        raise UsageError(f"{file.path}, {entry.where} has too many cells. Put quotes around a text with a separator.")
    # After a quote that is not closed, the next rows become part of the transcript, with their audio files' names.
    has_several_lines = entry.text and "\n" in entry.text
    if has_several_lines and MENTIONS_AUDIO_FILE.search(entry.text):
        raise UsageError(f"{file.path}, {entry.where} ends a quote that has swallowed the rows above it. Close it.")


def _columns_by_content(cells: list[str], *, is_first_line: bool) -> _Columns | None:
    """Return the audio and text columns of a table without a header, from its first row. Return None if unclear.

    The row must have one audio file. Its text is the one .txt file, or else the only other cell that is no number.
    """
    not_numbers = [index for index, cell in enumerate(cells) if LETTER.search(cell)]
    audio = [index for index in not_numbers if AUDIO_FILE.fullmatch(cells[index])]
    if len(audio) != 1:
        return None
    others = [index for index in not_numbers if index not in audio]
    text_files = [index for index in others if cells[index].lower().endswith(".txt")]
    text = text_files or others
    if len(text) != 1:
        return None
    # Below the first line, the row may be under a header that we don't know, and a single word might be a speaker's
    # name. So there the text must have several words, or name a .txt file.
    if not is_first_line and not SENTENCE_OR_TEXT_FILE.search(cells[text[0]]):
        return None
    return _Columns(audio=audio[0], text=text[0])
