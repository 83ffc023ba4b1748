"""From a grid to columns with one count in each row, however the table gives its counts."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables.headers import COUNTS, MEASURES, NAMING, Meaning, meaning_of, words_of
from scaling.importers.tables.values import FAILED, Column, Sheet
from scaling.sheets.grid import MOST_COLUMNS, Grid, Line, is_remark

MAX_ROWS, MOST_CURVES = 100_000, 200
SUCCEEDED = r"|ok|done|success(ful)?|succeeded|finished|completed?|passed|pass|true|0"
_PAIR = r"(\d+) ?(?:n(?:odes?)? ?[x\u00d7*]|n_?(?=\d+g\b)|([x\u00d7*])(?= ?(?:1[0-6]|\d)\b)) ?(\d+) ?(?:gpus?|g)?"
_IN_HEADER = re.compile(rf"(?i)(?<![\w.])(?:{_PAIR}\b|\d+ ?(?:[x\u00d7]|-?(?:gpu|card|device|node)s?\b)|gpus?=\d+)")


def is_export(header: Sequence[str]) -> bool:
    """Of MLflow, from its UI or its API."""
    return {"run id", "start time"} <= set(map(words_of, header))


def data_lines(path: Path, grid: Grid) -> tuple[list[Line], list[int]]:
    """And the numbers of those that are passed over: comments, totals, failed runs, and remarks under the table."""
    header, lines, skipped = grid.header[1], list(itertools.islice(grid.rows, MAX_ROWS + 1)), []
    if len(lines) > MAX_ROWS:
        raise UsageError(f"{path} has over {MAX_ROWS:,} rows, too many for a table of timings.")
    while lines and _is_footer(lines[-1][1], header):
        skipped.append(lines.pop()[0])
    starts, kept, first = Counter(row[0] for _, row in lines), list[Line](), header.index(next(filter(None, header)))
    states = [place for place, name in enumerate(header) if name.lower() in ("status", "state")]
    counts = [place for place, name in enumerate(header) if meaning_of(name).role == "gpus"] * is_export(header)
    for number, given in lines:
        cells = given + [""] * (len(header) - len(given))
        is_named = sum(map(bool, cells)) > 2 and starts[cells[0]] > 1 and meaning_of(header[0]).role in NAMING
        is_comment = is_remark(next(filter(None, cells))) and not (is_named and cells[0])
        state = next((p for p in states if not re.fullmatch(SUCCEEDED, cells[p], re.IGNORECASE)), None)
        if given == header and kept and kept[-1][0] < number - 1:  # else files were joined
            raise UsageError(f"{path}, line {number} starts a second table. Join the two, with a label column.")
        has_failed = state is not None and re.fullmatch(FAILED, cells[state], re.IGNORECASE)  # cut short, it looks fast
        if given == header or is_comment or has_failed or (counts and not any(cells[place] for place in counts)):
            skipped.append(number)
        elif state is not None:
            raise UsageError(f"{path}, line {number}: {header[state]} is {cells[state]!r:.40}. Write ok or failed.")
        elif any(cell[:1] not in "#" and not name for name, cell in [*itertools.zip_longest(header, cells)][first:]):
            raise UsageError(f"{path}, line {number} has a cell with no header. Put quotes around a number like 1,544.")
        else:
            kept.append((number, cells))
    if not kept:
        raise UsageError(f"{path} has a header and no rows. Add a row for each GPU count.")
    return kept, sorted(skipped)


def _is_footer(cells: list[str], header: list[str]) -> bool:
    """Words alone in their row. One word in a whole row is rather a name whose figures are missing."""
    first, *others = filter(None, cells)
    return not others and not first[0].isdigit() and (len(cells) != len(header) or len(first.split()) > 1)


def check_size(path: Path, curves: int) -> None:
    if curves > MOST_CURVES:
        raise UsageError(f"{path} has {curves:,} curves, and the limit is {MOST_CURVES}. Split it, or ignore a column.")


def counts_in(header: Sequence[str]) -> dict[int, tuple[str, str]]:
    """Where there is a column for each count: by place, its count and the rest of its name."""
    matches = ((place, match) for place, name in enumerate(header) if (match := _IN_HEADER.search(name[:200])))
    found = {p: (re.sub(r"^\D+|-|[xX\u00d7]$", "", m[0]), _IN_HEADER.sub("", m.string)) for p, m in matches}
    if meaning_of(header[0]).role in COUNTS[:2] and all(name.isdecimal() for name in filter(None, header[1:])):
        found = {place: (name, "") for place, name in enumerate(header) if place and name}
    elif any(meaning_of(name).role in COUNTS and words_of(name) != "gpu" for name in header):
        return {}
    return found if len({count for count, _ in found.values()}) > 1 else {}


def columns_of(sheet: Sheet, header: Line, lines: Sequence[Line]) -> list[Column]:
    """A table with a column for each count is turned on its side, and each of its rows becomes a variant."""
    names, numbers = header[1][:MOST_COLUMNS], [number for number, _ in lines]
    if not (counted := counts_in(names)):
        return [Column(sheet, name, [row[p] for _, row in lines], numbers) for p, name in enumerate(names) if name]
    check_size(sheet.path, len(lines))
    counts, corner = list(dict.fromkeys(count for count, _ in counted.values())), meaning_of(names[0]).role
    sheet = sheet._replace(variants_are=corner) if corner in NAMING else sheet
    others = {p: meaning_of(name).role for p, name in enumerate(names) if p not in counted}
    naming = [place for place, role in others.items() if place == 0 or role not in (*MEASURES, "ignore")]
    columns = [Column(sheet, "nodes" if corner == "nodes" else "GPUs", counts, [header[0]] * len(counts))]
    for (number, cells), rest in itertools.product(lines, dict.fromkeys(rest for _, rest in counted.values())):
        words = [f"{names[p]}={cells[p]}" if cells[p].isdecimal() else cells[p] for p in naming]
        words += [rest.strip(" -:,@"), names[0] * (corner in MEASURES and 0 in naming)]
        name = " ".join(re.sub(r"\(\W*\)", "", " ".join(words)).split()) or "figures"
        at = {count: cells[place] for place, (count, its) in counted.items() if its == rest}
        columns.append(Column(sheet, name, [at.get(count, "") for count in counts], [number] * len(counts)))
    return columns


def with_plain_counts(column: Column, others: Sequence[Column]) -> Iterator[Column]:
    """ "2 nodes x 8 GPUs" and "16 (2 nodes)" also give a column of nodes, and any other remark one of its own."""
    counts, nodes, remarks = map(list, zip(*map(_split, column.cells), strict=True))
    role = "nodes" if all(re.fullmatch(r"(?i)\d+ ?nodes?", cell) for cell in counts) else "gpus"
    yield column._replace(cells=counts, meaning=Meaning(role))
    if any(nodes) and all(other.role != "nodes" for other in others):
        yield Column(column.sheet, "its nodes", [node or "1" for node in nodes], column.lines, Meaning("nodes"))
    if any(remarks):
        yield Column(column.sheet, "its remark", remarks, column.lines)


def _split(cell: str) -> tuple[str, str, str]:
    """The count, its nodes and a remark. "2x8" does not say which are the nodes."""
    found = re.fullmatch(r"([^()]*[^() *†])[ *†]*(?:\((.*)\))?", cell) if len(cell) < 100 else None
    count, remark = (found[1], found[2] or "") if found else (cell, "")
    if pair := re.fullmatch(_PAIR, count, re.IGNORECASE):
        return str(int(pair[1]) * int(pair[3])), "" if pair[2] else pair[1], remark
    pair = re.fullmatch(rf"{_PAIR}|(\d+) ?nodes?", remark, re.IGNORECASE)
    return (count, pair[4] or ("" if pair[2] else pair[1]), "") if pair else (count, "", remark)
