"""`compare --fail-below`: which entries are a before and an after, and whether the interval shows a drop."""

import math
from collections.abc import Sequence

from scaling.analysis.compare.comparison import Check, Entry
from scaling.analysis.curves.intervals import ratio_interval, typical
from scaling.analysis.curves.labels import differing_fields
from scaling.analysis.findings.caveats import swing
from scaling.compare.notes import PairRatio, Unpaired, WithheldPair
from scaling.errors import UsageError

SAME_IN_A_PAIR = ("device", "batch_size", "global_batch_size", "accumulation", "precision")
AN_UPGRADE_CHANGES = ("driver", "torch", "device_name", "code_hash", "NCCL_")


def check_floor(entries: Sequence[Entry], reference: str, floor: float, *, was_named: bool) -> Check:
    check = Check(floor, dropped=[], undecided=[], held=[], unpaired=[], withheld=[])
    paired = set()
    one_study = len({entry.source for entry in entries}) == 1 and bool(entries[0].work)
    for after in entries:
        alike = [entry for entry in entries if _could_pair(after, entry)]
        before = (
            _earlier_curve(after, alike, reference if was_named else None)
            if one_study
            else _counterpart(after, alike, reference)
        )
        if before is None or before is after:
            continue
        paired |= {id(before), id(after)}
        interval = ratio_interval(after.rates, before.rates)
        low, high = interval or (0.0, math.inf)
        ratio = typical(after.rates) / typical(before.rates)
        pair = PairRatio(after.hardware, before.hardware, after.workload, ratio, interval)
        leeway = (1 + after.swing) * (1 + before.swing)
        if high * leeway < floor:
            check.dropped.append(pair)
        elif low / leeway >= floor:
            check.held.append(pair)
        elif leeway == math.inf or high < floor or low >= floor:
            worst = max([*after.caveats, *before.caveats], key=swing)
            check.withheld.append(WithheldPair(after.hardware, before.hardware, after.workload, worst))
        else:
            check.undecided.append(pair)
    if not paired:
        raise UsageError(
            "--fail-below needs a before and an after with the same model, data, device, count, batch and precision, "
            "and these have no such pair. Run it without the flag to see how they differ."
        )
    check.unpaired.extend(Unpaired(workload=e.workload, hardware=e.hardware) for e in entries if id(e) not in paired)
    return check


def _could_pair(one: Entry, other: Entry) -> bool:
    unlike = one.work and other.work and any(one.work[name] != other.work[name] for name in SAME_IN_A_PAIR)
    return (one.workload, one.gpus) == (other.workload, other.gpus) and not unlike


def _choices_apart(one: Entry, other: Entry) -> int:
    """The settings in which they differ, but for those that an upgrade changes."""
    if not (one.work and other.work):
        return int(one.variant != other.variant)
    return sum(not name.startswith(AN_UPGRADE_CHANGES) for name in differing_fields(one.work, other.work))


def _earlier_curve(after: Entry, alike: Sequence[Entry], reference: str | None) -> Entry | None:
    """Unless one is named, only the newest curve is checked, against the one before it."""
    same = [entry for entry in alike if not _choices_apart(after, entry)]
    previous = same[-2] if len(same) > 1 and after is same[-1] else None
    return next((entry for entry in same if reference in entry.names), previous)


def _counterpart(after: Entry, alike: Sequence[Entry], reference: str) -> Entry | None:
    """The reference's nearest entry, unless another of this one's source is nearer to it."""
    befores = [entry for entry in alike if reference in entry.names]
    if not befores or reference in after.names:
        return None
    before = min(befores, key=lambda entry: _choices_apart(after, entry))
    rivals = [entry for entry in alike if entry.source == after.source and reference not in entry.names]
    return before if _choices_apart(after, before) == min(_choices_apart(one, before) for one in rivals) else None
