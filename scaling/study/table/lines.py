"""Which of a timing table's lines hold figures."""

import itertools
from pathlib import Path

from scaling.errors import UsageError
from scaling.sheets.grid import Grid, Line, is_remark

MAX_ROWS = 100_000


def data_lines(path: Path, grid: Grid) -> tuple[list[Line], list[str]]:
    """And a phrase for those that are passed over: comments, totals, and remarks under the table."""
    header, lines, skipped = grid.header[1], list(itertools.islice(grid.rows, MAX_ROWS + 1)), []
    if len(lines) > MAX_ROWS:
        raise UsageError(f"{path} has over {MAX_ROWS:,} rows, too many for a table of timings.")
    while (
        lines
        and len(filled := [cell for cell in lines[-1][1] if cell]) == 1
        and not filled[0][0].isdigit()
        and len(header) > 1
    ):
        if len(lines[-1][1]) == len(header) and len(filled[0].split()) == 1 and not is_remark(filled[0]):
            break  # a name whose figures are missing
        skipped.append(lines.pop()[0])
    kept = []
    for number, cells in lines:
        if is_remark(next(filter(None, cells))) or cells == header:
            skipped.append(number)
        elif any(cell and not name for name, cell in itertools.zip_longest(header, cells) if name != "") or _spills(
            header, cells
        ):
            raise UsageError(
                f"{path}, line {number} has a cell with no header. Put quotes around a number such as 1,544."
            )
        else:
            kept.append((number, cells + [""] * (len(header) - len(cells))))
    if not kept:
        raise UsageError(f"{path} has a header and no rows. Add a row for each GPU count.")
    listed = ", ".join(map(str, sorted(skipped)[:10])) + " and more" * (len(skipped) > 10)
    return kept, [f"passed over: line {listed}"] if skipped else []


def _spills(header: list[str], cells: list[str]) -> bool:
    """A column without a name is an index only where it comes first."""
    first = next(place for place, name in enumerate(header) if name)
    return any(cell and not name for name, cell in zip(header[first:], cells[first:], strict=False))
