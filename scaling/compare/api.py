"""The `compare` command: it reads studies and tables, prices them, compares them, and writes the result."""

import dataclasses
import functools
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from scaling.analysis.compare import comparison
from scaling.analysis.compare.comparison import Comparison, ComparisonEntry, priced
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
from scaling.interface.results import CommandResult, Show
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

MAX_ENTRIES = 2000
MAX_FLOOR = 2  # The highest ratio that `--fail-below` may ask for.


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
) -> CommandResult:
    """Compare studies or tables of timings, write the comparison's tables and chart, and return the comparison.

    The keywords are the command's flags, and `table` takes those that say how to read a table. `fail_below` is the
    lowest acceptable ratio of throughput, after a change to before it. `show` is called with the result before any file
    is written.
    """
    floor = read_flag("fail_below", fail_below, functools.partial(read_share, most=MAX_FLOOR))
    paths = distinct(sources)
    if not paths:
        raise UsageError("Name the studies or tables to compare.")
    folder = output_folder(out, paths, "comparison")
    paths_by_name = _by_unique_name(paths)
    entries, notes = _read(paths_by_name, table_options(table, comparing=True), every_curve=bool(floor))
    entries = _priced(entries, path_of(prices) if prices else None, read_pairs(price))
    compared = _compared(entries, notes, _reference_name(reference, paths_by_name), floor)

    result = CommandResult(compared, comparison_sections(compared), [vars(row) for row in compared.rows])
    if show:
        show(result)
    chart = write_comparison(compared, folder)
    tell(f"Tables: {folder / 'comparison.md'}, .csv and .json\nPlot: {chart}")
    result.plot = chart.read_bytes()
    return result


def _by_unique_name(paths: Sequence[Path]) -> dict[str, Path]:
    """Return the paths by their short names. Those that share a short name go by their whole path."""
    names = [name_of(path) for path in paths]
    by_name = {}
    for name, path in zip(names, paths, strict=True):
        is_unique = names.count(name) == 1
        by_name[name if is_unique else str(path)] = path
    return by_name


def _reference_name(reference: Location | None, paths_by_name: Mapping[str, Path]) -> str:
    """Return the name of what the ratios are relative to, or "" if the user gave no `reference`.

    If `reference` is the path of a source, return that source's name. Otherwise return it as it was typed.
    """
    typed = str(reference or "")
    for name, path in paths_by_name.items():
        if str(path) == typed:
            return name
    return typed


def _compared(
    entries: Sequence[ComparisonEntry], source_notes: Sequence[Remark], reference: str, floor: float | None
) -> Comparison:
    """Compare the entries with `reference`, and return the comparison with the sources' notes added to its own.

    `floor` is the value of --fail-below. If it is given, the result's `check` says which before-and-after pairs kept at
    least that ratio of their throughput.
    """
    compared = comparison.compare(entries, reference)
    notes = list(source_notes)
    if not any(entry.price_per_hour for entry in entries):
        notes.append(NoPrices(example=shlex.quote(f"{_name_to_price(entries)}=PRICE")))
    check = None
    if floor:
        check = check_floor(entries, compared.reference, floor, was_named=bool(reference))
        if check.undecided or check.unpaired:
            # A spoilt launch shared its devices with another, and was left out. It might have decided those pairs.
            check.withheld.extend(SpoiltPairs(source=source) for source in _with_spoilt_launches(notes))
    return dataclasses.replace(compared, notes=[*notes, *compared.notes], check=check)


def _name_to_price(entries: Sequence[ComparisonEntry]) -> str:
    """Return a NAME that selects the first entry, to show in an example of `--price NAME=MONEY`.

    That is the name of its study if several sources are compared, or else its first alias, or else its hardware.
    """
    first = entries[0]
    has_several_sources = len({entry.source for entry in entries}) > 1
    is_a_study = bool(first.work)  # `work` holds a study's settings, and is empty for a table.
    if has_several_sources and is_a_study:
        return first.source
    return first.aliases[0] if first.aliases else first.hardware


