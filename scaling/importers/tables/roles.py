"""Gives each of a timing table's columns its role: by the user's flags, by its header and by its cells."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from scaling.errors import UsageError, suggest
from scaling.importers.tables import relations, shape
from scaling.importers.tables.advice import counts_flag
from scaling.importers.tables.column import SAMPLED_ROWS, Column, names_of
from scaling.importers.tables.headers import (
    FIGURES,
    MEASURES,
    NAMING,
    RATES,
    RATIOS,
    SAMPLE_RATES,
    SECONDS,
    TIMES,
    TOTAL_COUNTS,
    Meaning,
    is_mlflow_export,
    meaning_of,
    split_scale,
    without_position,
    words_of,
)
from scaling.importers.tables.patterns import CHIPS
from scaling.importers.tables.values import MISSING, has_figure, suits_role

GIVEN_COUNTS = "--counts"  # the name of the column that this flag adds

# The headers of MLflow's own columns. They are not read: a run's duration includes its start, and its name is made up.
_MLFLOW_COLUMN = re.compile(
    r"Models|Dataset|(?i:duration|(run )?name|user|source \w+|experiment_id|artifact_uri|(tags|mlflow)\..*)"
)
_LONG_DECIMALS = re.compile(r"\.\d{3}")  # as in "0.4172", which is measured and not set
_STARTS_WITH_NUMBER = re.compile(r"~?\d")
_LEADING_NUMBER = re.compile(r"^[^a-zA-Z]*\d[kM]? ?")  # the "~1.2k " of "~1.2k img/s"
_NOT_A_LETTER = re.compile(r"[\W\d_]")
_SPEEDUP_OF_ONE = re.compile(r"x?1(00|\.0+)? ?[x%]?")  # "1.0x", "100%"
_SMALL_COUNT = re.compile(r"\d\d?(?!\d)")  # "8" and "16x", but not the model "4090"
_WORDED_COUNT = re.compile(rf"(?i)\d+ ?({CHIPS}|node)s?( ?\(.*\))?")  # "8 GPUs", "2 nodes (A100)"
_MODEL_SIZES = ("S", "L", "XS", "XL")
_LETTER_AS_UNIT = re.compile(r"(?:[(\[_/]|\bin )\s*([a-z])\s*(?:[)\]/]|$)")  # the "h" of "wall (h)" and "wall_h"
_WORD_AFTER_PER = re.compile(r"\bper (\w+)")  # the "min" of "clips per min"


@dataclass(frozen=True)
class LineRanges:
    """A set of line numbers, which is kept as ranges because one may run to the end of the file."""

    ranges: Sequence[range]

    def __contains__(self, number: object) -> bool:
        return any(number in lines for lines in self.ranges)


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """What the user said about a table. It overrules what the file suggests."""

    columns: Mapping[str, str] = field(default_factory=dict)  # a role by header, or by "*" for those with none
    scaling: str | None = None  # "weak" or "strong"
    time_unit_s: float | None = None
    decimal_mark: str | None = None
    sheet: str | None = None
    gpus_per_node: int | None = None
    skipped_lines: Container[int] = ()
    counts: Sequence[int] = ()  # of GPUs, by row
    comparing: bool = False  # hardware may stand in the place of a count

    def role_of(self, header: str) -> str | None:
        """Return the role that the user gave the column with this header, or None. Of several, the last counts."""
        for name, role in reversed(list(self.columns.items())):
            if _refers_to(name, header):
                return role
        return None


class UnknownColumn(UsageError):
    """`--column` names a column that the table lacks."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def _refers_to(name: str, header: str) -> bool:
    """Return whether a name that the user typed refers to this header, whatever their case and spacing.

    A name that two columns share refers to both, unless it has the position of one, as in "img/s (column 3)".
    """
    words = name.casefold().split()
    return words == header.casefold().split() or words == without_position(header).casefold().split()


def check_stated_names(columns: Sequence[Column], header: Sequence[str], options: TableOptions) -> None:
    """Refuse a --column flag that names no column of the table."""
    names = names_of(columns)
    unnamed = [f"column {number}" for number, name in enumerate(header, start=1) if not name]
    # The columns that we split off a column of counts, such as "its nodes", are accepted even if they are absent,
    # since another flag may have removed them.
    accepted = [*names, *header, *unnamed, "*", *shape.DERIVED_NAMES]
    for name in options.columns:
        if not any(_refers_to(name, candidate) for candidate in accepted):
            message = f"--column names {name!r}, which {columns[0].sheet.path} lacks. {suggest(name, names):.300}"
            raise UnknownColumn(name, message)


