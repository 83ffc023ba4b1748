"""A table of training runs: each with its global batch size, and the work that it took to reach a target.

No flag applies to such a table, so each refusal names an edit.
"""

import dataclasses
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.console import say_wrapped
from scaling.errors import UsageError
from scaling.importers.run_columns import Role, role_of, says_to_target, unit_of_work
from scaling.importers.tables.column import SAMPLED_ROWS, Column, Sheet
from scaling.importers.tables.lines import data_lines
from scaling.importers.tables.opening import MAX_BYTES
from scaling.importers.tables.values import MISSING, read_counts, read_values
from scaling.sheets.grid import MAX_COLUMNS, Grid, Line, read_grid
from scaling.sheets.numbers import Exact, Readings, decimal_mark, has_two_readings, readings
from scaling.sheets.text import InputFile

EXPECTED = "It needs the columns global_batch_size and one of epochs_to_target, steps_to_target and samples_to_target."
MAX_BATCHES = 1000
BATCH_ROLES = (Role.GLOBAL_BATCH, Role.BATCH, Role.BATCH_PER_GPU)
UNITS = ("epochs", "steps", "samples")  # Of several columns of work, the last of these is read.

# What a cell may say: in place of the work, under `reached`, and under `status`.
_NEVER = re.compile(r"(?i)never|not reached|dnf|diverged|inf|\u221e")
_YES = re.compile(r"(?i)true|t|yes|y|1([.,]0+)?|reached|converged|success|[\u2713\u2714\u2705]")
_NO = re.compile(r"(?i)false|f|no|n|0([.,]0+)?|failed|never|not reached|diverged|[\u2717\u2718\u274c]")
_ENDED_WELL = re.compile(r"(?i)|ok|done|success(ful)?|succeeded|finished|completed?|pass(ed)?|true|0|reached|converged")
_GAVE_UP = re.compile(r"(?i)fail(ed|ure)?|false|diverged|not (reached|converged)|unfinished|outrun|time.?out|aborted")
_NO_OUTCOME = re.compile(  # of a run that crashed, or has yet to end
    r"(?i)error|crashed|killed|cancell?ed.*|oom|out.of.memory|interrupted|lost|node_fail|preempted"
    r"|not run( yet)?|tbd|todo|queued|pending|running|scheduled"
)

Columns = defaultdict[Role, list[Column]]


@dataclass(frozen=True)
class TrainingRun:
    """One run towards the target, at one batch size."""

    batch: int  # global
    work: float | None  # in samples, or in epochs. Of a run that never reached the target: what it took, if known
    reached: bool
    lr: str = ""  # Runs with the same batch and learning rate are repeats.


def read_runs(path: Path) -> tuple[list[TrainingRun], str]:
    """Read a table of training runs, print how its columns were understood, and return the runs and their unit.

    The unit, "samples" or "epochs", is that of each run's work: how much training it took to reach the target.
    """
    all_columns, passed_over = _read_columns(path)
    columns: Columns = defaultdict(list)
    for column in all_columns:
        # An empty column is dropped, unless it is one that the table must have.
        if any(column.cells) or role_of(column.name) in (Role.WORK, *BATCH_ROLES):
            columns[role_of(column.name)].append(column)
    factors = _factors_of_the_batch(columns)
    work = _work_column(columns[Role.WORK])
    _check_one_target(columns[Role.TARGET])
    _check_unread(columns, work)

    factor_values = [read_counts(column) for column in factors]
    batches = [math.prod(row) for row in zip(*factor_values, strict=True)]
    if len(set(batches)) > MAX_BATCHES:
        raise UsageError(f"{path} has over {MAX_BATCHES:,} batch sizes. Keep fewer.")
    unit = unit_of_work(work.name)
    runs = []
    for index, amount in enumerate(_read_work(work)):
        reached = _has_reached(columns, work, index, amount)
        if amount and unit == "steps":
            amount *= batches[index]
        rate = ", ".join(_learning_rate(column, index) for column in columns[Role.LEARNING_RATE])
        runs.append(TrainingRun(batches[index], amount, reached, rate))
    phrases = _how_it_was_read(all_columns, columns, factors, work, passed_over)
    say_wrapped(f"In {path.name}, {'; '.join(phrases)}.")
    unit_of_runs = "epochs" if unit == "epochs" else "samples"  # Steps were turned into samples.
    return runs, unit_of_runs


