"""A table of training runs: each with its global batch size, and the work that it took to reach a target."""

import re
from dataclasses import dataclass
from pathlib import Path

from scaling.errors import UsageError
from scaling.importers.tables.grouping import naming_columns
from scaling.importers.tables.headers import BATCHES, NAMING, meaning_of, words_of
from scaling.importers.tables.reader import MAX_BYTES
from scaling.importers.tables.roles import the_one
from scaling.importers.tables.shape import columns_of, data_lines
from scaling.importers.tables.values import Column, Sheet, read_counts, read_values
from scaling.sheets.grid import read_grid
from scaling.sheets.text import InputFile

EXPECTED = "It needs the columns global_batch_size and one of epochs_to_target, steps_to_target and samples_to_target."
MOST_BATCHES = 1000
_WORK = re.compile(r"(epoch|step|iteration|sample)s?( (to|until) (\w+ )?(target|converge\w*))?")
_NEVER = re.compile(r"(?i)never|not reached|dnf|diverged|inf|\u221e")


@dataclass(frozen=True)
class TrainingRun:
    batch: int  # global
    work: float | None  # in samples, or in epochs. Of a run that never reached the target: what it took, if known
    reached: bool
    lr: str = ""  # runs at one batch with the same are repeats


def read_runs(path: Path) -> tuple[list[TrainingRun], str]:
    """And their unit: "samples" or "epochs"."""
    grid = read_grid(InputFile(path, MAX_BYTES, "a table of training runs"), _is_header)
    if not grid.recognised:
        raise UsageError(f"{path}, line {grid.header[0]}: the header is {','.join(grid.header[1])!r:.150}. {EXPECTED}")
    given = columns_of(Sheet(path, None, [], grid.delimiter), grid.header, data_lines(path, grid)[0])
    columns = [column._replace(meaning=meaning_of(column.name)) for column in given]
    has_gpus = any(column.role in ("gpus", "nodes") for column in columns)  # then a bare batch size may be each GPU's
    if not (sizes := the_one(columns, BATCHES[1]) or (None if has_gpus else the_one(columns, BATCHES[0]))):
        raise UsageError(f"{path} may give the batch of each GPU. {EXPECTED}")
    batches = read_counts(sizes)
    works = [(column, found) for column in columns if (found := _WORK.fullmatch(words_of(column.name)))]
    work, found = max(works, key=lambda pair: (bool(pair[1][2]), pair[1][1] == "sample", pair[1][1] != "epoch"))
    for other in naming_columns([c for c in columns if c.role in NAMING[1:2]], batches, False):
        raise UsageError(f"{path} has several kinds of work, by {other.name!r}. Keep the rows of one.")
    if len(set(batches)) > MOST_BATCHES:
        raise UsageError(f"{path} has over {MOST_BATCHES:,} batch sizes. Keep fewer.")
    rates = next((one.cells for one in columns if words_of(one.name) in ("lr", "learning rate")), [""] * len(batches))
    runs, in_steps = [], found[1] in ("step", "iteration")
    for batch, amount, cell, lr in zip(batches, _amounts(work), work.cells, rates, strict=True):
        runs.append(TrainingRun(batch, amount and amount * batch**in_steps, bool(amount) and cell[0] != ">", lr))
    return runs, "epochs" if found[1] == "epoch" else "samples"


def _is_header(cells: list[str]) -> bool:
    has_batch = any(meaning_of(cell).role in BATCHES for cell in cells)
    return has_batch and any(_WORK.fullmatch(words_of(cell)) for cell in cells)


def _amounts(column: Column) -> list[float | None]:
    """They may be written as a rate is, with k or M. "> 90" is a run that was given up there."""
    cells = ["" if _NEVER.fullmatch(cell) else cell.lstrip("> ") if cell[:1] == ">" else cell for cell in column.cells]
    return read_values(column._replace(cells=cells).taken_as("samples_per_s"))
