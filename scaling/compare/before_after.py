"""`compare --fail-below`: which entries are a before and an after, and whether the interval shows a drop."""

import math
from collections.abc import Sequence

from scaling.analysis.compare.comparison import ComparisonEntry, FloorCheck
from scaling.analysis.curves.intervals import geometric_mean, ratio_interval
from scaling.analysis.curves.labels import differing_fields
from scaling.analysis.findings.caveats import possible_rate_error
from scaling.compare.notes import PairRatio, Unpaired, WithheldPair
from scaling.errors import UsageError

SAME_IN_A_PAIR = ("device", "batch_size", "global_batch_size", "accumulation", "precision")
# The settings that an upgrade changes, by the starts of their names.
UPGRADE_SETTING_PREFIXES = ("driver", "torch", "device_name", "code_hash", "NCCL_")


def check_floor(entries: Sequence[ComparisonEntry], reference: str, floor: float, *, was_named: bool) -> FloorCheck:
    """Pair the entries as before and after a change, and sort the pairs by whether the throughput held.

    It held if after/before is at least `floor`. The befores are the entries that `reference` names. If all entries come
    from one study, the befores are its earlier curves, unless the user chose the reference (`was_named`). Raise
    UsageError if there is no pair at all.
    """
    check = FloorCheck(floor, dropped=[], undecided=[], held=[], unpaired=[], withheld=[])
    paired_ids = set()
    has_one_source = len({entry.source for entry in entries}) == 1
    is_one_study = has_one_source and bool(entries[0].work)  # A table's entries have no `work`.
    for after in entries:
        alike = [entry for entry in entries if _could_pair(after, entry)]
        if is_one_study:
            before = _before_in_same_study(after, alike, reference if was_named else None)
        else:
            before = _before_in_reference(after, alike, reference)
        if before is not None and before is not after:
            paired_ids |= {id(before), id(after)}
            _add_verdict(check, before, after)
    if not paired_ids:
        raise UsageError(
            "--fail-below needs a before and an after with the same model, data, device, count, batch and precision, "
            "and these have no such pair. Run it without the flag to see how they differ."
        )
    for entry in entries:
        if id(entry) not in paired_ids:
            check.unpaired.append(Unpaired(workload=entry.workload, hardware=entry.hardware))
    return check


def _add_verdict(check: FloorCheck, before: ComparisonEntry, after: ComparisonEntry) -> None:
    """Add a pair to `check.dropped`, `held`, `withheld` or `undecided`, by its ratio of throughputs, after/before.

    The ratio's confidence interval is first widened by the error that the entries' caveats may have caused. The pair
    has dropped if all of that range is below `check.floor`, and has held if none is. The verdict is withheld if only
    the widening prevents one, or if the error has no bound. Otherwise noise leaves the pair undecided.
    """
    interval = ratio_interval(after.rates, before.rates)
    low, high = interval or (0.0, math.inf)  # Without an interval, the ratio could be anything.
    ratio = geometric_mean(after.rates) / geometric_mean(before.rates)
    pair = PairRatio(after.hardware, before.hardware, after.workload, ratio, interval)
    widening = (1 + after.possible_error) * (1 + before.possible_error)
    is_decided_without_caveats = high < check.floor or low >= check.floor
    if high * widening < check.floor:
        check.dropped.append(pair)
    elif low / widening >= check.floor:
        check.held.append(pair)
    elif is_decided_without_caveats or widening == math.inf:
        worst_caveat = max([*after.caveats, *before.caveats], key=possible_rate_error)
        check.withheld.append(WithheldPair(after.hardware, before.hardware, after.workload, worst_caveat))
    else:
        check.undecided.append(pair)


def _could_pair(entry: ComparisonEntry, other: ComparisonEntry) -> bool:
    """Return whether two entries have the same workload and count, and the same device, batch and precision."""
    if entry.workload != other.workload or entry.gpus != other.gpus:
        return False
    if not entry.work or not other.work:  # `work` holds the settings, and an imported table has none.
        return True
    return all(entry.work[name] == other.work[name] for name in SAME_IN_A_PAIR)


def _count_differences(entry: ComparisonEntry, other: ComparisonEntry) -> int:
    """Return the number of settings in which two entries differ, not counting upgrades such as a new driver.

    An entry from an imported table has no settings (`work` is empty). Then return 1 if the variants' names differ, and
    0 if they are the same.
    """
    if not entry.work or not other.work:
        return int(entry.variant != other.variant)
    return sum(not name.startswith(UPGRADE_SETTING_PREFIXES) for name in differing_fields(entry.work, other.work))


def _before_in_same_study(
    after: ComparisonEntry, alike: Sequence[ComparisonEntry], reference: str | None
) -> ComparisonEntry | None:
    """Return the entry of the same study that `after` is to be checked against, or None if there is none.

    `alike` has the entries with the same workload, oldest first, including `after`. The candidates are those that
    differ from it only by an upgrade, such as a new driver. Return the candidate that `reference` names. Without one,
    only the newest candidate is checked: if that is `after`, return the one just before it.
    """
    versions = [entry for entry in alike if _count_differences(after, entry) == 0]
    for entry in versions:
        if reference in entry.names:
            return entry
    if len(versions) > 1 and after is versions[-1]:
        return versions[-2]
    return None


def _before_in_reference(
    after: ComparisonEntry, alike: Sequence[ComparisonEntry], reference: str
) -> ComparisonEntry | None:
    """Return the entry that `after` is to be checked against: the most similar of those that `reference` names.

    `alike` has the entries with the same workload, including `after`. Return None if `reference` names none of them, or
    names `after` itself. Also return None if another entry from the source of `after` is a closer match for the chosen
    entry, since those two are then the pair.
    """
    befores = [entry for entry in alike if reference in entry.names]
    if not befores or reference in after.names:
        return None
    before = min(befores, key=lambda entry: _count_differences(after, entry))
    rivals = [entry for entry in alike if entry.source == after.source and reference not in entry.names]
    fewest_differences = min(_count_differences(entry, before) for entry in rivals)
    return before if _count_differences(after, before) == fewest_differences else None
