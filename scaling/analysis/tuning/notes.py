"""The codes of the notes on a search for faster settings."""

from enum import auto

from scaling.analysis.findings.codes import Code


class TuneNote(Code):
    PROVED = auto()
    NOT_PROVED = auto()
    NOTHING_HELPED = auto()
    NOTHING_TRIED = auto()
    NOTHING_MEASURED = auto()
    PROOF_UNFINISHED = auto()
    WINNER_FAILS = auto()
    WORKERS_REPEAT = auto()
    WORKERS_UNCHECKED = auto()
    LOSS_DIFFERS = auto()
    SPOILT = auto()
    NOT_STARTED = auto()
    OUT_OF_BUDGET = auto()
    LARGER_BATCH = auto()
    OTHER_NUMERICS = auto()
    NOT_ALLOWED = auto()
