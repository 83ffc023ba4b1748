"""`api.plan`: read the source, make the plan, and write a request into the report."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from scaling.config.flags import table_options
from scaling.console import say, warn
from scaling.errors import UsageError
from scaling.interface.calls import api_call
from scaling.interface.results import CommandResult
from scaling.interface.sources import REQUEST_FILE, Location, Source, output_folder, path_of, read_finished
from scaling.paths import last_study
from scaling.plan.flags import FLAGS, PlanFlags, read_flags
from scaling.plan.inputs import plan_for
from scaling.plan.planning import Plan
from scaling.plan.text import plan_rows, plan_sections
from scaling.record.serial import write_atomically
from scaling.report.exports import to_plain_data


@dataclass
class PlanArguments(PlanFlags):
    """The arguments of `plan`: the source, the plan's own flags, and those that say how to read a table.

    `scaling.api` takes the names and the types of its keywords from this class.
    """

    source: Location | None = None
    _: KW_ONLY
    column: Mapping[str, str] | Iterable[str] | None = None
    scaling: str | None = None
    time_unit: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    skip_lines: Iterable[int | str] | int | str | None = None
    counts: Iterable[int] | str | None = None


@api_call()
def plan(source: Location | None = None, **keywords: Any) -> CommandResult:
    """Predict the throughput at GPU counts that were not measured, and recommend a count.

    `source` is a study's folder or a table, by default the study that was run last. The keywords are the command's
    flags, as `PlanArguments` lists them. A report is written only for a request of node-hours, or if `out` or
    `convergence` is given.
    """
    flags = read_flags(keywords)
    path = last_study() if source is None else path_of(source)
    table_keywords = {name: value for name, value in keywords.items() if name not in FLAGS or FLAGS[name].is_table_flag}
    loaded = read_finished(path, table_options(table_keywords))
    new_plan = plan_for(loaded.summary, flags)
    wants_report = new_plan.needs.is_request or flags.out or flags.convergence
    if wants_report:
        try:
            _write_report(loaded, new_plan, flags, path)
        except UsageError as error:  # The plan is still worth returning if its report cannot be written.
            warn(str(error))
    # `to_plain_data` turns a dataclass into a JSON-ready dict, with each remark as its sentence.
    rows = [
        to_plain_data(row.prediction) | to_plain_data(row.option) | {"label": row.label} for row in plan_rows(new_plan)
    ]
    return CommandResult(new_plan, plan_sections(new_plan), rows)


def _write_report(loaded: Source, new_plan: Plan, flags: PlanFlags, source: Path) -> None:
    """Write the summary's report with the plan in it, and store the flags beside it.

    A later `summarize` reads the stored flags to make the same plan again.
    """
    # Imported late, since matplotlib is slow to import.
    from scaling.interface.tracking import refresh
    from scaling.plan.answering import answered
    from scaling.plan.reporting import for_report
    from scaling.report.files import write_summary

    study_folder = source if source.is_dir() else None
    folder = output_folder(flags.out or study_folder, [source], "summary")
    summary = answered(loaded.summary, new_plan)
    write_summary(summary, folder, for_report(new_plan))
    write_atomically(folder / REQUEST_FILE, json.dumps(flags.as_stored()))
    refresh(loaded, summary.answer, folder)
    say(f"For the application: {folder / 'report.html'}, application.md and application.tex")