def assign_roles(columns: Sequence[Column], options: TableOptions) -> list[Column]:
    """Return the columns, each with its role: what it holds, such as "gpus" or "seconds".

    Each column first gets a role on its own. Then a column of GPU counts is added if needed, conflicts are resolved,
    cells such as "4x V100" are split into several columns, and columns that only divide two others are marked.
    """
    from_mlflow = is_mlflow_export(names_of(columns))
    columns = [_assign_role(column, options, from_mlflow) for column in columns]
    columns = _undo_false_millions(columns)
    columns = _ensure_count_column(columns, options)

    reserved_roles = _reserved_roles(columns)
    has_several_counts = sum(column.role in ("gpus", "gpus_per_node") for column in columns) > 1
    resolved = []
    for column in columns:
        column = _resolve_conflict(column, reserved_roles, has_several_counts, options.comparing)
        if column.role == "gpus":
            resolved += _split_counts(column, columns, options)
        else:
            resolved.append(column)
    return _mark_ratios(resolved, options)


def _assign_role(column: Column, options: TableOptions, from_mlflow: bool) -> Column:
    """Return the column with its role, such as "seconds": the one that the user gave it, or else a guessed one.

    A role that the user gave to "*" applies to a column of unknown meaning whose cells suit it. The user's unit of time
    overrules the header's, except in a column of all-reduce waits, which often has a unit of its own.
    """
    meaning = _guess_meaning(column, from_mlflow)
    stated_role = options.role_of(column.name)
    wildcard_role = options.role_of("*")
    if not stated_role and wildcard_role and meaning.role == "unknown":
        suits_wildcard = wildcard_role not in FIGURES or suits_role(column, wildcard_role)
        if suits_wildcard:
            stated_role = wildcard_role
    if stated_role:
        meaning = _stated_meaning(column.name, meaning, stated_role)

    keeps_header_unit = meaning.role == "sync_seconds" and meaning.unit is not None
    if options.time_unit_s and meaning.role in TIMES and not keeps_header_unit:
        meaning = meaning._replace(unit=options.time_unit_s)
    return column._replace(meaning=meaning, stated=bool(stated_role))


def _guess_meaning(column: Column, from_mlflow: bool) -> Meaning:
    """Return the meaning of the column's header, corrected by what its first cells show."""
    meaning = meaning_of(column.name)
    words = words_of(column.name)
    sample = column.cells[:SAMPLED_ROWS]
    filled = [cell for cell in sample if not MISSING.fullmatch(cell)]
    figures = [cell for cell in filled if has_figure(cell)]

    if from_mlflow:
        # Ignore MLflow's own columns, and unknown metrics, which would otherwise be taken for settings of the runs.
        looks_measured = words.startswith("metrics") or any(map(_LONG_DECIMALS.search, filled))
        if _MLFLOW_COLUMN.fullmatch(column.name) or (meaning.role == "unknown" and looks_measured):
            return meaning._replace(role="ignore")
    if meaning.role == "unknown":
        rate = _rate_named_in_cells(figures)
        if rate:
            return rate._replace(variant=column.name)
    cells_differ_in_letters = len({_NOT_A_LETTER.sub("", cell) for cell in filled}) > 1
    if words in ("run", "trial", "job") and cells_differ_in_letters:
        return meaning._replace(role="unknown")  # "run 1" and "run 2" are repeats, but "DDP" and "FSDP" need not be.
    if meaning.role in RATIOS and filled and not figures:
        return meaning._replace(role="unknown")  # A column named "scaling" may say weak or strong.
    if meaning.role == "speedup" and meaning.variant:
        # "Speedup (AMP)" may be over another precision, and not over fewer GPUs, unless some cell is 1 or empty.
        has_baseline = len(filled) < len(sample) or any(map(_SPEEDUP_OF_ONE.fullmatch, filled))
        if not has_baseline:
            return meaning._replace(role="ignore")
    return meaning


def _rate_named_in_cells(cells: Sequence[str]) -> Meaning | None:
    """Return the meaning of the unit that all the numbers have, as in "938 img/s", if that is a rate of samples."""
    suffixes = [_LEADING_NUMBER.sub("", cell) for cell in cells if _STARTS_WITH_NUMBER.match(cell)]
    meanings = set(map(meaning_of, suffixes))
    if len(meanings) != 1:
        return None
    meaning = meanings.pop()
    return meaning if meaning.role in SAMPLE_RATES else None


def _stated_meaning(header: str, guessed: Meaning, role: str) -> Meaning:
    """Return a meaning with the role that the user gave, and with the unit and the scale that the header names.

    `guessed` is what the header alone suggested. Its unit and scale are kept if the role is the same, or if both roles
    are throughputs. Otherwise they are read from the header again.
    """
    if guessed.role == role or (guessed.role in SAMPLE_RATES and role in SAMPLE_RATES):
        return guessed._replace(role=role)
    scale = 1.0
    if role in MEASURES and header not in ("k", "K", "M"):  # Alone, such a letter is a name and not a scale.
        header, scale = split_scale(header, of_rate=role in RATES)
    unit = None
    if role in TIMES:
        unit = _time_unit_s(header)
        if unit is None and guessed.role in TIMES:
            unit = guessed.unit
    elif role in RATES:
        unit = _rate_unit_s(header)
    return guessed._replace(role=role, unit=unit, scale=scale)


