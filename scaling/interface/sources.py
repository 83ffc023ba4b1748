"""What a command is pointed at: a study's folder, or a table."""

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
from scaling.console import say
from scaling.errors import UsageError
from scaling.execution.cleanup import clean_up_lost_launches
from scaling.execution.schedulers.registry import job_states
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


@dataclass(frozen=True)
class Source:
    summary: Summary
    study: Study | None = None
    suite: SuiteSummary | None = None


def read_source(path: Path, options: TableOptions | None = None) -> Source:
    if not path.is_dir():
        return Source(summarize_table(open_table(path, options)))
    study = load_study(path, job_states)
    clean_up_lost_launches(study)
    summary = summarize_study(study)
    try:
        suite = load_suite(path)
    except RecordError as error:
        summary.excluded.insert(0, Excluded("suite", "unreadable", str(error)))
        suite = None
    return Source(summary, study, summarize_suite(suite, study, summary) if suite else None)


def read_finished(path: Path, options: TableOptions | None = None) -> Source:
    if not (source := read_source(path, options)).summary.curves:
        spoilt = [run for run in source.summary.excluded if run.status == "spoilt"]
        if spoilt:
            raise UsageError(f"No launch of {path} counts. The last was left out, since {spoilt[-1].reason}.")
        raise UsageError(f"No launch of {path} has finished. See python -m scaling.summarize for why.")
    return source


def left_out_notes(summary: Summary) -> list[Remark]:
    """Return a note on the launches that are on no curve, unless others have taken their place."""
    missing = [run for run in summary.excluded if run.status != "superseded"]
    spoilt = sum(run.status == "spoilt" for run in missing)
    return [LaunchesLeftOut(launches=len(missing), spoilt=spoilt)] if missing else []


def open_table(path: Path, options: TableOptions | None) -> TimingTable:
    if not path.exists():
        raise UsageError(f"{path} does not exist. Name a study's folder, such as outputs/default, or a table.")
    table = read_table(path, options)
    say(f"In {path.name}, {'; '.join(table.understood)}. To overrule that, see --column in --help.")
    return table


def options_by_table(paths: Sequence[Path], options: TableOptions) -> dict[Path, TableOptions]:
    """Return the options for each source. Of several tables, each gets the `--column` flags that name its columns."""
    tables = [path for path in paths if path.is_file()]
    by_path = dict.fromkeys(paths, options)
    if len(tables) < 2:
        return by_path
    if options.skipped_lines or options.counts:
        raise UsageError("--skip-lines and --counts are for one table. With several, make that change in the file.")
    lacking: dict[str, list[UnknownColumn]] = {name: [] for name in options.columns}
    for path in tables:
        while unknown := _unknown_column(path, by_path[path]):
            lacking[unknown.name].append(unknown)
            columns = {name: role for name, role in by_path[path].columns.items() if name != unknown.name}
            by_path[path] = dataclasses.replace(options, columns=columns)
    for errors in lacking.values():
        if len(errors) == len(tables):
            raise errors[0]
    return by_path


def _unknown_column(path: Path, options: TableOptions) -> UnknownColumn | None:
    """Return the error for a `--column` that the table lacks. Any other is raised when the table is really read."""
    if not options.columns:
        return None
    try:
        read_table(path, options)
    except UsageError as error:
        return error if isinstance(error, UnknownColumn) else None
    return None


def path_of(location: object) -> Path:
    if not isinstance(location, str | os.PathLike):
        raise UsageError(f"Give a path, such as outputs/default, in place of this {type(location).__name__}.")
    return Path(os.path.expanduser(location))  # noqa: PTH111, since pathlib's raises for an unknown user


def distinct(sources: Iterable[Location | Sequence[Location]]) -> list[Path]:
    paths = [path_of(one) for given in sources for one in (given if isinstance(given, list | tuple) else [given])]
    return list({path.resolve(): path for path in paths}.values())


def name_of(path: Path) -> str:
    return path.resolve().name if path.is_dir() else path.stem


def output_folder(asked: Location | None, sources: Sequence[Path], kind: str) -> Path:
    """For the files KIND.csv and so on."""
    folder = path_of(asked or DEFAULT_OUTPUT_DIR / f"{'+'.join(map(name_of, sources))[:60]}-{kind}").absolute()
    for path in sources:
        if path.resolve() in ((folder / f"{kind}.{suffix}").resolve() for suffix in ("csv", "md")):
            raise UsageError(f"The {kind} would overwrite {path}. Choose another folder with --out DIR.")
    return folder
