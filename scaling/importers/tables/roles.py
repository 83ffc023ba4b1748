"""Gives each of a timing table's columns its role, and chooses those with the figures."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from scaling.errors import UsageError, suggest
from scaling.importers.tables import questions, relations, shape
from scaling.importers.tables.advice import choices, column_flags, counts_flag
from scaling.importers.tables.headers import (
    CHIPS,
    COUNTS,
    MEASURES,
    NAMING,
    RATIOS,
    ROLES,
    SECONDS,
    TIMES,
    Meaning,
    meaning_of,
    split_scale,
    without_position,
    words_of,
)
from scaling.importers.tables.values import MISSING, Column, has_figure, holds
from scaling.sheets.grid import MOST_COLUMNS
from scaling.sheets.numbers import readings

UNDERSTOOD = {role: f"the {role.replace('_', ' ')}" for role in ROLES} | {
    "gpus": "the count",
    "samples_per_s": "the rate of all GPUs together",
    "samples_per_s_per_gpu": "the rate of each GPU",
    "seconds": "the time",
    "efficiency": "a check on the speedups",
    "step_seconds": "the time of a step",
    "steps_per_s": "the rate of steps",
    "batch_size": "the batch of each GPU",
    "sync_seconds": "the part of a step spent waiting for the all-reduce",
}
# MLflow's own columns: a run's length includes its start, and its name is made up.
OF_MLFLOW = r"Models|Dataset|(?i:duration|(run )?name|user|source \w+|experiment_id|artifact_uri|(tags|mlflow)\..*)"
GIVEN_COUNTS = "--counts"  # the name of the column that this flag adds


@dataclass(frozen=True)
class LineRanges:
    ranges: Sequence[range]

    def __contains__(self, number: object) -> bool:
        return any(number in lines for lines in self.ranges)


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The user's word, which overrules what the file suggests."""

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
        return next((role for name, role in reversed([*self.columns.items()]) if _is_same(name, header)), None)


