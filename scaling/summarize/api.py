"""`summarize`, with which `run` ends too."""

import json
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from scaling.analysis.curves.build import combine
from scaling.analysis.curves.summary import Summary
from scaling.config.flags import table_options
from scaling.console import tell, warn
from scaling.errors import UsageError
from scaling.interface.calls import api_call
from scaling.interface.results import Result, Show
from scaling.interface.sources import (
    REQUEST_FILE,
    Location,
    Source,
    distinct,
    options_by_table,
    output_folder,
    read_source,
)
from scaling.paths import last_study
from scaling.plan.flags import read_flags
from scaling.plan.inputs import plan_for
from scaling.plan.reporting import for_report
from scaling.record.store import Study
from scaling.report.exports import point_rows
from scaling.report.files import all_sections, write_summary
from scaling.report.mlflow.learning import convergence_run, learning_run
from scaling.report.mlflow.runs import WantedRun, curve_run
from scaling.report.mlflow.tracking import update_mlflow
from scaling.report.mlflow.trials import tuning_runs
from scaling.report.plan_parts import PlanParts
from scaling.suites.views import suite_run, suite_section, write_suite


@api_call()
def summarize(
    *sources: Location | Sequence[Location],
    out: Location | None = None,
    no_mlflow: bool = False,
    show: Show | None = None,
    **table: Any,
) -> Result:
    """The curves of studies or tables. It writes the tables, plots and report, and brings MLflow up to date."""
    options, paths = table_options(table), distinct(sources) or [last_study()]
    read = [read_source(path, own) for path, own in options_by_table(paths, options).items()]
    folder = output_folder(out or (paths[0] if len(read) == 1 and read[0].study else None), paths, "summary")
    summary, suite = combine([source.summary for source in read]), read[0].suite if len(read) == 1 else None
    result = _result(summary)
    if as_suite := suite if suite and suite.is_latest else None:
        result.sections = [suite_section(as_suite)]
    if show:
        show(result)
    plot, chart = (
        write_summary(summary, folder, _requested(summary, folder)),
        write_suite(suite, folder) if suite else None,
    )
    for source in () if no_mlflow else read:
        if (
            (study := source.study)
            and study.launches
            and update_mlflow(study, _summary_runs(source, study), source.summary)
        ):
            tell(f"MLflow: python -m scaling.ui {shlex.quote(str(study.folder.parent))}")
    if as_suite:
        tell(f"Tables: {folder / 'suite.md'} and .csv")
        plot = chart
    else:
        tell(f"Tables: {folder / 'summary.md'}, .csv, .tex and .json\nReport: {folder / 'report.html'}")
    tell(f"Plot: {plot}" if plot else "No launch has finished, so there is no plot.")
    result.plot = plot.read_bytes() if plot else None
    return result


def as_it_stands(studies: Sequence[Path]) -> Result:
    """Writes nothing."""
    return _result(combine([read_source(folder).summary for folder in studies]))


def _requested(summary: Summary, folder: Path) -> PlanParts | None:
    """The last request, on today's figures."""
    if not summary.curves or not (path := folder / REQUEST_FILE).exists():
        return None
    try:
        return for_report(plan_for(summary, read_flags(dict(json.loads(path.read_bytes())))))
    except (UsageError, ValueError, TypeError) as error:
        warn(f"The report leaves out the request in {path}. Run scaling.plan again, or delete that file. {error}")
        return None


def _result(summary: Summary) -> Result:
    return Result(summary, all_sections(summary), point_rows(summary))


def _summary_runs(source: Source, study: Study) -> Iterator[WantedRun]:
    for curve in source.summary.curves:
        if len(curve.points) > 1 or not source.suite:
            yield curve_run(curve, study, source.summary)
    yield from (learning_run(run) for run in study.learning if run.result.status != "running")
    if source.summary.convergence:
        yield convergence_run(study, source.summary.convergence)
    yield from tuning_runs(study)
    if source.suite:
        yield suite_run(source.suite, study)
