"""The same work on different hardware, relative to a reference. `Comparison` is `compare --json`, field for field."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from scaling.analysis.compare.notes import NoReference, OneSided, SourcesDiffer, Unpriced
from scaling.analysis.curves.intervals import rate_interval, ratio_interval, scaled, typical
from scaling.analysis.curves.labels import differences, differing_fields
from scaling.analysis.curves.summary import Interval
from scaling.analysis.findings.caveats import swing
from scaling.analysis.remarks import Remark
from scaling.errors import UsageError, suggest
from scaling.record.work import Work

USUAL_SAMPLES = 1_000_000  # where no data set gives a size


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One workload on one hardware."""

    workload: str
    hardware: str  # unique within the workload
    source: str
    variant: str = ""  # what tells it from others of its source, but for the count
    aliases: Sequence[str] = ()  # names that it shares with others, the narrowest first
    gpus: int = 1
    rates: Sequence[float]  # by launch: samples a second or, for a table of times, the whole work a second
    measure: str = "samples_per_s"  # or that of a table of times
    epoch_samples: float | None = None
    price_per_hour: float | None = None
    joules: float | None = None  # for one unit of the rate
    work: Work = field(default_factory=dict)
    named: str | None = None
    sample_shape: list[int] | None = None
    unit: str = "samples"  # of a table's rates
    tokens_per_s: float | None = None
    caveats: Sequence[Remark] = ()  # about its rates

    @property
    def swing(self) -> float:
        """Return the share by which its caveats may have moved its rate."""
        return max(map(swing, self.caveats), default=0.0)

    @property
    def names(self) -> list[str]:
        return [self.hardware, *self.aliases, self.source]


@dataclass(frozen=True, kw_only=True)
class Row:
    workload: str
    hardware: str
    reference: str | None
    gpus: int
    launches: int
    samples_per_s: float | None
    seconds: float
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
    workload: str
    samples: float | None  # that the seconds, joules and cost are for. None: a table's own work
    fastest: str | None  # None where a caveat could change it, as for the cheapest
    fastest_is_clear: bool | None  # of the runner-up, by the interval
    cheapest: str | None
    cheapest_is_clear: bool | None
    unit: str = field(default="samples", kw_only=True)


@dataclass(frozen=True)
class Check:
    floor: float
    dropped: list[Remark]  # one for each pair
    undecided: list[Remark]
    held: list[Remark]
    unpaired: list[Remark]  # what has no before, or no after
    withheld: list[Remark]  # the pairs whose verdict a caveat could change


@dataclass(frozen=True)
class Comparison:
    reference: str
    rows: list[Row]
    workloads: list[Ranking]
    notes: list[Remark]
    check: Check | None = None


def priced(entries: Sequence[Entry], prices: Mapping[str, float]) -> list[Entry]:
    """A price is for one GPU or CPU rank, and comes before a table's own."""
    found = [next((prices[name] * entry.gpus for name in entry.names if name in prices), None) for entry in entries]
    return [dataclasses.replace(e, price_per_hour=p or e.price_per_hour) for e, p in zip(entries, found, strict=True)]


def compare(entries: Sequence[Entry], reference: str | None = None) -> Comparison:
    reference = _known_name(reference, entries) if reference else _first_name(entries)
    by_workload = defaultdict(list)
    for entry in entries:
        by_workload[entry.workload].append(entry)
    rows = []
    rankings = []
    notes: list[Remark] = []
    for workload, own in by_workload.items():
        sizes = {round(entry.epoch_samples) for entry in own if entry.epoch_samples}
        samples = (sizes.pop() if len(sizes) == 1 else USUAL_SAMPLES) if own[0].measure == "samples_per_s" else None
        candidates = [entry for entry in own if reference in entry.names]
        if not candidates:
            notes.append(NoReference(reference=reference, workload=workload))
        for entry in own:
            base = min(candidates, key=lambda other: _distance(entry, other), default=None)
            rows.append(_row(entry, base, samples))
            elsewhere = base and base.source != entry.source and entry.work and base.work
            if base and elsewhere and (fields := differences(entry.work, base.work)):
                differs = SourcesDiffer(entry.source, base.source, fields)
                if differs not in notes:
                    notes.append(differs)
        paid = [entry for entry in own if entry.price_per_hour]
        cheapest = _best(paid, lambda entry: entry.price_per_hour or 1.0) if len(paid) > 1 else (None, None)
        rankings.append(Ranking(workload, samples, *_best(own, lambda entry: 1.0), *cheapest, unit=own[0].unit))
    unpriced = dict.fromkeys(entry.hardware for entry in entries if not entry.price_per_hour)
    if unpriced and any(entry.price_per_hour for entry in entries):
        notes.append(Unpriced(names=list(unpriced)))
    if any(len(entry.rates) < 2 for entry in entries):
        notes.append(OneSided())
    return Comparison(reference, rows, rankings, notes)


