"""The codes of the notes on how a table of timings was read."""

from enum import auto

from scaling.analysis.findings.codes import Code


class TableNote(Code):
    READ_SECONDS = auto()
    READ_STEPS = auto()
    READ_RATES = auto()
    READ_SPEEDUPS = auto()
    READ_WEAK = auto()
    DOUBT = auto()
    COLUMN_CHANGES = auto()
    NO_FIGURE = auto()
    FLAT_RATE = auto()
    ONE_ROW = auto()
