"""From a grid to columns with one count in each row, however the table gives its counts."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables.advice import choices, column_flags, skip_flag
from scaling.importers.tables.headers import CHIPS, COUNTS, MEASURES, NAMING, Meaning, meaning_of, words_of
from scaling.importers.tables.values import FAILED, Column, Sheet
from scaling.sheets.grid import MOST_COLUMNS, Grid, IsHeader, Line, is_remark
from scaling.sheets.numbers import readings

MAX_ROWS, MOST_CURVES = 100_000, 200
DERIVED_NAMES = ("its hardware", "its nodes", "its remark")  # of the columns that are cut out of a count's cells
SUCCEEDED = r"|ok|done|success(ful)?|succeeded|finished|completed?|passed|pass|true|0"
_PAIR = r"(\d+) ?(?:n(?:odes?)? ?[x\u00d7*]|n_?(?=\d+g\b)|([x\u00d7*])(?= ?(?:1[0-6]|\d)\b)) ?(\d+) ?(?:gpus?|g)?"
_IN_HEADER = re.compile(rf"(?i)(?<![\w.])(?:{_PAIR}\b|\d+ ?(?:[x\u00d7]|-?(?:{CHIPS}|node)s?\b)|gpus?=\d+)")


def is_export(header: Sequence[str]) -> bool:
    """Of MLflow, from its UI or its API."""
    return {"run id", "start time"} <= set(map(words_of, header))


def data_lines(
    path: Path, grid: Grid, *, is_header: IsHeader | None = None, has_role: Callable[[str], bool] | None = None
) -> tuple[list[Line], list[int]]:
    """Return the rows, and the numbers of the lines passed over: comments, totals, failed runs and remarks below.

    A reader that takes --skip-lines and --column gives `is_header`, which finds a second table, and `has_role`,
    which knows the columns that the user gave a role. Its refusals then name those flags.
    """
    header = grid.header[1]
    lines = list(itertools.islice(grid.rows, MAX_ROWS + 1))
    if len(lines) > MAX_ROWS:
        raise UsageError(f"{path} has over {MAX_ROWS:,} rows, too many for a table of timings.")
    skipped = []
    while lines and _is_footer(lines[-1][1], header):
        skipped.append(lines.pop()[0])
    starts = Counter(cells[0] for _, cells in lines)
    states = [index for index, name in enumerate(header) if name.lower() in ("status", "state")]
    counts = [index for index, name in enumerate(header) if meaning_of(name).role == "gpus" and is_export(header)]
    has_names = meaning_of(header[0]).role in NAMING
    kept: list[Line] = []
    for number, given in lines:
        cells = given + [""] * (len(header) - len(given))
        is_named = has_names and cells[0] and sum(map(bool, cells)) > 2 and starts[cells[0]] > 1
        is_comment = is_remark(next(filter(None, cells))) and not is_named
        has_failed = any(re.fullmatch(FAILED, cells[index], re.IGNORECASE) for index in states)  # so it looks fast
        has_no_count = counts and not any(cells[index] for index in counts)
        if given == header and kept and kept[-1][0] < number - 1:  # else files were joined
            raise _second_table(path, number, range(1, number), offers_flags=bool(is_header))
        is_rule = not "".join(cells).strip("-=")
        if given == header or is_rule or is_comment or has_failed or has_no_count:
            skipped.append(number)
        else:
            kept.append((number, cells))
    if not kept:
        raise UsageError(f"{path} has a header and no rows. Add a row for each GPU count.")
    if is_header:
        _check_one_table(path, grid.header, kept, is_header)
    for index in states:
        if not (has_role and has_role(header[index])):
            _check_states(path, header[index], index, kept, offers_flags=bool(has_role))
    _check_widths(path, header, kept, offers_flags=bool(is_header))
    return kept, sorted(skipped)


def _second_table(path: Path, line: int, above: range, *, offers_flags: bool) -> UsageError:
    way_out = "Join the two, with a label column"
    if offers_flags:
        answers = {f"--skip-lines {line}-": "you want the first", skip_flag(above): "the second"}
        way_out += f", or say {choices(answers)}"
    return UsageError(f"{path}, line {line} starts a second table. {way_out}.")


def _check_one_table(path: Path, header: Line, rows: Sequence[Line], is_header: IsHeader) -> None:
    """Refuse a second header or a heading among the rows: without it, the rows below would pass for repeats."""
    is_turned = bool(counts_in(header[1]))
    for number, cells in rows[1:]:
        filled = [cell for cell in cells if cell]
        if not is_turned and any(cell[0].isdigit() for cell in filled):
            continue
        if len(filled) == 1 and not is_turned and sum(map(bool, header[1])) > 1:
            raise _second_table(path, number, range(header[0] + 1, number + 1), offers_flags=True)
        if len(filled) > 1 and is_header(cells):
            raise _second_table(path, number, range(1, number), offers_flags=True)


def _check_states(path: Path, name: str, index: int, rows: Sequence[Line], *, offers_flags: bool) -> None:
    odd = {number: cells[index] for number, cells in rows if not re.fullmatch(SUCCEEDED, cells[index], re.IGNORECASE)}
    if not odd:
        return
    line, state = next(iter(odd.items()))
    way_out = "Write ok or failed"
    if offers_flags:
        answers = {column_flags([name], "ignore"): "all such runs succeeded"}
        alike = [number for number in odd if odd[number] == state]
        if len(alike) < len(rows):
            answers[skip_flag(alike)] = "that is a failure"
        way_out += f", or say {choices(answers)}"
    raise UsageError(f"{path}, line {line}: {name} is {state!r:.40}. {way_out}.")


def _check_widths(path: Path, header: list[str], rows: Sequence[Line], *, offers_flags: bool) -> None:
    width = max(index for index, name in enumerate(header) if name) + 1
    too_wide = [number for number, cells in rows if any(cell[:1] not in ("", "#") for cell in cells[width:])]
    if not too_wide:
        return
    way_out = "Name its column, or put quotes around a number like 1,544"
    if offers_flags and len(too_wide) < len(rows):
        way_out += f", or say {skip_flag(too_wide)} if the table can do without that"
    raise UsageError(f"{path}, line {too_wide[0]} has a cell with no header. {way_out}.")


def _is_footer(cells: list[str], header: list[str]) -> bool:
    """Words alone in their row. One word in a whole row is rather a name whose figures are missing."""
    first, *others = filter(None, cells)
    return not others and not first[0].isdigit() and (len(cells) != len(header) or len(first.split()) > 1)


def check_size(path: Path, curves: int, way_out: str = "Split it") -> None:
    if curves > MOST_CURVES:
        raise UsageError(f"{path} has {curves:,} curves, and the limit is {MOST_CURVES}. {way_out}.")


def counts_in(header: Sequence[str]) -> dict[int, tuple[str, str]]:
    """Where there is a column for each count: by place, its count and the rest of its name."""
    matches = ((place, match) for place, name in enumerate(header) if (match := _IN_HEADER.search(name[:200])))
    found = {p: (re.sub(r"^\D+|-|[xX\u00d7]$", "", m[0]), _IN_HEADER.sub("", m.string)) for p, m in matches}
    if meaning_of(header[0]).role in COUNTS[:2] and all(name.isdecimal() for name in filter(None, header[1:])):
        found = {place: (name, "") for place, name in enumerate(header) if place and name}
    elif any(map(_is_count_column, header)) or any(map(readings, header[1:])):  # the latter is a row of figures
        return {}
    return found if len({count for count, _ in found.values()}) > 1 else {}


def _is_count_column(name: str) -> bool:
    """Beside a column for each count, `GPU` is the model and `Workers` a setting."""
    return meaning_of(name).role in COUNTS and words_of(name) not in ("gpu", "workers")


def columns_of(sheet: Sheet, header: Line, lines: Sequence[Line]) -> list[Column]:
    """A table with a column for each count is turned on its side, and each of its rows becomes a variant."""
    names, numbers = header[1][:MOST_COLUMNS], [number for number, _ in lines]
    if not (counted := counts_in(names)):
        return _upright_columns(sheet, names, lines)
    if len(lines) > MOST_CURVES:
        check_size(
            sheet.path, len(lines), f"Split it, or say --skip-lines {numbers[MOST_CURVES]}- if the first will do"
        )
    counts = list(dict.fromkeys(count for count, _ in counted.values()))
    first = next((place for place, name in enumerate(names) if place not in counted and (name or place == 0)), 0)
    corner = meaning_of(names[first]).role
    sheet = sheet._replace(variants_are=corner) if corner in NAMING else sheet
    others = {p: meaning_of(name).role for p, name in enumerate(names) if p not in counted}
    naming = [place for place, role in others.items() if place == first or role not in (*MEASURES, "ignore")]
    # What follows the counts was mostly worked out from them.
    naming = [place for place in naming if place <= max(first, *counted) or others[place] in NAMING]
    columns = [Column(sheet, "nodes" if corner == "nodes" else "GPUs", counts, [header[0]] * len(counts))]
    for (number, cells), rest in itertools.product(lines, dict.fromkeys(rest for _, rest in counted.values())):
        words = [f"{names[p]}={cells[p]}" if cells[p].isdecimal() else cells[p] for p in naming]
        words += [rest.strip(" -:,@"), names[first] * (corner in MEASURES and first in naming)]
        name = " ".join(re.sub(r"\(\W*\)", "", " ".join(words)).split()) or "figures"
        at = {count: cells[place] for place, (count, its) in counted.items() if its == rest}
        columns.append(Column(sheet, name, [at.get(count, "") for count in counts], [number] * len(counts)))
    return _named_apart(columns, [f"line {column.lines[0]}" for column in columns])


def _upright_columns(sheet: Sheet, names: Sequence[str], lines: Sequence[Line]) -> list[Column]:
    """Return the columns. One with no header is called by its position, unless it only numbers the rows."""
    numbers = [number for number, _ in lines]
    width = max((index for index, name in enumerate(names) if name), default=0) + 1
    columns = []
    positions = []
    for index, name in enumerate(names[:width]):
        cells = [row[index] for _, row in lines]
        is_index = all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells) and not any(names[:index])
        if name or (any(cells) and not is_index):
            positions.append(f"column {index + 1}")
            columns.append(Column(sheet, name or positions[-1], cells, numbers))
    return _named_apart(columns, positions)


def _named_apart(columns: Sequence[Column], positions: Sequence[str]) -> list[Column]:
    """Add its position to a name that several columns share, so that --column can tell them apart."""
    uses = Counter(tuple(column.name.casefold().split()) for column in columns)
    named = []
    for column, position in zip(columns, positions, strict=True):
        if uses[tuple(column.name.casefold().split())] > 1:
            column = column._replace(name=f"{column.name} ({position})")
        named.append(column)
    return named


def with_plain_counts(column: Column, others: Sequence[Column]) -> Iterator[Column]:
    """ "2 nodes x 8 GPUs" and "16 (2 nodes)" also give a column of nodes, and any other remark one of its own."""
    counts, nodes, remarks = map(list, zip(*map(_split, column.cells), strict=True))
    role = "nodes" if all(re.fullmatch(r"(?i)\d+ ?nodes?", cell) for cell in counts) else "gpus"
    models = [re.fullmatch(r"(\d+)(?: ?[x\u00d7] ?| )((?=.*\d)[^\W\d].*)", cell) for cell in counts]
    if all(models) and len({model[2].casefold() for model in models if model}) > 1:  # "4x V100" and "8x A100"
        counts = [model[1] for model in models if model]
        yield Column(column.sheet, "its hardware", [m[2] for m in models if m], column.lines, Meaning("hardware"))
    yield column._replace(cells=counts, meaning=Meaning(role))
    if any(nodes) and all(other.role != "nodes" for other in others):
        yield Column(column.sheet, "its nodes", [node or "1" for node in nodes], column.lines, Meaning("nodes"))
    if any(remarks):
        are_models = all(re.match(r"[A-Z]{1,3} ?\d{2,4}[A-Z]?\b", remark) for remark in remarks)  # "8 (H100)"
        yield Column(
            column.sheet, "its remark", remarks, column.lines, Meaning("hardware" if are_models else "unknown")
        )


def _split(cell: str) -> tuple[str, str, str]:
    """The count, its nodes and a remark. "2x8" does not say which are the nodes."""
    found = re.fullmatch(r"([^()]*[^() *†])[ *†]*(?:\((.*)\))?", cell) if len(cell) < 100 else None
    count, remark = (found[1], found[2] or "") if found else (cell, "")
    if pair := re.fullmatch(_PAIR, count, re.IGNORECASE):
        return str(int(pair[1]) * int(pair[3])), "" if pair[2] else pair[1], remark
    pair = re.fullmatch(rf"{_PAIR}|(\d+) ?nodes?", remark, re.IGNORECASE)
    return (count, pair[4] or ("" if pair[2] else pair[1]), "") if pair else (count, "", remark)
