"""`python -m scaling.compare STUDY_DIR or TABLE...`: hardware, cost, before and after."""

import argparse
import dataclasses
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.cli import sources
from scaling.config.prices import checked_prices, read_prices
from scaling.console import Parser, stderr, stdout
from scaling.errors import UsageError, suggest
from scaling.importers.tables.columns import TableOptions
from scaling.record.store import Study

if TYPE_CHECKING:
    from scaling.analysis.compare.comparison import Entry

MOST_ENTRIES = 2000


def main(argv: list[str]) -> int:
    arguments = _parser().parse_intermixed_args(argv)

    # Imported late, so that --help doesn't wait for SciPy and matplotlib.
    from scaling.analysis.compare.before_after import check_floor
    from scaling.analysis.compare.comparison import compare, priced
    from scaling.report import comparison as report
    from scaling.report.exports import as_json

    paths = sources.distinct(arguments.sources)
    folder = sources.output_folder(arguments.out, paths, "comparison")
    entries, notes = _read(paths, sources.table_options(arguments, comparing=True), bool(arguments.fail_below))
    reference = next(
        (name for name, path in _named(paths).items() if str(path) == arguments.reference), arguments.reference
    )
    for prices in _prices(arguments, entries):
        entries = priced(entries, prices)
    comparison = compare(entries, reference)
    if not any(entry.price_per_hour for entry in entries):
        names = {entry.source for entry in entries}
        name = (
            entries[0].source if len(names) > 1 and entries[0].work else [*entries[0].aliases, entries[0].hardware][0]
        )
        notes.append(f"a cost needs your prices for an hour, as with --price {shlex.quote(f'{name}=PRICE')}")
    floor = arguments.fail_below
    check = check_floor(entries, comparison.reference, floor, was_named=bool(reference)) if floor else None
    comparison = dataclasses.replace(comparison, notes=[*notes, *comparison.notes], check=check)

    console = stderr if arguments.json else stdout
    if arguments.json:
        sys.stdout.write(as_json(comparison))
    else:
        report.print_comparison(comparison)
    chart = report.write_comparison(comparison, folder)
    console.print(f"Tables: {folder / 'comparison.md'}, .csv and .json\nPlot: {chart}")
    for line in report.check_lines(comparison.check) if comparison.check else ():
        console.print(line)
    return 1 if comparison.check and comparison.check.dropped else 0


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="python -m scaling.compare",
        description="Sets studies or tables side by side: throughput, time, energy and cost for the same work.",
    )
    add = parser.add_argument
    add("sources", nargs="+", type=Path, metavar="STUDY_DIR or TABLE")
    add("--reference", metavar="NAME", help="a study, or a row's hardware (default: the first)")
    add("--price", action="append", default=[], metavar="NAME=MONEY", help="of an hour on one GPU or CPU rank")
    add("--prices", type=Path, metavar="FILE", help="the same, as YAML lines of NAME: MONEY")
    add("--fail-below", type=_floor, metavar="0.95", help="exit 1 if a throughput ratio's whole interval is below this")
    add("--out", type=Path, metavar="DIR", help="default: outputs/NAMES-comparison")
    add("--json", action="store_true", help="print JSON, and nothing else, on standard output")
    sources.add_table_flags(parser)
    return parser


def _floor(text: str) -> float:
    try:
        if 0 < (floor := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 2:
            return floor
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r:.40} is not a ratio above 0 and up to 2. Write it as 0.95 or 95%")


def _named(paths: Sequence[Path]) -> dict[str, Path]:
    """By a folder's or a file's name, or by its path where two share that."""
    names = [sources.name_of(path) for path in paths]
    return {name if names.count(name) == 1 else str(path): path for name, path in zip(names, paths, strict=True)}


def _read(paths: Sequence[Path], options: TableOptions, every_curve: bool) -> tuple[list["Entry"], list[str]]:
    from scaling.analysis.compare.entries import side_by_side, study_entries, table_entries
    from scaling.analysis.curves.build import summarize_study
    from scaling.report.tables import MAIN_CAVEATS
    from scaling.suites.outcomes import is_all_suite, suite_entries, summarize_suite

    entries, notes = [], []
    for name, path in _named(paths).items():
        source = sources.open_source(path, options)
        if not isinstance(source, Study):
            entries += table_entries(source, name)
            notes += [f"{name}: {note}" for note in ("imported table", *source.doubts)]
            continue
        summary = summarize_study(source)
        if not summary.curves:
            raise UsageError(f"No launch of {path} has finished. See python -m scaling.summarize for why.")
        if source.suite and is_all_suite(source.suite, source) and not every_curve:  # a suite shows only the newest
            entries += suite_entries(
                source.suite, summarize_suite(source.suite, source, summary).outcomes, source, name
            )
        else:
            entries += study_entries(source, summary.curves, name)
        notes += dict.fromkeys(
            f"{name}: {note}" for curve in summary.curves for note in curve.notes if note in MAIN_CAVEATS
        )
        if summary.excluded:
            notes.append(f"{name}: {len(summary.excluded)} launch(es) did not finish: see python -m scaling.summarize")
    if len(entries) > MOST_ENTRIES:
        raise UsageError(f"That is {len(entries):,} rows to compare, and the limit is {MOST_ENTRIES:,}. Split them up.")
    entries, more_notes = side_by_side(entries)
    if len(workloads := dict.fromkeys(entry.workload for entry in entries)) == len(entries):
        raise UsageError(
            f"No work was timed twice, so there is nothing to compare ({'; '.join(workloads):.300}). Add a study "
            "of the same model and data."
        )
    return entries, notes + more_notes


def _prices(arguments: argparse.Namespace, entries: Sequence["Entry"]) -> list[dict[str, float]]:
    """The file's, which may list hardware that is not here, and then those that overrule it."""
    names = {name for entry in entries for name in entry.names}
    from_file = read_prices(arguments.prices) if arguments.prices else {}
    if arguments.prices and not names.intersection(from_file):
        raise UsageError(f"{arguments.prices} names none of this hardware: {'; '.join(sorted(names)):.300}.")
    given = dict(text.rpartition("=")[::2] for text in arguments.price)
    for name in given.keys() - names:
        raise UsageError(f"--price takes NAME=MONEY, and {name!r} is none of the hardware. {suggest(name, names)}")
    return [from_file, checked_prices(given, "--price ")]