class UnknownColumn(UsageError):
    """`--column` names one that the table lacks."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def _is_same(name: str, header: str) -> bool:
    """A name that two columns share stands for both, unless it has the position of one."""
    return name.casefold().split() in (header.casefold().split(), without_position(header).casefold().split())


def is_header(cells: list[str], options: TableOptions, needed: Sequence[str] = MEASURES) -> bool:
    roles = _roles_in(cells, options)
    has_count = roles.intersection(("gpus", "nodes", *NAMING * options.comparing))
    return bool((has_count and {*roles, options.role_of("*")} & {*needed}) or shape.counts_in(cells[:MOST_COLUMNS]))


def is_partial_header(cells: list[str], options: TableOptions) -> bool:
    """Return whether the line names a count or a figure, beside other names and no numbers."""
    names = [cell for cell in cells if cell]
    if len(names) < 2 or any(map(readings, names)):
        return False
    worded = [name for name in names if options.role_of(name) or not name[0].isdigit()]  # "938 img/s" is a figure
    return not _roles_in(worded, options).isdisjoint(("gpus", "nodes", *MEASURES))


def _roles_in(header: list[str], options: TableOptions) -> set[str]:
    return {options.role_of(cell) or meaning_of(cell).role for cell in header[:MOST_COLUMNS] if cell}


def with_roles(columns: Sequence[Column], options: TableOptions) -> list[Column]:
    is_export = shape.is_export([column.name for column in columns])
    columns = _without_false_scales([_with_role(column, options, is_export) for column in columns])
    columns = _with_counts(columns, options)
    settled = list[Column]()
    counters = sum(column.role in ("gpus", "gpus_per_node") for column in columns)
    # A role that the user gave a column is that column's alone.
    taken = {column.role for column in columns if column.stated} - {*NAMING, "ignore"}
    taken |= {*MEASURES, *RATIOS} if taken.intersection(MEASURES) else set()
    for one in columns:
        words, role = "" if one.stated else words_of(one.name), one.role
        are_models = words == "gpu" and not any(re.match(r"\d\d?(?!\d)", cell) for cell in one.cells)  # A100, or 4090
        if words == "gpu" and (counters > 1 or (options.comparing and are_models)):
            one = one.taken_as("hardware")
        elif words and (role in taken or (role == "gpus" and counters > 1 and "workers" in words)):
            one = one.taken_as("setting" if "workers" in words else "ignore")
        if one.role != "gpus":
            settled.append(one)
            continue
        for part in shape.with_plain_counts(one, columns):
            stated_role = options.role_of(part.name) if part.name != one.name else None
            settled.append(part.taken_as(stated_role)._replace(stated=True) if stated_role else part)
    return _without_ratios(settled, options)


def check_names(columns: Sequence[Column], header: Sequence[str], options: TableOptions) -> None:
    """Refuse a --column that names no column. What is derived from a count may have gone with a later flag."""
    names = [column.name for column in columns]
    unnamed = [f"column {number}" for number, name in enumerate(header, start=1) if not name]
    for name in options.columns:
        if not any(_is_same(name, own) for own in (*names, *header, *unnamed, "*", *shape.DERIVED_NAMES)):
            message = f"--column names {name!r}, which {columns[0].sheet.path} lacks. {suggest(name, names):.300}"
            raise UnknownColumn(name, message)


def _with_counts(columns: list[Column], options: TableOptions) -> list[Column]:
    """Add the counts that the user gave. If there is no other count, take a column whose cells all say "N GPUs"."""
    first = columns[0]
    if options.counts:
        if len(options.counts) != len(first.cells):
            cause = f"--counts gives {len(options.counts)} counts, and {first.sheet.path} needs {len(first.cells)}"
            raise UsageError(f"{cause}. Say {counts_flag(len(first.cells))} if you know each row's count, N.")
        given = Column(first.sheet, GIVEN_COUNTS, list(map(str, options.counts)), first.lines, Meaning("gpus"), True)
        # What else a count's cells say may still tell the rows apart.
        return [given, *(column.taken_as("unknown") if column.role == "gpus" else column for column in columns)]
    if options.comparing or any(column.role in COUNTS[:2] for column in columns):
        return columns
    worded = re.compile(rf"(?i)\d+ ?({CHIPS}|node)s?( ?\(.*\))?")
    for index, column in enumerate(columns):
        if not column.stated and all(worded.fullmatch(cell) for cell in column.cells):
            return [*columns[:index], column.taken_as("gpus"), *columns[index + 1 :]]
    return columns


def _without_false_scales(columns: list[Column]) -> list[Column]:
    """Beside `img/s (S)` or `img/s (L)`, `img/s (M)` is a model's size, and not millions."""
    if not any(re.fullmatch(r"X?[SL]", column.meaning.variant) for column in columns):
        return columns
    result = []
    for column in columns:
        if column.meaning.scale == 1e6 and not column.meaning.variant:
            column = column._replace(meaning=column.meaning._replace(scale=1.0, variant="M"))
        result.append(column)
    return result


def _without_ratios(columns: list[Column], options: TableOptions) -> list[Column]:
    """Mark each column that only divides two others, unless the user named it: it is no curve and no setting."""
    ratios = {name for name in relations.ratio_columns(columns) if not options.role_of(name)}
    return [column.taken_as(relations.RATIO) if column.name in ratios else column for column in columns]


def _with_role(column: Column, options: TableOptions, is_export: bool) -> Column:
    own, words = meaning_of(column.name), words_of(column.name)
    given = [cell for cell in column.cells[:100] if not MISSING.fullmatch(cell)]
    figures = [cell for cell in given if has_figure(cell)]
    suffixes = {meaning_of(re.sub(r"^[^a-zA-Z]*\d[kM]? ?", "", cell)) for cell in figures if re.match(r"~?\d", cell)}
    is_metric = own.role == "unknown" and (words.startswith("metrics") or any(re.search(r"\.\d{3}", c) for c in given))
    if is_export and (is_metric or re.fullmatch(OF_MLFLOW, column.name)):
        own = own._replace(role="ignore")
    elif own.role == "unknown" and len(suffixes) == 1 and "samples" in (unit := suffixes.pop()).role:  # 938 img/s
        own = unit._replace(variant=column.name)
    elif words in ("run", "trial", "job") and len({re.sub(r"[\W\d_]", "", cell) for cell in given}) > 1:
        own = own._replace(role="unknown")  # "run 1" and "run 2" are repeats, but "DDP" and "FSDP" need not be
    elif own.role in RATIOS and given and not figures:  # "scaling" may say weak or strong
        own = own._replace(role="unknown")
    elif own.role == "speedup" and own.variant and len(given) == len(column.cells[:100]):  # over another variant?
        own = own if any(re.fullmatch(r"x?1(00|\.0+)? ?[x%]?", cell) for cell in given) else own._replace(role="ignore")
    role = options.role_of(column.name)
    star = options.role_of("*")
    if not role and star and own.role == "unknown" and (star not in (*MEASURES, *RATIOS) or holds(column, star)):
        role = star
    if role:
        own = _stated_meaning(column.name, own, role)
    if options.time_unit_s and own.role in TIMES and not (own.role == "sync_seconds" and own.unit):
        own = own._replace(unit=options.time_unit_s)
    return column._replace(meaning=own, stated=bool(role))