def _first_name(entries: Sequence[Entry]) -> str:
    first = entries[0]
    if len({entry.source for entry in entries}) > 1:
        return first.source
    varies = any(entry.workload == first.workload and entry.variant != first.variant for entry in entries)
    return first.aliases[0] if varies and first.aliases else first.hardware


def _known_name(name: str, entries: Sequence[Entry]) -> str:
    names = dict.fromkeys(known for entry in entries for known in entry.names)
    for known in (name, *(known for known in names if known.casefold() == name.casefold())):
        if known in names:
            return known
    raise UsageError(f"--reference {name} is none of the hardware. {suggest(name, names)}")


def _distance(entry: Entry, other: Entry) -> tuple[bool, bool, int, bool]:
    """Of a reference's several rows, the one most like this."""
    return (
        other is not entry,
        other.gpus != entry.gpus,
        len(differing_fields(entry.work, other.work)),
        other.variant != entry.variant,
    )


def _row(entry: Entry, base: Entry | None, samples: float | None) -> Row:
    rate, amount, price = typical(entry.rates), samples or 1, entry.price_per_hour
    row = Row(
        workload=entry.workload,
        hardware=entry.hardware,
        reference=base.hardware if base else None,
        gpus=entry.gpus,
        launches=len(entry.rates),
        samples_per_s=rate if samples else None,
        tokens_per_s=entry.tokens_per_s,
        seconds=amount / rate,
        seconds_ci=scaled(_inverse(rate_interval(entry.rates)), amount),
        joules=entry.joules and entry.joules * amount,
        price_per_hour=price,
        cost=price and price * amount / rate / 3600,
    )
    if base is None or math.inf in (entry.swing, base.swing):
        return row
    ratio = rate / typical(base.rates)
    interval = None if base is entry else ratio_interval(entry.rates, base.rates)
    dearer = price / base.price_per_hour if price and base.price_per_hour else None
    return dataclasses.replace(
        row,
        throughput_ratio=ratio,
        throughput_ratio_ci=interval,
        time_ratio=1 / ratio,
        time_ratio_ci=_inverse(interval),
        energy_ratio=entry.joules / base.joules if entry.joules and base.joules else None,
        cost_ratio=dearer and dearer / ratio,
        cost_ratio_ci=scaled(_inverse(interval), dearer) if dearer else None,
    )


def _inverse(interval: Interval | None) -> Interval | None:
    return interval and (1 / interval[1], 1 / interval[0])


def _best(entries: Sequence[Entry], price: Callable[[Entry], float]) -> tuple[str | None, bool | None]:
    """Return the one that does most for its price, and whether its lead is beyond the noise.

    None is named if a caveat about any of the rates could make another the best.
    """
    best, *others = sorted(entries, key=lambda entry: price(entry) / typical(entry.rates))
    for other in others:
        lead = typical(best.rates) / price(best) / (typical(other.rates) / price(other))
        if (best.swing or other.swing) and lead < (1 + best.swing) * (1 + other.swing):
            return None, None
    interval = ratio_interval(best.rates, others[0].rates) if others else None
    return best.hardware, interval[0] * price(others[0]) / price(best) > 1 if interval else None
