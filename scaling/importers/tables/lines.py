"""Which of a timing table's lines hold figures."""

import itertools
import re
from collections import Counter
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables.headers import NAMING, meaning_of
from scaling.sheets.grid import Grid, Line, is_remark

MAX_ROWS = 100_000
SUCCEEDED = r"|ok|done|success(ful)?|succeeded|finished|completed?|passed|pass|true|0"
FAILED = (
    r"n/a|fail(ed|ure)?|error|crashed|killed|cancell?ed.*|oom|out.of.memory|time.?out|interrupted|lost|node_fail"
    r"|preempted|queued|pending|running|not run"
)


def data_lines(path: Path, grid: Grid) -> tuple[list[Line], list[str]]:
    """And a phrase for those that are passed over: comments, totals, failed runs, and remarks under the table."""
    header, lines, skipped = grid.header[1], list(itertools.islice(grid.rows, MAX_ROWS + 1)), []
    if len(lines) > MAX_ROWS:
        raise UsageError(f"{path} has over {MAX_ROWS:,} rows, too many for a table of timings.")
    while lines and _is_footer(lines[-1][1], header):
        skipped.append(lines.pop()[0])
    starts = Counter(cells[0] for _, cells in lines)
    kept: list[Line] = []
    for number, cells in lines:
        is_named = sum(map(bool, cells)) > 2 and cells[0] and starts[cells[0]] > 1
        if cells == header:  # files were joined
            if kept and kept[-1][0] < number - 1:
                raise UsageError(f"{path}, line {number} starts a second table. Join the two, with a label column.")
            skipped.append(number)
        elif (is_remark(next(filter(None, cells))) and not (is_named and _is_naming(header[0]))) or _has_failed(
            path, number, header, cells
        ):
            skipped.append(number)
        elif _spills(header, cells):
            raise UsageError(
                f"{path}, line {number} has a cell with no header. Put quotes around a number such as 1,544."
            )
        else:
            kept.append((number, cells + [""] * (len(header) - len(cells))))
    if not kept:
        raise UsageError(f"{path} has a header and no rows. Add a row for each GPU count.")
    listed = ", ".join(map(str, sorted(skipped)[:10])) + " and more" * (len(skipped) > 10)
    return kept, [f"passed over: line {listed}"] if skipped else []


def _has_failed(path: Path, line: int, header: list[str], cells: list[str]) -> bool:
    """A run that was cut short looks fast."""
    for name, cell in zip(header, cells, strict=False):
        if name.lower() in ("status", "state") and not re.fullmatch(SUCCEEDED, cell, re.IGNORECASE):
            if re.fullmatch(FAILED, cell, re.IGNORECASE):
                return True
            raise UsageError(f"{path}, line {line}: {name} is {cell!r:.40}. Write ok or failed, or rename the column.")
    return False


def _is_footer(cells: list[str], header: list[str]) -> bool:
    """Words alone in their row. One word in a whole row is rather a name whose figures are missing."""
    first, *others = filter(None, cells)
    return not others and not first[0].isdigit() and (len(cells) != len(header) or len(first.split()) > 1)


def _is_naming(name: str) -> bool:
    return (meaning := meaning_of(name)) is not None and meaning.role in NAMING


def _spills(header: list[str], cells: list[str]) -> bool:
    """A column without a name is an index only where it comes first."""
    first = next(place for place, name in enumerate(header) if name)
    return any(cell and not name for name, cell in itertools.zip_longest(header[first:], cells[first:]))