def _time_unit_s(header: str) -> float | None:
    """Return the first unit of time that the header names, in seconds, or None.

    A single letter is a unit in "wall (h)" and "wall_h", and part of a name in "H100" and "ViT-H".
    """
    unit_letters = _LETTER_AS_UNIT.findall(header)
    for word in words_of(header).split():
        if word in SECONDS and (len(word) > 1 or word in unit_letters):
            return SECONDS[word]
    return None


def _rate_unit_s(header: str) -> float | None:
    """Return the seconds that the rate in a header is per, such as 60 for "clips/min", or None."""
    for word in _WORD_AFTER_PER.findall(words_of(header)):
        if word in SECONDS:
            return SECONDS[word]
    return None


def _undo_false_millions(columns: list[Column]) -> list[Column]:
    """Read the M of `img/s (M)` as a model's size and not as millions, if the table has `img/s (S)` or `(L)` too."""
    if not any(column.meaning.variant in _MODEL_SIZES for column in columns):
        return columns
    corrected = []
    for column in columns:
        if column.meaning.scale == 1e6 and not column.meaning.variant:
            column = column._replace(meaning=column.meaning._replace(scale=1.0, variant="M"))
        corrected.append(column)
    return corrected


def _ensure_count_column(columns: list[Column], options: TableOptions) -> list[Column]:
    """Return the columns with a column of GPU counts among them, if one can be had.

    The counts of --counts come first. Without them, and if no header names GPUs or nodes, the first column whose cells
    are all like "8 GPUs" is taken. A comparison of hardware needs no counts.
    """
    if options.counts:
        # The table's own counts become unknown and not ignored: what else their cells say may tell the rows apart.
        others = [column.taken_as("unknown") if column.role == "gpus" else column for column in columns]
        return [_given_count_column(options.counts, columns[0]), *others]
    if options.comparing or any(column.role in TOTAL_COUNTS for column in columns):
        return columns
    for index, column in enumerate(columns):
        if not column.stated and all(map(_WORDED_COUNT.fullmatch, column.cells)):
            return [*columns[:index], column.taken_as("gpus"), *columns[index + 1 :]]
    return columns


def _given_count_column(counts: Sequence[int], neighbour: Column) -> Column:
    """Return the counts of --counts as a column beside `neighbour`. Refuse them unless there is one for each row."""
    rows = len(neighbour.cells)
    if len(counts) != rows:
        cause = f"--counts gives {len(counts)} counts, and {neighbour.sheet.path} needs {rows}"
        raise UsageError(f"{cause}. Say {counts_flag(rows)} if you know each row's count, N.")
    cells = [str(count) for count in counts]
    return Column(neighbour.sheet, GIVEN_COUNTS, cells, neighbour.lines, Meaning("gpus"), stated=True)


def _reserved_roles(columns: Sequence[Column]) -> set[str]:
    """Return the roles, such as "gpus", that the user gave to some column, and that no other may get by a guess.

    Once the user names a rate, a time or a speedup, all such roles are reserved. Labels, workloads, hardware and
    "ignore" are never reserved, since any number of columns may have them.
    """
    reserved = {column.role for column in columns if column.stated} - {*NAMING, "ignore"}
    user_chose_measurement = not reserved.isdisjoint(MEASURES)
    if user_chose_measurement:
        reserved.update(FIGURES)
    return reserved


def _resolve_conflict(column: Column, reserved_roles: set[str], has_several_counts: bool, comparing: bool) -> Column:
    """Return the column, with its guessed role changed if that role belongs to another column.

    `reserved_roles` are those that the user gave to other columns. `has_several_counts` says that several columns seem
    to count GPUs, and `comparing` that the table compares hardware. A role that the user stated is kept.
    """
    words = words_of(column.name)
    if column.stated or not words:
        return column
    if words == "gpu":  # Its cells may be counts, or models such as A100 and 4090.
        holds_models = not any(map(_SMALL_COUNT.match, column.cells))
        if has_several_counts or (comparing and holds_models):
            return column.taken_as("hardware")
    is_reserved = column.role in reserved_roles
    another_counts_gpus = column.role == "gpus" and has_several_counts
    if "workers" in words and (is_reserved or another_counts_gpus):
        return column.taken_as("setting")  # These workers are a data loader's, and not GPUs.
    if is_reserved:
        return column.taken_as("ignore")
    return column


def _split_counts(column: Column, all_columns: Sequence[Column], options: TableOptions) -> list[Column]:
    """Split a column of cells such as "4x V100" into one of GPU counts, and others for the rest of their text.

    Each new column gets the role that the user gave to its name, if any.
    """
    parts = []
    for part in shape.split_count_column(column, all_columns):
        stated_role = options.role_of(part.name)
        if stated_role and part.name != column.name:
            part = part.taken_as(stated_role)._replace(stated=True)
        parts.append(part)
    return parts


def _mark_ratios(columns: list[Column], options: TableOptions) -> list[Column]:
    """Give the role "ratio" to each column that only divides two others, unless the user gave it a role.

    Such a column is then taken neither for a curve nor for a setting.
    """
    ratios = {name for name in relations.ratio_columns(columns) if not options.role_of(name)}
    return [column.taken_as(relations.RATIO) if column.name in ratios else column for column in columns]