def _read(
    paths_by_name: Mapping[str, Path], options: TableOptions, *, every_curve: bool
) -> tuple[list[ComparisonEntry], list[Remark]]:
    """Read each study and table, and return the entries to compare with the notes on them.

    An entry is one workload on one hardware. A study that last ran a benchmark suite gives only the cells of that
    suite's table, unless `every_curve`. Raise UsageError if there are too many entries, or if no two of them have the
    same workload.
    """
    entries: list[ComparisonEntry] = []
    notes: list[Remark] = []
    options_by_path = options_by_table(list(paths_by_name.values()), options)
    for name, path in paths_by_name.items():
        if path.is_dir():
            source_entries, source_notes = _read_study(path, name, every_curve=every_curve)
        else:
            source_entries, source_notes = _read_table(path, name, options_by_path[path])
        entries += source_entries
        notes += [OfSource(source=name, note=note) for note in source_notes]
    if len(entries) > MAX_ENTRIES:
        raise UsageError(f"That is {len(entries):,} rows to compare, and the limit is {MAX_ENTRIES:,}. Split them up.")
    entries, naming_notes = side_by_side(entries)
    workloads = dict.fromkeys(entry.workload for entry in entries)
    if len(workloads) == len(entries):
        raise UsageError(
            f"No work was timed twice, so there is nothing to compare ({'; '.join(workloads):.300}). Add a study "
            "of the same model and data."
        )
    return entries, notes + naming_notes


def _read_study(path: Path, name: str, *, every_curve: bool) -> tuple[list[ComparisonEntry], list[Remark]]:
    """Return the comparison entries of the study in a folder, and the notes on its caveats and unused launches.

    If the study last ran a benchmark suite, only the cells of that suite's table become entries, unless `every_curve`.
    """
    source = read_finished(path)
    assert source.study
    curves = source.summary.curves
    suite = source.suite
    if suite and suite.is_latest and not every_curve:
        entries = suite_entries(suite.suite, suite.outcomes, source.study, name)
    else:
        entries = study_entries(source.study, curves, name)
    # Notes such as "CPU ranks" are the same on every curve that has them, so each is given once.
    main_caveats = {type(note): note for curve in curves for note in having(curve.notes, *MAIN_CAVEATS)}
    rate_caveats = [caveat for curve in curves for caveat in caveats_of(curve)]
    return entries, [*main_caveats.values(), *rate_caveats, *left_out_notes(source.summary)]


def _read_table(path: Path, name: str, options: TableOptions) -> tuple[list[ComparisonEntry], list[Remark]]:
    """Return the entries of the table of timings in that file, and the notes on it."""
    table = open_table(path, options)
    caveats = table_caveats(table)
    return table_entries(table, name, caveats), [ImportedTable(), *caveats]


def _with_spoilt_launches(notes: Sequence[Remark]) -> list[str]:
    """Return the sources whose notes say that launches were left out for sharing their devices with another launch."""
    sources = []
    for remark in notes:
        if not isinstance(remark, OfSource):
            continue
        if isinstance(remark.note, LaunchesLeftOut) and remark.note.spoilt:
            sources.append(remark.source)
    return sources


def _priced(entries: Sequence[ComparisonEntry], file: Path | None, given: Mapping[str, Any]) -> list[ComparisonEntry]:
    """Return the entries with hourly prices: those in `file`, overruled by those `given` with --price.

    The file may also list hardware that no entry has. Raise UsageError if it names none of the entries' hardware, or if
    `given` has a name that no entry has.
    """
    names = {name for entry in entries for name in entry.names}
    from_file = read_prices(file) if file else {}
    if file and not names.intersection(from_file):
        raise UsageError(f"{file} names none of this hardware: {'; '.join(sorted(names)):.300}.")
    for name in given:
        if name not in names:
            raise UsageError(f"--price takes NAME=MONEY, and {name!r} is none of the hardware. {suggest(name, names)}")
    entries = priced(entries, from_file)
    return priced(entries, checked_prices(given, "--price "))
