"""The words for the notes on how a table of timings was read."""

from scaling.analysis.curves.table_notes import TableNote
from scaling.analysis.findings.codes import Code

WORDS: dict[Code, str] = {
    TableNote.READ_SECONDS: "seconds were read as the time for the same work at every count",
    TableNote.READ_STEPS: "a step was taken to hold the same global batch at every count: strong scaling",
    TableNote.READ_RATES: "the rates are totals over all ranks",
    TableNote.READ_SPEEDUPS: "speedup was read from the table, and divided by that of the smallest count",
    TableNote.READ_WEAK: "times were read as those of the same work on each GPU: weak scaling",
    TableNote.DOUBT: "{text}",
    TableNote.COLUMN_CHANGES: "a column that was not read changes with the count ({names:list})[: {advice}]",
    TableNote.NO_FIGURE: "runs with no figure were left out: {cells:list}[ and {more} more]",
    TableNote.FLAT_RATE: "the rate does not rise[: {advice}]",
    TableNote.ONE_ROW: "an interval needs two rows or more for a count and for the baseline",
}
