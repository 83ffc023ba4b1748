"""The same work on different hardware, relative to a reference. `Comparison` is `compare --json`, field for field."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scaling.analysis.compare.notes import NoReference, OneSided, SourcesDiffer, Unpriced
from scaling.analysis.curves.intervals import geometric_mean, rate_interval, ratio_interval, scaled
from scaling.analysis.curves.labels import differences, differing_fields
from scaling.analysis.curves.summary import Interval
from scaling.analysis.findings.caveats import possible_rate_error
from scaling.analysis.remarks import Remark
from scaling.errors import UsageError, suggest
from scaling.record.durations import HOUR_S
from scaling.record.work import Work

DEFAULT_SAMPLES = 1_000_000  # Times and costs are for this many samples if the size of an epoch is unknown.


@dataclass(frozen=True, kw_only=True)
class ComparisonEntry:
    """The measurements of one workload on one hardware, from a study or a table."""

    workload: str  # The name of what was trained. Entries with the same name are compared.
    hardware: str  # The entry's own name, which is unique within its workload.
    source: str  # The name of its study or table.
    variant: str = ""  # What tells it from other entries of its source, apart from the count.
    aliases: Sequence[str] = ()  # Names that it shares with other entries, the most specific first.
    gpus: int = 1
    rates: Sequence[float]  # By launch: samples a second or, for a table of times, 1 over the time.
    measure: str = "samples_per_s"  # What the source gave: this, "seconds" or "step_seconds".
    epoch_samples: float | None = None  # The size of its data set.
    price_per_hour: float | None = None  # For all of its GPUs together.
    joules: float | None = None  # For one sample or, for a table of times, for the work that was timed.
    work: Work = field(default_factory=dict)  # The settings of its curve. Empty for a table.
    named: str | None = None  # The label that the user gave its curve.
    sample_shape: list[int] | None = None  # The shape of one sample in a script's input.
    unit: str = "samples"  # What a table's rates count.
    tokens_per_s: float | None = None
    caveats: Sequence[Remark] = ()  # The reasons to distrust its rates.

    @property
    def possible_error(self) -> float:
        """Return the largest fraction by which one of its caveats may have made its rate wrong. It may be infinite."""
        return max((possible_rate_error(caveat) for caveat in self.caveats), default=0.0)

    @property
    def names(self) -> list[str]:
        """Return the names by which a price or the reference may refer to this entry, the most specific first."""
        return [self.hardware, *self.aliases, self.source]


@dataclass(frozen=True, kw_only=True)
class ComparisonRow:
    """The figures of one entry. Each ratio is the entry's figure over its reference's, and `_ci` is a 95% interval."""

    workload: str
    hardware: str
    reference: str | None  # The hardware that the ratios are to.
    gpus: int
    launches: int
    samples_per_s: float | None
    seconds: float  # For the samples that the workload's `Ranking` gives, as are the joules and the cost.
    seconds_ci: Interval | None
    joules: float | None
    price_per_hour: float | None
    cost: float | None
    throughput_ratio: float | None = None
    throughput_ratio_ci: Interval | None = None
    time_ratio: float | None = None
    time_ratio_ci: Interval | None = None
    energy_ratio: float | None = None
    cost_ratio: float | None = None
    cost_ratio_ci: Interval | None = None
    tokens_per_s: float | None = None


@dataclass(frozen=True)
class Ranking:
    """The fastest and the cheapest hardware for one workload. Either is None if a caveat could change it."""

    workload: str
    samples: float | None  # What the rows' seconds, joules and cost are for. None for the work that a table timed.
    fastest: str | None
    fastest_is_clear: bool | None  # Whether its lead over the runner-up is beyond the noise. None without an interval.
    cheapest: str | None
    cheapest_is_clear: bool | None
    unit: str = field(default="samples", kw_only=True)


@dataclass(frozen=True)
class FloorCheck:
    """The verdict of `--fail-below`. Each pair of a before and an after has a remark in one of the lists."""

    floor: float  # The lowest acceptable ratio of the throughput after to the throughput before.
    dropped: list[Remark]  # The ratio's whole interval is below the floor.
    undecided: list[Remark]  # The interval includes the floor, or there is none.
    held: list[Remark]  # The whole interval is at the floor or above.
    unpaired: list[Remark]  # The entries that have no before, or no after.
    withheld: list[Remark]  # A caveat could change the verdict.


@dataclass(frozen=True)
class Comparison:
    """A row for each entry, and the winners of each workload."""

    reference: str
    rows: list[ComparisonRow]
    workloads: list[Ranking]
    notes: list[Remark]
    check: FloorCheck | None = None


class BestHardware(NamedTuple):
    """The best hardware by some measure."""

    hardware: str | None = None
    is_clear: bool | None = None  # Whether its lead is beyond the noise.


def priced(entries: Sequence[ComparisonEntry], prices: Mapping[str, float]) -> list[ComparisonEntry]:
    """Return the entries with `price_per_hour` set to the hourly price of all their GPUs or CPU ranks together.

    `prices` maps a name to the hourly price of one GPU or CPU rank. An entry that it does not name keeps its price.
    """
    result = []
    for entry in entries:
        priced_names = [name for name in entry.names if name in prices]  # The most specific comes first.
        price = prices[priced_names[0]] * entry.gpus if priced_names else None
        result.append(dataclasses.replace(entry, price_per_hour=price or entry.price_per_hour))
    return result


def compare(entries: Sequence[ComparisonEntry], reference: str | None = None) -> Comparison:
    """Return each entry's time, energy and cost relative to the reference, and each workload's winners.

    `reference` names a source, a row or a device. By default it is the first.
    """
    reference = _matching_name(reference, entries) if reference else _default_reference(entries)
    by_workload = defaultdict(list)
    for entry in entries:
        by_workload[entry.workload].append(entry)
    rows = []
    rankings = []
    notes: list[Remark] = []
    for workload, rivals in by_workload.items():
        samples = _samples_to_price(rivals)
        references = [entry for entry in rivals if reference in entry.names]
        if not references:
            notes.append(NoReference(reference=reference, workload=workload))
        for entry in rivals:
            base = _most_alike(entry, references)
            rows.append(_row(entry, base, samples))
            note = _difference_note(entry, base) if base else None
            if note and note not in notes:
                notes.append(note)
        rankings.append(_ranking(workload, rivals, samples))

    unpriced = dict.fromkeys(entry.hardware for entry in entries if not entry.price_per_hour)
    if unpriced and any(entry.price_per_hour for entry in entries):
        notes.append(Unpriced(names=list(unpriced)))
    if any(len(entry.rates) < 2 for entry in entries):
        notes.append(OneSided())
    return Comparison(reference, rows, rankings, notes)


def _default_reference(entries: Sequence[ComparisonEntry]) -> str:
    """Return the name of the hardware that the others are compared with if the user names none.

    With several studies or tables, it is the first of those. With one that ran its first workload in several ways
    (variants), it is the first variant. Otherwise it is the first entry.
    """
    first = entries[0]
    if len({entry.source for entry in entries}) > 1:
        return first.source
    has_variants = any(entry.workload == first.workload and entry.variant != first.variant for entry in entries)
    if has_variants and first.aliases:
        return first.aliases[0]  # It names that variant at all of its counts.
    return first.hardware


def _matching_name(typed: str, entries: Sequence[ComparisonEntry]) -> str:
    """Return the name of an entry that the user typed, perhaps in another case. Raise UsageError if there is none."""
    names = dict.fromkeys(name for entry in entries for name in entry.names)
    if typed in names:
        return typed
    for name in names:
        if name.casefold() == typed.casefold():
            return name
    raise UsageError(f"--reference {typed} is none of the hardware. {suggest(typed, names)}")


def _samples_to_price(entries: Sequence[ComparisonEntry]) -> float | None:
    """Return the number of samples that the times and costs of one workload's entries are given for.

    It is an epoch if they agree on its size, and else a million. It is None for a table of times, which has no samples.
    """
    if entries[0].measure != "samples_per_s":
        return None
    epoch_sizes = {round(entry.epoch_samples) for entry in entries if entry.epoch_samples}
    return epoch_sizes.pop() if len(epoch_sizes) == 1 else DEFAULT_SAMPLES


def _most_alike(entry: ComparisonEntry, candidates: Sequence[ComparisonEntry]) -> ComparisonEntry | None:
    """Return the candidate that is most like the entry, or None if there are no candidates.

    That is the entry itself, or else one with as many GPUs, then with the fewest different settings, then of the same
    variant. The first wins a tie.
    """

    def unlikeness(other: ComparisonEntry) -> tuple[bool, bool, int, bool]:
        return (
            other is not entry,
            other.gpus != entry.gpus,
            len(differing_fields(entry.work, other.work)),
            other.variant != entry.variant,
        )

    return min(candidates, key=unlikeness, default=None)


def _difference_note(entry: ComparisonEntry, base: ComparisonEntry) -> Remark | None:
    """Return a note on the settings in which two entries differ, if they do and are from two different studies."""
    both_are_studies = bool(entry.work and base.work)  # A table has no settings.
    if not both_are_studies or base.source == entry.source:
        return None
    settings = differences(entry.work, base.work)
    return SourcesDiffer(entry.source, base.source, settings) if settings else None


def _row(entry: ComparisonEntry, base: ComparisonEntry | None, samples: float | None) -> ComparisonRow:
    """Return the entry's time, energy and cost for that many samples, with its ratios to the reference `base`.

    With `samples` None, they are for the work that a table timed. There are no ratios without a reference, or if either
    entry has a caveat with which its rate could be anything.
    """
    rate = geometric_mean(entry.rates)
    amount = samples or 1
    price = entry.price_per_hour
    row = ComparisonRow(
        workload=entry.workload,
        hardware=entry.hardware,
        reference=base.hardware if base else None,
        gpus=entry.gpus,
        launches=len(entry.rates),
        samples_per_s=rate if samples else None,
        tokens_per_s=entry.tokens_per_s,
        seconds=amount / rate,
        seconds_ci=scaled(_inverse(rate_interval(entry.rates)), amount),
        joules=None if entry.joules is None else entry.joules * amount,
        price_per_hour=price,
        cost=None if price is None else price * amount / rate / HOUR_S,
    )
    if base is None or math.inf in (entry.possible_error, base.possible_error):
        return row
    ratio = rate / geometric_mean(base.rates)
    interval = None if base is entry else ratio_interval(entry.rates, base.rates)
    price_ratio = price / base.price_per_hour if price and base.price_per_hour else None
    return dataclasses.replace(
        row,
        throughput_ratio=ratio,
        throughput_ratio_ci=interval,
        time_ratio=1 / ratio,
        time_ratio_ci=_inverse(interval),
        energy_ratio=entry.joules / base.joules if entry.joules and base.joules else None,
        cost_ratio=None if price_ratio is None else price_ratio / ratio,
        cost_ratio_ci=scaled(_inverse(interval), price_ratio) if price_ratio else None,
    )


def _inverse(interval: Interval | None) -> Interval | None:
    """Return the interval of 1/x from that of a positive x, or None if there is no interval."""
    if interval is None:
        return None
    low, high = interval
    return 1 / high, 1 / low


def _ranking(workload: str, entries: Sequence[ComparisonEntry], samples: float | None) -> Ranking:
    """Return the fastest of one workload's entries and, if two or more have a price, the cheapest of those."""
    fastest = _best_for_its_price(entries, price=lambda entry: 1.0)  # At equal prices, the fastest is the best.
    cheapest = BestHardware()
    with_price = [entry for entry in entries if entry.price_per_hour]
    if len(with_price) > 1:
        cheapest = _best_for_its_price(with_price, price=lambda entry: entry.price_per_hour or 1.0)
    return Ranking(
        workload=workload,
        samples=samples,
        fastest=fastest.hardware,
        fastest_is_clear=fastest.is_clear,
        cheapest=cheapest.hardware,
        cheapest_is_clear=cheapest.is_clear,
        unit=entries[0].unit,
    )