def _read_columns(path: Path) -> tuple[list[Column], list[int]]:
    """Read a table of training runs, and return its named columns and the numbers of the lines left out.

    Comments, repeats of the header, and runs that crashed or have not ended are left out. Raise a UsageError if the
    file has no header that names a batch size and an amount of work, or if no run is left.
    """
    grid = read_grid(InputFile(path, MAX_BYTES, "a table of training runs"), _is_header)
    header_line, header = grid.header
    if not grid.recognised:
        raise UsageError(f"{path}, line {header_line}: the header is {','.join(header)!r:.150}. {EXPECTED}")
    statuses = [index for index, name in enumerate(header) if role_of(name) is Role.STATUS]
    lines, passed_over = data_lines(path, _without_status(grid, statuses))
    outcomes = [index for index, name in enumerate(header) if role_of(name) in (Role.STATUS, Role.WORK)]
    kept = []
    for number, cells in lines:
        repeats_header = cells[: len(header)] == header
        has_no_outcome = any(_NO_OUTCOME.fullmatch(cells[index]) for index in outcomes)
        if repeats_header or has_no_outcome:
            passed_over.append(number)
        else:
            kept.append((number, cells))
    if not kept:
        raise UsageError(f"{path} has no run that ended. Add a row for each training run.")
    sheet = Sheet(
        path, decimal_mark=None, numbers=_numbers_stored_as_text(kept[:SAMPLED_ROWS]), delimiter=grid.delimiter
    )
    line_numbers = [number for number, _ in kept]
    columns = []
    for index, name in enumerate(header[:MAX_COLUMNS]):
        if name:
            columns.append(Column(sheet, name, [cells[index] for _, cells in kept], line_numbers))
    return columns, sorted(passed_over)


def _numbers_stored_as_text(lines: Sequence[Line]) -> list[Readings]:
    """Return the possible values, by decimal mark, of each cell that holds a number as text.

    They may show which decimal mark the table uses. An `Exact` cell was stored as a number, and cannot show that.
    """
    numbers = []
    for _, cells in lines:
        for cell in cells:
            if not isinstance(cell, Exact) and readings(cell):
                numbers.append(readings(cell))
    return numbers


def _is_header(cells: list[str]) -> bool:
    """Return whether the line names both a batch size and an amount of work."""
    roles = {role_of(cell) for cell in cells[:MAX_COLUMNS]}
    return Role.WORK in roles and not roles.isdisjoint(BATCH_ROLES)


def _without_status(grid: Grid, statuses: Sequence[int]) -> Grid:
    """Return the grid with the status columns at these indices renamed to "ending", to hide them from `data_lines`.

    `data_lines` drops a run whose status is "failed", which is right for a timing. In a table of training runs, such a
    run is kept, as a lower bound on the work needed to reach the target.
    """
    number, header = grid.header
    names = ["ending" if index in statuses else name for index, name in enumerate(header)]
    return dataclasses.replace(grid, header=(number, names))


