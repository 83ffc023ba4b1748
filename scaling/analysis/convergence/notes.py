"""The codes of the notes on training runs, and a plan that uses them."""

from enum import auto

from scaling.analysis.findings.codes import Code


class ConvergenceNote(Code):
    CRITICAL_BATCH = auto()
    CRITICAL_OPEN = auto()
    TOO_FEW_SIZES = auto()
    NEVER_REACHED = auto()
    WILD_RUNS = auto()
    SMALL_BATCHES = auto()
    LAW_MISFITS = auto()
    LR_RULE = auto()
    TRAINED_ON = auto()
    DIVERGED = auto()
    OTHER_PROBLEM = auto()
    OTHER_MODEL = auto()
    BEYOND_THE_RUNS = auto()
    WORK_AT_BATCH = auto()
    NO_TIME_TO_TARGET = auto()
    STOPS_PAYING = auto()
    STILL_PAYS = auto()
    PAYING_UNKNOWN = auto()
    BASELINE_UNTRAINED = auto()
    UNTRAINED = auto()
    TRAIN_FIRST = auto()
    MAY_DO_BETTER = auto()
    TRAIN_IN_STUDY = auto()
    TRAIN_FOR_TABLE = auto()
