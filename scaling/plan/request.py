"""`plan --request` and `api.request`: plan each kind of run in a file, add them up, and write the application."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from scaling.analysis.curves.summary import Curve, Summary
from scaling.analysis.forecast.request import Request, RunKind, request_of, row_of
from scaling.analysis.remarks import texts_of
from scaling.config.flags import Amount
from scaling.console import say, warn
from scaling.errors import UsageError
from scaling.interface.calls import api_call
from scaling.interface.results import CommandResult
from scaling.interface.sources import Location, output_folder, path_of, read_finished
from scaling.plan.inputs import plan_for
from scaling.plan.kinds import kind_of
from scaling.plan.planning import Plan
from scaling.plan.request_file import naming, read_request, with_keys
from scaling.record.spec import count_of
from scaling.report.application import sections_for_kinds
from scaling.report.application.request_table import request_table
from scaling.report.application.request_text import total_sentence
from scaling.report.application.statements import each_once, label_statements
from scaling.report.exports import to_plain_data
from scaling.report.sections import Section


@dataclass(frozen=True, kw_only=True)
class KindFigures:
    """One kind of run in `plan --request --json`. Its figures are None if it has no count."""

    name: str
    label: str  # Of the curve.
    runs: int
    message: str  # Its plan's recommendation.
    withheld: bool
    caveats: list[str]
    gpus: int | None = None
    nodes: int | None = None
    basis: str | None = None
    steps: float | None = None  # Of one run, as are the times.
    step_s: float | None = None
    overhead_s: float | None = None
    wall_s: float | None = None
    leaves_out: list[str] | None = None
    gpu_hours: float | None = None  # Of all its runs, without the margin, as are the node-hours.
    node_hours: float | None = None


@dataclass(frozen=True, kw_only=True)
class RequestFigures:
    """`plan --request --json`. The totals hold the margin, and are None unless every kind has a count."""

    kinds: list[KindFigures]
    margin: float | None
    node_hours: float | None
    gpu_hours: float | None
    message: str


@dataclass(frozen=True)
class _Planned:
    """One kind of run with its plan, and the curve that the plan is about."""

    plan: Plan
    kind: RunKind
    curve: Curve


@api_call()
def request(file: Location, *, margin: Amount = None, out: Location | None = None) -> CommandResult:
    """Plan each kind of run in a request's file, and write their application into `out`."""
    path = path_of(file)
    folder = output_folder(out, [path], "request")
    if (folder / "summary.json").exists():
        raise UsageError(f"{folder} has a summary, whose application and plots would be replaced. Use --out DIR.")
    planned = _plan_each(path, margin)
    total = request_of([each.kind for each in planned])
    figures = _figures(planned, total)
    try:
        _write(planned, folder)
    except UsageError as error:  # The figures are still worth returning.
        warn(str(error))
    rows = [to_plain_data(kind) for kind in figures.kinds]
    return CommandResult(figures, _sections(planned, total, figures.message), rows)


def _plan_each(path: Path, margin: Amount) -> list[_Planned]:
    """Return the plan of each kind of run in the file. Kinds that share a study or a table read it once."""
    summaries: dict[tuple[Path, str], Summary] = {}
    planned = []
    for stated in read_request(path, margin):
        with naming(path, f"“{stated.name}”"):
            key = (stated.source, repr(stated.table_options))
            if key not in summaries:
                summaries[key] = read_finished(stated.source, stated.table_options).summary
            plan = plan_for(summaries[key], stated.flags)
        curve = next(curve for curve in summaries[key].curves if curve.label == plan.label)
        planned.append(_Planned(plan, kind_of(plan, stated.name), curve))
    on_cpu = [each.kind.name for each in planned if each.kind.device == "cpu"]
    if 0 < len(on_cpu) < len(planned):
        raise UsageError(
            f"{path}: “{on_cpu[0]}” ran on CPU ranks, whose hours cannot be added to those of GPUs. Give it a request "
            "of its own."
        )
    return planned


def _figures(planned: Sequence[_Planned], total: Request | None) -> RequestFigures:
    if total:
        message = total_sentence(total)
    else:
        lacking = " and ".join(f"“{each.kind.name}”" for each in planned if not each.kind.chosen)
        message = f"There is no total and no request, since there is no count for {lacking}."
    return RequestFigures(
        kinds=[_kind_figures(each) for each in planned],
        margin=planned[0].kind.needs.margin,
        node_hours=total.hours(by_node=True) if total and total.by_node else None,
        gpu_hours=total.hours(by_node=False) if total else None,
        message=message,
    )


def _kind_figures(planned: _Planned) -> KindFigures:
    advice = planned.plan.recommendation
    figures = KindFigures(
        name=planned.kind.name,
        label=planned.kind.label,
        runs=planned.kind.needs.runs or 1,
        message=_advice(planned),
        withheld=advice.withheld,
        caveats=texts_of(advice.doubts),
    )
    row = row_of(planned.kind)
    if not row:
        return figures
    return replace(
        figures,
        gpus=row.prediction.gpus,
        nodes=row.prediction.nodes,
        basis=row.prediction.basis,
        steps=row.steps,
        step_s=row.step_s,
        overhead_s=row.option.overhead_s,
        wall_s=row.wall_s,
        leaves_out=list(row.option.leaves_out),
        gpu_hours=row.hours(by_node=False),
        node_hours=row.hours(by_node=True) if row.prediction.nodes else None,
    )


def _advice(planned: _Planned) -> str:
    """Return the plan's recommendation or, if the count that the file fixes has no figure, the reason for that."""
    plan = planned.plan
    fixed = [count for count in plan.by_count() if count.gpus in (plan.needs.only_gpus or ())]
    reasons = [count.reason for count in fixed if count.reason]
    if fixed and len(reasons) == len(fixed) and not plan.recommendation.withheld:
        return with_keys(f"No prediction for {count_of(fixed[0].gpus, plan.device)}. {reasons[0].text()}")
    return with_keys(plan.recommendation.message.text())


def _sections(planned: Sequence[_Planned], total: Request | None, message: str) -> list[Section]:
    """Return what the command prints: each kind's advice, the caveats, and last the table and the total."""
    remarks = {}
    for each in planned:
        advice = each.plan.recommendation
        texts = texts_of(remark for remark in (*advice.doubts, advice.left_out) if remark)
        remarks[each.kind.name] = [*label_statements(each.curve), *map(with_keys, texts)]
    lines = [f"{each.kind.name}: {_advice(each)}" for each in planned] + each_once(remarks)
    if total and not total.by_node:
        lines.append("Node-hours need the size of a node. Give it with gpus_per_node.")
    tables = [request_table(total)] if total else []
    return [Section("The kinds of run", lines=lines), Section("The request", tables=tables, lines=[message])]


def _write(planned: Sequence[_Planned], folder: Path) -> None:
    """Write the application, and the plots of its curves. A curve is named after the kinds of run that rest on it."""
    from scaling.report.files import write_request  # Imported late, since matplotlib is slow to import.

    curves = []
    for each in planned:
        users = [other for other in planned if other.curve is each.curve]
        if users[0] is each:
            curves.append(replace(each.curve, label=", ".join(user.kind.name for user in users)))
    write_request(sections_for_kinds([(each.kind, each.curve) for each in planned]), Summary(curves), folder)
    say(f"For the application: {folder / 'application.md'} and application.tex")
