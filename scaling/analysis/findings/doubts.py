"""The findings and notes that cast doubt on a curve's rates. Every verdict goes by this one list."""

import math
from collections.abc import Callable

from scaling.analysis.curves.summary import Curve
from scaling.analysis.curves.table_notes import TableNote
from scaling.analysis.findings.codes import Code, Finding, Note, Remark

# With one of these, a rate may be anything.
VOIDING = (TableNote.DOUBT, TableNote.FLAT_RATE, Finding.IDENTICAL_LOADERS, Finding.IDENTICAL_INPUTS)
# From a doubt's evidence, the share by which it may have moved a rate.
SWINGS: dict[Code, Callable[..., float]] = {
    Finding.SHORT_WINDOW: lambda pauses, **_: pauses.doubt,
    Finding.BASELINES_DIFFER: lambda gain, **_: gain / 2,
    Finding.STEPS_DRIFT: lambda longer, less, **_: (longer + less) / 2,
    Note.HEAD_START: lambda share, **_: share,
    Note.UNLIKE_THE_DATA: lambda longer, shorter, **_: longer + shorter,
}
# These are not known to move one count more than another, or else the intervals hold them already.
UNSIZED = (
    *(Finding.NOISY, Finding.SUPERLINEAR, Finding.OVERLAPPED),
    *(Finding.LAUNCHES_DRIFT, Finding.MIXED_LAYOUTS, Finding.MIXED_DRIVERS, Finding.THROTTLING),
    *(TableNote.COLUMN_CHANGES, TableNote.NO_FIGURE),
    *(Note.CROWDED, Note.OTHER_BATCH, Note.BATCH_ON_TRUST, Note.RECOMPILED, Note.OVERFLOWED, Note.SHORT_WARMUP),
)
DOUBTS = (*VOIDING, *SWINGS, *UNSIZED)


def doubts_of(curve: Curve) -> list[Remark]:
    """Return the curve's findings and notes that are doubts."""
    return [remark for remark in (*curve.findings, *curve.notes) if remark.code in DOUBTS]


def swing(doubt: Remark) -> float:
    """Return the share by which a doubt may have moved a rate. It is infinite for one that voids the rate."""
    if doubt.code in VOIDING:
        return math.inf
    return SWINGS[doubt.code](**doubt.evidence) if doubt.code in SWINGS else 0.0


def is_void(curve: Curve) -> bool:
    """Return whether no verdict may rest on the curve."""
    return any(doubt.code in VOIDING for doubt in doubts_of(curve))
