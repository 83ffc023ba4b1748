"""Reading what a command is pointed at, a study's folder or a table, and choosing the folder for its output."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.analysis.curves.build import summarize_study
from scaling.analysis.curves.imported import summarize_table
from scaling.analysis.curves.notes import LaunchesLeftOut
from scaling.analysis.curves.summary import Excluded, Summary
from scaling.analysis.remarks import Remark
from scaling.console import say_wrapped
from scaling.errors import UsageError
from scaling.execution.cleanup import clean_up_lost_launches
from scaling.execution.schedulers.registry import job_states
from scaling.importers.job_output import refuse_job_output
from scaling.importers.tables.reader import TimingTable, read_table
from scaling.importers.tables.roles import TableOptions, UnknownColumn
from scaling.paths import DEFAULT_OUTPUT_DIR
from scaling.record.jobs import load_study
from scaling.record.serial import RecordError
from scaling.record.store import Study
from scaling.suites.outcomes import SuiteSummary, summarize_suite
from scaling.suites.stored import load_suite

Location = str | os.PathLike[str]

REQUEST_FILE = "request.json"  # the flags of the last plan that was written into the report
MAX_FOLDER_NAME_LENGTH = 60  # of the part of an output folder's name that lists the sources


@dataclass(frozen=True)
class Source:
    """A study or a table that has been read. A table has only a summary."""

    summary: Summary
    study: Study | None = None
    suite: SuiteSummary | None = None


def read_source(path: Path, options: TableOptions | None = None) -> Source:
    """Read and summarize a study's folder, or a file with a table of timings.

    If the study ran a benchmark suite, summarize that too. If the suite's file is damaged, list it among the summary's
    excluded items and go on without it.
    """
    if not path.is_dir():
        return Source(summarize_table(open_table(path, options)))
    refuse_job_output(path, TableOptions())  # A Trainer's folder has a runs/ too, and would pass for a study.
    study = load_study(path, job_states)
    clean_up_lost_launches(study)
    summary = summarize_study(study)
    try:
        suite = load_suite(path)
    except RecordError as error:
        summary.excluded.insert(0, Excluded("suite", "unreadable", str(error)))
        suite = None
    if not suite:
        return Source(summary, study)
    return Source(summary, study, summarize_suite(suite, study, summary))


def read_finished(path: Path, options: TableOptions | None = None) -> Source:
    """Read and summarize a study or a table. Raise UsageError if it has no curve, since no launch can be used."""
    source = read_source(path, options)
    if source.summary.curves:
        return source
    # A spoilt launch ran to its end, but something disturbed its timing.
    spoilt = [run for run in source.summary.excluded if run.status == "spoilt"]
    if spoilt:
        raise UsageError(f"No launch of {path} counts. The last was left out, since {spoilt[-1].reason}.")
    raise UsageError(f"No launch of {path} has finished. See python -m scaling.summarize for why.")


def left_out_notes(summary: Summary) -> list[Remark]:
    """Return a list with one note that counts the launches left out of the curves, or [] if there are none.

    A "superseded" launch is not counted, since a later one took its place. The note also counts the "spoilt" ones,
    which ran to their end but had their timing disturbed.
    """
    missing = [run for run in summary.excluded if run.status != "superseded"]
    if not missing:
        return []
    spoilt = sum(run.status == "spoilt" for run in missing)
    return [LaunchesLeftOut(launches=len(missing), spoilt=spoilt)]


def open_table(path: Path, options: TableOptions | None) -> TimingTable:
    """Read a table of timings, and print how its columns were understood."""
    if not path.exists():
        raise UsageError(f"{path} does not exist. Name a study's folder, such as outputs/default, or a table.")
    try:
        table = read_table(path, options)
    except UsageError:
        refuse_job_output(path, options or TableOptions())
        raise
    say_wrapped(f"In {path.name}, {'; '.join(table.understood)}. To overrule that, see --column in --help.")
    return table


def options_by_table(paths: Sequence[Path], options: TableOptions) -> dict[Path, TableOptions]:
    """Return the options with which to read each source.

    If there are several tables, each gets only the `--column` flags that name a column of its own. Raise UsageError
    for a column that none of them has.
    """
    tables = [path for path in paths if path.is_file()]
    by_path = dict.fromkeys(paths, options)
    if len(tables) < 2:
        return by_path
    if options.skipped_lines or options.counts:
        raise UsageError("--skip-lines and --counts are for one table. With several, make that change in the file.")
    errors_by_column: dict[str, list[UnknownColumn]] = {name: [] for name in options.columns}
    for path in tables:
        # A read reports only the first column that the table lacks, so drop that flag and read again.
        while unknown := _unknown_column(path, by_path[path]):
            errors_by_column[unknown.name].append(unknown)
            columns = {name: role for name, role in by_path[path].columns.items() if name != unknown.name}
            by_path[path] = dataclasses.replace(options, columns=columns)
    for errors in errors_by_column.values():
        if len(errors) == len(tables):  # Every table lacks this column.
            raise errors[0]
    return by_path


def _unknown_column(path: Path, options: TableOptions) -> UnknownColumn | None:
    """Try to read a table, and return the error if a `--column` flag names a column that it lacks, or else None.

    Any other UsageError is passed over here. It is raised later, when the table is read for its figures.
    """
    if not options.columns:
        return None
    try:
        read_table(path, options)
    except UnknownColumn as error:
        return error
    except UsageError:
        return None
    return None


def path_of(location: object) -> Path:
    """Return a caller's path with `~` expanded. Raise UsageError if the value is no path."""
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"Give a path, such as outputs/default, in place of this {type(location).__name__}.")
    return Path(os.path.expanduser(location))  # noqa: PTH111, since pathlib's raises for an unknown user


def distinct(sources: Iterable[Location | Sequence[Location]]) -> list[Path]:
    """Return the sources as one flat list of paths, with each file or folder once. A source may be a list of paths."""
    path_by_target: dict[Path, Path] = {}
    for source in sources:
        locations = source if isinstance(source, list | tuple) else [source]
        for location in locations:
            path = path_of(location)
            path_by_target[path.resolve()] = path
    return list(path_by_target.values())


def name_of(path: Path) -> str:
    """Return a source's name: that of a study's folder, or that of a table's file without its suffix."""
    return path.resolve().name if path.is_dir() else path.stem


def output_folder(asked: Location | None, sources: Sequence[Path], kind: str) -> Path:
    """Return the folder for a command's files: the one that was asked for, or else one named after the sources.

    `kind` is the stem of the files, such as "summary". Raise UsageError if one of them would overwrite a source.
    """
    names = "+".join(name_of(source) for source in sources)
    default = DEFAULT_OUTPUT_DIR / f"{names[:MAX_FOLDER_NAME_LENGTH]}-{kind}"
    folder = path_of(asked or default).absolute()
    written_tables = [(folder / f"{kind}.{suffix}").resolve() for suffix in ("csv", "md")]
    for path in sources:
        if path.resolve() in written_tables:
            raise UsageError(f"The {kind} would overwrite {path}. Choose another folder with --out DIR.")
    return folder
