"""What a command is pointed at: a study's folder, or a table."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from scaling.analysis.curves.summary import Summary
from scaling.console import say
from scaling.errors import UsageError, suggest
from scaling.execution.slurm.commands import job_states
from scaling.importers.tables.columns import TableOptions
from scaling.importers.tables.headers import ROLES, SECONDS
from scaling.importers.tables.reader import TimingTable, read_table
from scaling.paths import DEFAULT_OUTPUT_DIR
from scaling.record.jobs import load_study
from scaling.record.store import Study

DECIMAL_MARKS = {"point": ".", "comma": ","}


def add_table_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("to overrule how a table is understood").add_argument
    add("--column", action="append", default=[], metavar="NAME=ROLE", help=f"ROLE is one of: {', '.join(ROLES)}")
    add("--scaling", choices=("weak", "strong"), help="whether a time is for the same work on each GPU, or in all")
    add("--time-unit", choices=("ms", "s", "min", "h"), help="default: the header's, or seconds")
    add("--decimal", choices=DECIMAL_MARKS, help="the decimal mark")
    add("--sheet", metavar="NAME", help="of a workbook")


def table_options(arguments: argparse.Namespace, *, comparing: bool = False) -> TableOptions:
    columns = {}
    for text in arguments.column:
        name, _, role = text.rpartition("=")
        if not name or role not in ROLES:
            raise UsageError(f"--column {text} must be a header, an equals sign and a role. {suggest(role, ROLES)}")
        columns[name] = role
    return TableOptions(
        columns=columns,
        scaling=arguments.scaling,
        time_unit_s=SECONDS.get(arguments.time_unit),
        decimal_mark=DECIMAL_MARKS.get(arguments.decimal),
        sheet=arguments.sheet,
        comparing=comparing,
    )


def open_source(path: Path, options: TableOptions | None = None) -> Study | TimingTable:
    if path.is_dir():
        return load_study(path, job_states)
    if not path.exists():
        raise UsageError(f"{path} does not exist. Name a study's folder, such as outputs/default, or a table.")
    table = read_table(path, options)
    say(f"In {path.name}, {'; '.join(table.understood)}. To overrule that, see --column in --help.")
    return table


def read_source(path: Path, options: TableOptions | None = None) -> tuple[Study | None, Summary]:
    # Imported late, so that --help doesn't wait for SciPy.
    from scaling.analysis.curves.build import summarize_study
    from scaling.analysis.curves.imported import summarize_table

    source = open_source(path, options)
    return (source, summarize_study(source)) if isinstance(source, Study) else (None, summarize_table(source))


def distinct(paths: Sequence[Path]) -> list[Path]:
    return list({path.resolve(): path for path in paths}.values())


def name_of(path: Path) -> str:
    return path.resolve().name if path.is_dir() else path.stem


def output_folder(asked: Path | None, sources: Sequence[Path], kind: str) -> Path:
    """For the files KIND.csv and so on."""
    folder = (asked or DEFAULT_OUTPUT_DIR / f"{'+'.join(map(name_of, sources))[:60]}-{kind}").absolute()
    for path in sources:
        if path.resolve() in ((folder / f"{kind}.{suffix}").resolve() for suffix in ("csv", "md")):
            raise UsageError(f"The {kind} would overwrite {path}. Choose another folder with --out DIR.")
    return folder
