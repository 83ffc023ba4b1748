"""Which findings and notes are caveats on a curve's rates, and how far each may have moved them.

Every verdict goes by the lists here.
"""

import math

from scaling.analysis.curves.notes import CpuRanks, ImportedTable, SandboxGpus, SyntheticData, ThreadsDiffer
from scaling.analysis.curves.speedup import Superlinear
from scaling.analysis.curves.summary import Curve
from scaling.analysis.curves.table_notes import ColumnChanges, FlatRate, RunsWithoutFigure, SuspectFigures
from scaling.analysis.findings.batches import IdenticalInputs, IdenticalLoaders
from scaling.analysis.findings.hardware import Throttling
from scaling.analysis.findings.pooling import BaselinesDiffer, MixedDrivers, MixedLayouts, Overlapped
from scaling.analysis.findings.stability import LaunchesDrift, Noisy, StepsDrift
from scaling.analysis.findings.timing_notes import (
    Crowded,
    HeadStart,
    Overflowed,
    Recompiled,
    ShortWarmup,
    UnlikeTheData,
)
from scaling.analysis.findings.training_notes import BatchOnTrust, OtherBatch
from scaling.analysis.findings.windows import ShortWindow
from scaling.analysis.remarks import Remark, having

# These say what kind of figures a curve has, and go wherever one of its figures goes. They move no rate.
MAIN_CAVEATS = (SandboxGpus, CpuRanks, SyntheticData, ImportedTable)

# With one of these, a rate may be anything.
VOIDING = (SuspectFigures, FlatRate, IdenticalLoaders, IdenticalInputs)
# For each of these, `possible_rate_error` says how far it may have moved a rate.
SIZED = (ShortWindow, BaselinesDiffer, StepsDrift, HeadStart, UnlikeTheData)
# These are not known to move one count more than another, or else the intervals hold them already.
UNSIZED = (
    Noisy,
    Superlinear,
    Overlapped,
    LaunchesDrift,
    MixedLayouts,
    MixedDrivers,
    Throttling,
    ColumnChanges,
    RunsWithoutFigure,
    Crowded,
    ThreadsDiffer,
    OtherBatch,
    BatchOnTrust,
    Recompiled,
    Overflowed,
    ShortWarmup,
)
RATE_CAVEATS = (*VOIDING, *SIZED, *UNSIZED)


def caveats_of(curve: Curve) -> list[Remark]:
    """Return those of the curve's findings and notes that give a reason to distrust its rates."""
    return having([*curve.findings, *curve.notes], *RATE_CAVEATS)


def possible_rate_error(caveat: Remark) -> float:
    """Return the fraction by which the problem that a caveat names may have made a measured rate wrong.

    It is infinite for a caveat with which the rate could be anything, and 0 for one whose effect has no known size.
    """
    if isinstance(caveat, VOIDING):
        return math.inf
    if not isinstance(caveat, SIZED):
        return 0.0
    match caveat:  # mypy reports a class of SIZED that has no case here.
        case ShortWindow():
            return caveat.pauses.uncertainty
        case BaselinesDiffer():
            return caveat.faster_by / 2  # The baseline is the mean of the two, so it is off by half of the gap.
        case StepsDrift():
            return abs(caveat.change) / 2  # The window's mean lies halfway between its start and its end.
        case HeadStart():
            return caveat.share
        case UnlikeTheData():
            return abs(caveat.imbalance)


def is_void(curve: Curve) -> bool:
    """Return whether the curve has a caveat with which its rates could be anything, so no verdict may rest on them."""
    return any(isinstance(caveat, VOIDING) for caveat in caveats_of(curve))