def _best_for_its_price(entries: Sequence[ComparisonEntry], price: Callable[[ComparisonEntry], float]) -> BestHardware:
    """Return the hardware with the highest rate for its price, and whether its lead is beyond the noise.

    A caveat on an entry, such as a drifting rate, gives it a `possible_error`. No hardware is named if errors of that
    size could make another entry the best. `is_clear` is None without a rival or a confidence interval.
    """
    best, *others = sorted(entries, key=lambda entry: price(entry) / geometric_mean(entry.rates))
    for other in others:
        best_rate_per_price = geometric_mean(best.rates) / price(best)
        other_rate_per_price = geometric_mean(other.rates) / price(other)
        lead = best_rate_per_price / other_rate_per_price
        either_may_be_off = best.possible_error or other.possible_error
        lead_that_errors_could_make = (1 + best.possible_error) * (1 + other.possible_error)
        if either_may_be_off and lead < lead_that_errors_could_make:
            return BestHardware(hardware=None)
    if not others:
        return BestHardware(best.hardware)
    runner_up = others[0]
    interval = ratio_interval(best.rates, runner_up.rates)
    if interval is None:
        return BestHardware(best.hardware)
    lowest_rate_ratio, _highest = interval
    lowest_lead = lowest_rate_ratio * price(runner_up) / price(best)
    return BestHardware(best.hardware, is_clear=lowest_lead > 1)
