"""`summarize`: writes the tables, plots and report of studies or tables. `run` ends with it too."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scaling.analysis.curves.build import combine
from scaling.analysis.curves.summary import Summary
from scaling.config.flags import table_options
from scaling.console import tell, warn
from scaling.errors import UsageError
from scaling.interface.calls import api_call
from scaling.interface.results import CommandResult, Show
from scaling.interface.sources import (
    REQUEST_FILE,
    Location,
    Source,
    distinct,
    options_by_table,
    output_folder,
    read_source,
)
from scaling.interface.tracking import track
from scaling.paths import last_study
from scaling.plan.answering import answered
from scaling.plan.flags import read_flags
from scaling.plan.inputs import plan_for
from scaling.plan.planning import Plan
from scaling.plan.reporting import for_report
from scaling.record.watched.nothing import why_the_study_is_empty
from scaling.report import plot_cache
from scaling.report.exports import point_rows
from scaling.report.files import all_sections, write_summary
from scaling.suites.views import suite_section, write_suite


@api_call()
def summarize(
    *sources: Location | Sequence[Location],
    out: Location | None = None,
    no_mlflow: bool = False,
    show: Show | None = None,
    **table: Any,
) -> CommandResult:
    """Return the curves of studies or tables. Write their tables, plots and report, and bring MLflow up to date.

    With no source, take the study that was run last. The files go into `out`, which for a single study is by default
    its own folder. `table` takes the keywords that say how to read a table. `show` is called with the result before any
    file is written.
    """
    options = table_options(table)
    paths = distinct(sources) or [last_study()]
    options_by_path = options_by_table(paths, options)
    loaded_sources = [read_source(path, path_options) for path, path_options in options_by_path.items()]
    is_one_study = len(loaded_sources) == 1 and loaded_sources[0].study
    if is_one_study and not out:
        out = paths[0]
    folder = output_folder(out or None, paths, kind="summary")
    summary = combine([source.summary for source in loaded_sources])
    plan = _repeat_saved_plan(summary, folder)
    summary = answered(summary, plan, table.get("gpus_per_node"))
    suite = loaded_sources[0].suite if len(loaded_sources) == 1 else None
    # If the study last ran a benchmark suite, show that suite's table and chart instead of the curves.
    shown_suite = suite if suite and suite.is_latest else None

    result = _result(summary)
    if shown_suite:
        result.sections = [suite_section(shown_suite)]
        result.closing = None
    if show:
        show(result)
    plot = write_summary(summary, folder, for_report(plan) if plan else None)
    suite_chart = write_suite(suite, folder) if suite else None
    if not no_mlflow:
        for source in loaded_sources:
            _import_into_mlflow(source, summary if is_one_study else None, folder)
    if shown_suite:
        tell(f"Tables: {folder / 'suite.md'} and .csv")
        plot = suite_chart
    else:
        tell(f"Tables: {folder / 'summary.md'}, .csv, .tex and .json\nReport: {folder / 'report.html'}")
    tell(f"Plot: {plot}" if plot else "No launch has finished, so there is no plot.")
    for source in loaded_sources:
        _say_why_it_is_empty(source)
    result.plot = plot.read_bytes() if plot else None
    return result


def as_it_stands(studies: Sequence[Path]) -> CommandResult:
    """Return the curves of the studies as they are now, without writing any file."""
    summary = combine([read_source(folder).summary for folder in studies])
    plan = _repeat_saved_plan(summary, studies[0]) if len(studies) == 1 else None
    return _result(answered(summary, plan))


def _say_why_it_is_empty(source: Source) -> None:
    """If a study was prepared for watching and has no launch, say what may have kept its jobs from being recorded."""
    if source.study and not source.study.launches:
        reason = why_the_study_is_empty(source.study.folder)
        if reason:
            tell(f"So far, {reason}")


def _repeat_saved_plan(summary: Summary, folder: Path) -> Plan | None:
    """Repeat the `plan` command whose flags are saved in `folder` on this summary, and return its plan.

    Return None if no flags are saved or the summary has no curve. If the plan cannot be repeated, warn and return None.
    """
    path = folder / REQUEST_FILE
    if not summary.curves or not path.exists():
        return None
    try:
        saved_flags = dict(json.loads(path.read_bytes()))
        return plan_for(summary, read_flags(saved_flags), quiet=True)
    except (UsageError, ValueError, TypeError) as error:
        warn(f"The report leaves out the request in {path}. Run scaling.plan again, or delete that file. {error}")
        return None


def _result(summary: Summary) -> CommandResult:
    """Return a summary as a command's result, with its printed sections and a data-frame row for each point."""
    return CommandResult(summary, all_sections(summary), point_rows(summary))


def _import_into_mlflow(source: Source, written: Summary | None, folder: Path) -> None:
    """Bring MLflow up to date with a source. A table or an empty study is left out.

    `written` is the summary that has just been written into `folder`, if it is of this source alone. MLflow gets the
    report that belongs in the study's own folder, which is made here if another was written.
    """
    study = source.study
    if not study or not study.launches:
        return
    if written and folder.resolve() == study.folder:
        track(source, written.answer, folder)
        return
    plan = _repeat_saved_plan(source.summary, study.folder)
    summary = answered(source.summary, plan)
    with tempfile.TemporaryDirectory() as temporary:
        own_folder = Path(temporary, study.name)
        with plot_cache.borrowed(folder if written else study.folder, own_folder):
            write_summary(summary, own_folder, for_report(plan) if plan else None)
            track(source, summary.answer, own_folder)
