"""The table that computing centres ask for, rounded so that a reviewer's arithmetic on its cells comes out right.

Each result is the exact figure, rounded. The cells that it is worked out from get as many digits as it takes.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.analysis.forecast.request import Request, RequestRow
from scaling.analysis.forecast.solution import PAUSES, STARTUP
from scaling.analysis.units import rounded
from scaling.record.durations import HOUR_S
from scaling.report import tables
from scaling.report.application.amounts import work_of
from scaling.report.sections import Table

NODE_HOUR_DIGITS = 4
GPU_HOUR_DIGITS = 3
MIN_DIGITS = 3
MAX_DIGITS = 16


@dataclass(frozen=True)
class Piece:
    """What a run is counted in: steps or, where the time of a step is not known, a unit of its work."""

    plural: str
    one: str  # With its article.
    size: float = 1.0  # In the work's own unit.


STEP = Piece("steps", "a step")
PIECES = {
    "epochs": Piece("epochs", "an epoch"),
    "hours of audio": Piece("hours of audio", "an hour of audio"),
    "tokens": Piece("million tokens", "a million tokens", 1e6),
    "samples": Piece("thousand samples", "a thousand samples", 1e3),
}


def hours_unit(request: Request) -> str:
    """Return the unit of the request, such as "node-hours"."""
    if request.by_node:
        return "node-hours"
    return "rank-hours" if request.rows[0].kind.device == "cpu" else "GPU-hours"


def hours_text(request: Request, hours: float) -> str:
    """Return a total in the request's unit, with the digits that the plan prints."""
    return rounded(hours, NODE_HOUR_DIGITS if request.by_node else GPU_HOUR_DIGITS)


def total_text(request: Request) -> str:
    return hours_text(request, request.hours(by_node=request.by_node))


def request_table(request: Request) -> Table:
    """Return a row for each kind of run, then the margin if there is one, and the total."""
    piece = _shared_piece(request)
    unit = hours_unit(request)
    header = ["Run type", "Runs", "Nodes", tables.ranks_name(request.rows[0].kind.device)]
    header += [f"{piece.plural.capitalize()} a run", f"Time {piece.one} (s)", "Start-up, pauses (s)"]
    header.append(unit[0].upper() + unit[1:])
    results, margin = _results(request)
    rows = []
    for row, result in zip(request.rows, results, strict=True):
        pieces, piece_s, overhead_s = _factors(row, result, by_node=request.by_node)
        if _piece_of(row) != piece:
            pieces += f" {_piece_of(row).plural}"
        if not row.overhead_s and {STARTUP, PAUSES} & set(row.option.leaves_out):
            overhead_s = tables.UNKNOWN
        counts = [f"{row.runs:,}", str(row.prediction.nodes), str(row.prediction.gpus)]
        rows.append([row.kind.name, *counts, pieces, piece_s, overhead_s, result])
    blanks = [""] * (len(header) - 2)
    if request.margin:
        rows.append([f"Margin, {100 * request.margin:.10g}%", *blanks, margin])
    rows.append(["Total", *blanks, total_text(request)])
    if not request.by_node:
        nodes_column = header.index("Nodes")
        for cells in (header, *rows):
            del cells[nodes_column]
    return Table(header, rows, text_columns=1)


def formula(request: Request) -> str:
    """Return the sentences that say how the table's last column follows from the others."""
    piece = _shared_piece(request)
    units = "nodes" if request.by_node else tables.ranks_name(request.rows[0].kind.device)
    times = "\N{MULTIPLICATION SIGN}"
    text = (
        f"In each row, {hours_unit(request)} = runs {times} {units} {times} ({piece.plural} a run {times} time "
        f"{piece.one} + start-up and pauses) / 3,600."
    )
    if any(_piece_of(row) != piece for row in request.rows):
        text += " A row whose timings do not give a step is counted in the unit that it names."
    if request.by_node:
        text += " A node counts in full, however much of it a run uses."
    return text


def _piece_of(row: RequestRow) -> Piece:
    _, unit = work_of(row.kind.needs)
    return STEP if row.step_s else PIECES[unit]


def _shared_piece(request: Request) -> Piece:
    """Return what the titles of the columns count: that of all rows, or steps if they differ."""
    pieces = {_piece_of(row) for row in request.rows}
    return pieces.pop() if len(pieces) == 1 else STEP


def _results(request: Request) -> tuple[list[str], str]:
    """Return the hours of each row and of the margin, with the fewest decimals at which they add up to the total."""
    total = total_text(request)
    exact = [row.hours(by_node=request.by_node) for row in request.rows]
    fewest = _decimals(total)
    if min(exact) < 10**-fewest:  # A small row would look like nothing.
        fewest += 2
    for decimals in range(fewest, fewest + MAX_DIGITS):
        results = [f"{hours:,.{decimals}f}" for hours in exact]
        subtotal = sum(_value(result) for result in results)
        margin = f"{subtotal * request.margin:,.{decimals}f}"
        if _rounds_to([subtotal + _value(margin), subtotal * (1 + request.margin)], total):
            break
    return results, margin


def _factors(row: RequestRow, result: str, *, by_node: bool) -> tuple[str, str, str]:
    """Return a run's steps, the time of one, and its start-up and pauses, with the fewest digits that give `result`.

    The steps are a whole number, unless there are so few that the last part of one matters.
    """
    pieces = row.steps
    if not pieces:
        amount, _ = work_of(row.kind.needs)
        pieces = amount * (row.option.work_factor or 1.0) / _piece_of(row).size
    for decimals, digits in itertools.product(range(MAX_DIGITS), range(MIN_DIGITS, MAX_DIGITS)):
        pieces_text = f"{pieces:,.{decimals}f}"
        piece_s = rounded(row.training_s / pieces, digits)
        # The overhead needs no finer a last digit than the run's whole time would have.
        overhead_decimals = max(_decimals(rounded(row.wall_s, digits)), _decimals(rounded(row.overhead_s, 2)))
        overhead_s = f"{row.overhead_s:,.{overhead_decimals}f}" if row.overhead_s else "0"
        wall_s = _value(pieces_text) * _value(piece_s) + _value(overhead_s)
        if _rounds_to([row.runs * row.billed_units(by_node=by_node) * wall_s / HOUR_S], result):
            break
    return pieces_text, piece_s, overhead_s


def _rounds_to(values: Sequence[float], text: str) -> bool:
    """Return whether each value lies within half of the last digit of the number in the text."""
    half_digit = 0.5 / 10 ** _decimals(text)
    return all(abs(value - _value(text)) <= half_digit * (1 + 1e-9) for value in values)


def _decimals(text: str) -> int:
    _, _, fraction = text.partition(".")
    return len(fraction)


def _value(text: str) -> float:
    return float(text.replace(",", ""))
