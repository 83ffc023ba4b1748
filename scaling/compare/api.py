"""`compare`."""

import dataclasses
import functools
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from scaling.analysis.compare import comparison
from scaling.analysis.compare.comparison import Entry, priced
from scaling.analysis.compare.entries import side_by_side, study_entries, table_entries
from scaling.analysis.curves.imported import table_caveats
from scaling.analysis.curves.notes import ImportedTable, LaunchesLeftOut
from scaling.analysis.findings.caveats import MAIN_CAVEATS, caveats_of
from scaling.analysis.remarks import OfSource, Remark, having
from scaling.compare.before_after import check_floor
from scaling.compare.notes import NoPrices, SpoiltPairs
from scaling.config.amounts import checked_prices, read_prices, read_share
from scaling.config.flags import Amount, read_flag, read_pairs, table_options
from scaling.console import tell
from scaling.errors import UsageError, suggest
from scaling.importers.tables.roles import TableOptions
from scaling.interface.calls import api_call
from scaling.interface.results import Result, Show
from scaling.interface.sources import (
    Location,
    distinct,
    left_out_notes,
    name_of,
    open_table,
    options_by_table,
    output_folder,
    path_of,
    read_finished,
)
from scaling.report.comparison import comparison_sections, write_comparison
from scaling.suites.outcomes import suite_entries

MOST_ENTRIES = 2000


@api_call()
def compare(
    *sources: Location | Sequence[Location],
    reference: Location | None = None,
    price: Mapping[str, float] | Iterable[str] | None = None,
    prices: Location | None = None,
    fail_below: Amount = None,
    out: Location | None = None,
    show: Show | None = None,
    **table: Any,
) -> Result:
    """Sets studies or tables side by side, and writes the tables and chart. The keywords are the command's flags."""
    floor = read_flag("fail_below", fail_below, functools.partial(read_share, most=2))
    if not (paths := distinct(sources)):
        raise UsageError("Name the studies or tables to compare.")
    folder, names = output_folder(out, paths, "comparison"), [name_of(path) for path in paths]
    named = {name if names.count(name) == 1 else str(path): path for name, path in zip(names, paths, strict=True)}
    entries, notes = _read(named, table_options(table, comparing=True), every_curve=bool(floor))
    entries = _priced(entries, path_of(prices) if prices else None, read_pairs(price))
    base = str(reference or "")
    made = comparison.compare(entries, next((name for name, path in named.items() if str(path) == base), base))
    if not any(entry.price_per_hour for entry in entries):
        first, several = entries[0], len({entry.source for entry in entries}) > 1
        name = first.source if several and first.work else [*first.aliases, first.hardware][0]
        notes.append(NoPrices(example=shlex.quote(f"{name}=PRICE")))
    check = check_floor(entries, made.reference, floor, was_named=bool(reference)) if floor else None
    if check and (check.undecided or check.unpaired):
        check.withheld.extend(SpoiltPairs(source=source) for source in _with_spoilt_launches(notes))
    made = dataclasses.replace(made, notes=[*notes, *made.notes], check=check)
    result = Result(made, comparison_sections(made), map(vars, made.rows))
    if show:
        show(result)
    chart = write_comparison(made, folder)
    tell(f"Tables: {folder / 'comparison.md'}, .csv and .json\nPlot: {chart}")
    result.plot = chart.read_bytes()
    return result


def _read(named: Mapping[str, Path], options: TableOptions, *, every_curve: bool) -> tuple[list[Entry], list[Remark]]:
    entries: list[Entry] = []
    notes: list[Remark] = []
    own_options = options_by_table(list(named.values()), options)
    for name, path in named.items():
        if path.is_dir():
            source = read_finished(path)
            summary, study, suite = source.summary, source.study, source.suite
            assert study
            if suite and suite.is_latest and not every_curve:  # a suite shows only the newest
                entries += suite_entries(suite.suite, suite.outcomes, study, name)
            else:
                entries += study_entries(study, summary.curves, name)
            own = [note for curve in summary.curves for note in having(curve.notes, *MAIN_CAVEATS)]
            own = list({type(note): note for note in own}.values())
            own += [caveat for curve in summary.curves for caveat in caveats_of(curve)]
            own += left_out_notes(summary)
        else:
            table = open_table(path, own_options[path])
            caveats = table_caveats(table)
            entries += table_entries(table, name, caveats)
            own = [ImportedTable(), *caveats]
        notes += [OfSource(source=name, note=note) for note in own]
    if len(entries) > MOST_ENTRIES:
        raise UsageError(f"That is {len(entries):,} rows to compare, and the limit is {MOST_ENTRIES:,}. Split them up.")
    entries, more_notes = side_by_side(entries)
    if len(workloads := dict.fromkeys(entry.workload for entry in entries)) == len(entries):
        raise UsageError(
            f"No work was timed twice, so there is nothing to compare ({'; '.join(workloads):.300}). Add a study "
            "of the same model and data."
        )
    return entries, notes + more_notes


def _with_spoilt_launches(notes: Sequence[Remark]) -> list[str]:
    """Return the sources whose notes say that launches were spoilt."""
    sources = []
    for remark in notes:
        if isinstance(remark, OfSource) and isinstance(remark.note, LaunchesLeftOut) and remark.note.spoilt:
            sources.append(remark.source)
    return sources


def _priced(entries: Sequence[Entry], file: Path | None, given: Mapping[str, Any]) -> list[Entry]:
    """By the file, which may list hardware that is not here, and then by the prices that overrule it."""
    names = {name for entry in entries for name in entry.names}
    from_file = read_prices(file) if file else {}
    if file and not names.intersection(from_file):
        raise UsageError(f"{file} names none of this hardware: {'; '.join(sorted(names)):.300}.")
    for name in given.keys() - names:
        raise UsageError(f"--price takes NAME=MONEY, and {name!r} is none of the hardware. {suggest(name, names)}")
    return priced(priced(entries, from_file), checked_prices(given, "--price "))