def _stated_meaning(header: str, own: Meaning, role: str) -> Meaning:
    """Return the role that the user gave, with the unit and the scale that the header names."""
    if own.role == role or ("samples" in own.role and "samples" in role):
        return own._replace(role=role)
    unit = None
    scale = 1.0
    if role in MEASURES and not re.fullmatch(r"[kKM]", header):
        header, scale = split_scale(header, of_rate="per_s" in role)
    words = words_of(header)
    if role in TIMES:
        # A letter is a unit in "wall (h)" and "wall_h", and part of a name in "H100" and "ViT-H".
        letters = re.findall(r"(?:[(\[_/]|\bin )\s*([a-z])\s*(?:[)\]/]|$)", header)
        units = [word for word in words.split() if word in SECONDS and (len(word) > 1 or word in letters)]
        unit = SECONDS[units[0]] if units else own.unit if own.role in TIMES else None
    elif "per_s" in role:
        per = [word for word in re.findall(r"\bper (\w+)", words) if word in SECONDS]
        unit = SECONDS[per[0]] if per else None
    return own._replace(role=role, unit=unit, scale=scale)


def the_one(columns: Sequence[Column], *roles: str) -> Column | None:
    """Return the column with one of these roles. Of several, the user's choice wins, and then an exact name."""
    found = [column for column in columns if column.role in roles and any(column.cells)]
    found = [column for column in found if column.stated] or found
    found = [column for column in found if column.name.removeprefix("params.").casefold() in roles] or found
    if len(found) < 2:
        return found[0] if found else None
    answers = {}
    for column in found[: questions.MAX_OFFERED]:
        flags = column_flags([column.name], column.role)
        if column.stated:
            flags += " " + column_flags([other.name for other in found if other is not column], "ignore")
        answers[flags] = "that is the one"
    cause = f"{found[0].name!r} and {found[1].name!r} could each be {UNDERSTOOD[found[0].role]}"
    raise UsageError(f"{found[0].sheet.path}: {cause}. Say {choices(answers)}.")


def has_exact_name(column: Column) -> bool:
    return column.name.removeprefix("metrics.").casefold() == column.role in ("samples_per_s", "seconds", "speedup")


def figure_columns(columns: Sequence[Column], options: TableOptions) -> dict[str, Column]:
    """By variant, which is empty where there is one column."""

    def rank(one: Column) -> tuple[bool, bool, bool, int]:
        place = MEASURES.index(one.role)
        return place > 2 or not has_exact_name(one), place > 2, bool(one.meaning.variant) > one.stated, place

    roles = [role for role in MEASURES if role != "speedup" or not options.comparing]
    candidates = [column for column in columns if column.role in roles and any(column.cells)]
    for best in sorted({rank(column) for column in candidates if any(map(has_figure, column.cells))}):
        found = [column for column in candidates if rank(column) == best]
        by_variant = {column.meaning.variant or column.name * column.stated: column for column in found}
        if len(by_variant) < len(found) and all(column.stated for column in found):
            by_variant = {column.name: column for column in found}
        if len(by_variant) == len(found) > 1:
            return by_variant
        if not best[2] or "samples" in found[0].role or len(found) > 1:  # "queue time" alone is not the training's
            return {"": the_one(found, found[0].role) or found[0]}
    efficiencies = [column for column in columns if column.role == "efficiency" and column.stated]
    if options.comparing or not efficiencies:
        raise questions.no_figure(columns, options.comparing)
    if len(efficiencies) == 1:
        return {"": efficiencies[0]}
    return {column.name: column for column in efficiencies}
