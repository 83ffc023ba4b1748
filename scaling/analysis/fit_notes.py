"""The codes of the notes on what fits in memory."""

from enum import auto

from scaling.analysis.findings.codes import Code


class FitNote(Code):
    SMALLEST_FIT = auto()
    NO_FIT = auto()
    MEMORY = auto()
    NO_MEMORY = auto()
    ALLOWANCE = auto()
    SIZED_ON_CPU = auto()
    SHAPES_VARY = auto()
    READS_VALUES = auto()
    NODES_ASSUMED = auto()