def _factors_of_the_batch(columns: Columns) -> list[Column]:
    """Return the columns whose product is the global batch.

    That is the column of global batches alone, or else the batch size with any columns of gradient accumulation and of
    GPUs. Raise a UsageError if the table leaves the global batch unclear.
    """
    if columns[Role.GLOBAL_BATCH]:
        return [_only_column(columns[Role.GLOBAL_BATCH], Role.GLOBAL_BATCH.value)]
    batch = _only_column(columns[Role.BATCH] + columns[Role.BATCH_PER_GPU], "the batch")
    path = batch.sheet.path
    gpus = columns[Role.GPUS]
    if columns[Role.NODES]:
        raise UsageError(f"{path} counts nodes, and does not give the global batch. Add a column global_batch_size.")
    if columns[Role.BATCH_PER_GPU] and not gpus:
        raise UsageError(f"{path}: {batch.name!r} is the batch of each GPU. Add a column gpus, or global_batch_size.")
    factors = [batch]
    for role in (Role.ACCUMULATION, Role.GPUS):
        if columns[role]:
            factors.append(_only_column(columns[role], role.value))
    if columns[Role.BATCH] and gpus and max(read_counts(gpus[0])) > 1:
        raise UsageError(
            f"{path}: {batch.name!r} may be the batch of each GPU, or of a whole step on all of them. Rename it to "
            "batch_size_per_gpu or to global_batch_size."
        )
    return factors


def _work_column(candidates: Sequence[Column]) -> Column:
    """Choose the column that gives the training (in epochs, steps or samples) that each run took to reach its target.

    Prefer a column that is not empty, then one whose header says "to target", and then samples over steps over epochs.
    Raise a UsageError if two columns tie.
    """

    def preference(column: Column) -> tuple[bool, bool, int]:
        return any(column.cells), says_to_target(column.name), UNITS.index(unit_of_work(column.name))

    best = max(map(preference, candidates))
    return _only_column([column for column in candidates if preference(column) == best], Role.WORK.value)


def _only_column(candidates: Sequence[Column], meaning: str) -> Column:
    """Return the only candidate. If there are several, raise a UsageError that says each could be `meaning`."""
    first, *others = candidates
    if others:
        raise UsageError(
            f"{first.sheet.path}: {first.name!r} and {others[0].name!r} could each be {meaning}. Keep one."
        )
    return first


def _check_one_target(targets: Sequence[Column]) -> None:
    """Refuse a table whose runs were trained to different targets."""
    for column in targets:
        values = list(dict.fromkeys(_canonical_spelling(cell) for cell in column.cells if cell))
        if len(values) > 1:
            raise UsageError(
                f"{column.sheet.path} has runs to several targets: {column.name!r} is {', '.join(values):.100}. Keep "
                "only the rows of the one that you will train to."
            )


def _check_unread(columns: Columns, work: Column) -> None:
    """Refuse a table of training runs in which an unused column varies, since the runs may then not be comparable.

    Columns of unknown meaning are always checked. Run names are checked if some repeat. Final metrics are checked
    unless the table says that its runs were trained to a target.
    """
    unread = list(columns[Role.UNKNOWN])
    for column in columns[Role.NAME]:
        if len(set(column.cells)) < len(column.cells):  # A name that runs share may stand for a setting.
            unread.append(column)
    if not (says_to_target(work.name) or columns[Role.REACHED]):  # The runs may have ended anywhere.
        unread += columns[Role.FINAL_VALUE]
    for column in unread:
        values = [_canonical_spelling(cell) for cell in column.cells]
        other = next((index for index, value in enumerate(values) if value != values[0]), None)
        if other is not None:
            column.refuse(
                other,
                f"In line {column.lines[0]} it is {column.cells[0]!r:.40}, and the column is not understood. If it is "
                "the learning rate, the accumulation or whether the run reached the target, rename it to lr, "
                "accumulation or reached. If it tells different work apart, keep only the rows of one value. If it "
                "has no bearing, delete the column.",
            )


