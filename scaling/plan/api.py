"""`api.plan`: read the source, make the plan, and write a request into the report."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from scaling.analysis.curves.summary import Summary
from scaling.config.flags import table_options
from scaling.console import say, warn
from scaling.errors import UsageError
from scaling.interface.calls import api_call
from scaling.interface.results import CommandResult
from scaling.interface.sources import REQUEST_FILE, Location, output_folder, path_of, read_finished
from scaling.paths import last_study
from scaling.plan.flags import FLAGS, PlanFlags, read_flags
from scaling.plan.inputs import plan_for
from scaling.plan.planning import Plan
from scaling.plan.text import plan_rows, plan_sections
from scaling.record.serial import write_atomically
from scaling.report.exports import worded

Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")


@dataclass
class PlanArguments(PlanFlags):
    """The signature of `plan`: the source, the plan's own flags, and those that say how to read a table."""

    source: Location | None = None
    _: KW_ONLY
    column: Mapping[str, str] | Iterable[str] | None = None
    scaling: str | None = None
    time_unit: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    skip_lines: Iterable[int | str] | int | str | None = None
    counts: Iterable[int] | str | None = None


def _with_signature_of(
    model: Callable[Parameters, object],
) -> Callable[[Callable[..., Returned]], Callable[Parameters, Returned]]:
    """Return a decorator after which mypy and `help` take a function to have the parameters of `model`."""

    def decorate(function: Callable[..., Returned]) -> Callable[Parameters, Returned]:
        parameters = inspect.signature(model).parameters.values()
        # The annotations are left out, since `help` would show each flag's as a `Flag`.
        plain = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
        vars(function)["__signature__"] = inspect.Signature(plain)
        return function

    return decorate


@_with_signature_of(PlanArguments)
@api_call()
def plan(source: Location | None = None, **keywords: Any) -> CommandResult:
    """Predict counts that were not measured, and recommend one. The keywords are the command's flags."""
    flags = read_flags(keywords)
    path = last_study() if source is None else path_of(source)
    table_keywords = {name: value for name, value in keywords.items() if name not in FLAGS or FLAGS[name].is_table_flag}
    summary = read_finished(path, table_options(table_keywords)).summary
    made = plan_for(summary, flags)
    if made.needs.is_request or flags.out or flags.convergence:
        try:
            _write_report(summary, made, flags, path)
        except UsageError as error:  # The plan stands without its files.
            warn(str(error))
    rows = [worded(row.prediction) | worded(row.option) | {"label": row.label} for row in plan_rows(made)]
    return CommandResult(made, plan_sections(made), rows)


def _write_report(summary: Summary, made: Plan, flags: PlanFlags, source: Path) -> None:
    """Write the summary's files with the plan in them, and store the flags, for later summaries to plan with again."""
    # Imported late, since matplotlib is slow to import.
    from scaling.plan.reporting import for_report
    from scaling.report.files import write_summary

    study_folder = source if source.is_dir() else None
    folder = output_folder(flags.out or study_folder, [source], "summary")
    write_summary(summary, folder, for_report(made))
    write_atomically(folder / REQUEST_FILE, json.dumps(flags.as_stored()))
    say(f"For the application: {folder / 'report.html'}, application.md and application.tex")