def _read_work(work: Column) -> list[float | None]:
    """Return the epochs, steps or samples in each cell of the column, or None for an empty cell or one like "never".

    A number may end in k or M. "> 90" marks a run that was given up at 90, and is read as 90. Refuse a number such as
    "1,500", which may be 1.5 or 1500, unless the table shows which decimal mark it uses.
    """
    cells = []
    for cell in work.cells:
        if _NEVER.fullmatch(cell):
            cells.append("")
        elif _is_lower_bound(cell):
            cells.append(cell.lstrip(">\u2265= "))
        else:
            cells.append(cell)
    numbers = [readings(cell) for cell in cells]
    unclear = [index for index, values in enumerate(numbers) if has_two_readings(values)]
    if unclear:
        positive = [values for values in numbers if any(values.values())]
        if not decimal_mark(positive, work.sheet.numbers, work.sheet.delimiter):
            low, high = sorted(numbers[unclear[0]].values())
            work.refuse(unclear[0], f"That is {low:g} or {high:g}. Write the column as in {low:.4f} or {high:.0f}.")
    # The cells are parsed as rates, because only a rate may end in k or M.
    as_rates = work._replace(cells=cells).taken_as("samples_per_s")
    return read_values(as_rates)


def _is_lower_bound(cell: str) -> bool:
    """Return whether the cell says that the work was more than its number, as "> 90" does."""
    return cell.startswith((">", "\u2265"))


def _has_reached(columns: Columns, work: Column, index: int, amount: float | None) -> bool:
    """Return whether the training run in row `index` reached its target.

    It did if its `amount` of training is given and is no lower bound such as "> 90", and no "reached" or "status"
    column says that it failed. Refuse a cell that is not understood, or that claims success without such an amount.
    """
    reached = amount is not None and not _is_lower_bound(work.cells[index])
    for column in columns[Role.REACHED]:
        cell = column.cells[index]
        if _NO.fullmatch(cell):
            return False
        if _YES.fullmatch(cell) and not reached:
            work.refuse(index, f"But {column.name} is {cell!r}. Give the work that the run took, or delete the row.")
        if reached and not _YES.fullmatch(cell):
            column.refuse(index, "Write true or false.")
    for column in columns[Role.STATUS]:
        if _GAVE_UP.fullmatch(column.cells[index]):
            return False
        if not _ENDED_WELL.fullmatch(column.cells[index]):
            column.refuse(index, "Write reached, not reached or crashed.")
    return reached


def _learning_rate(column: Column, index: int) -> str:
    """Return a row's learning rate in its canonical spelling. Refuse a cell that has none."""
    cell = column.cells[index]
    if MISSING.fullmatch(cell) or cell.startswith("#"):  # as in #DIV/0!
        column.refuse(index, "Fill in the run's learning rate, or delete the column.")
    return _canonical_spelling(cell)


def _canonical_spelling(cell: str) -> str:
    """Return one spelling for all cells that mean the same, such as 1e-3 and 0.001."""
    values = readings(unicodedata.normalize("NFKC", cell))
    if values:
        return f"{min(values.values()):.12g}"
    return " ".join(cell.casefold().split())


def _how_it_was_read(
    all_columns: Sequence[Column], columns: Columns, factors: Sequence[Column], work: Column, passed_over: Sequence[int]
) -> list[str]:
    """Return a phrase for what each column was taken for, and then for the columns and lines that were left out.

    `factors` are the columns whose product is the global batch. `work` has the epochs, steps or samples that each run
    took. `passed_over` has the numbers of the lines that were skipped.
    """
    product = " \u00d7 ".join(repr(column.name) for column in factors)
    phrases = [f"{product} is the global batch", f"{work.name!r} is the {unit_of_work(work.name)} to the target"]
    read = [*factors, work]
    for role in (Role.REACHED, Role.STATUS, Role.LEARNING_RATE, Role.TARGET):
        phrases += [f"{column.name!r} is {role.value}" for column in columns[role]]
        read += columns[role]
    unread = [column.name for column in all_columns if column not in read]
    if unread:
        phrases.append(f"not read: {', '.join(unread):.300}")
    if passed_over:
        phrases.append(f"passed over: line {', '.join(map(str, passed_over)):.100}")
    return phrases
