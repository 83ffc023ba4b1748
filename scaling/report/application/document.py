"""The sections of an application, in their order: the request, how each curve scales, and the limits of the figures."""

from collections.abc import Mapping, Sequence

from scaling.analysis.curves.summary import Curve, Summary
from scaling.analysis.findings.caveats import is_void
from scaling.analysis.forecast.request import RunKind, request_of
from scaling.report import prose, tables
from scaling.report.application.curve_tables import measured_section, planned_section
from scaling.report.application.request_text import request_section
from scaling.report.application.statements import caveat_statements, each_once, label_statements
from scaling.report.sections import Section

FIGURES = {
    "throughput.pdf": "Throughput by count.",
    "speedup.pdf": "Speedup over each curve's own baseline, against the ideal.",
    "efficiency.pdf": "Parallel efficiency of throughput, against each curve's own baseline.",
}


def application_sections(summary: Summary, kind: RunKind | None) -> list[Section]:
    """Return the application for a study or a table. `kind` is what its plan found, if it has one."""
    curves = _curves_to_show(summary, kind)
    if not curves:
        return []
    body = []
    for curve in curves:
        heading = _heading(curve.label, curve)
        if kind and curve.label in kind.counts:
            body.append(planned_section(heading, prose.procedure(curve), curve, kind))
        else:  # Beside a plan, a time for some other work would only confuse.
            body.append(measured_section(heading, prose.procedure(curve), curve, with_times=kind is None))
    labels = {curve.label for curve in curves if not is_void(curve)}
    comparisons = [fastest for fastest in summary.fastest if {fastest.label, fastest.runner_up} <= labels]
    if comparisons:
        body.append(Section("The fastest variant", lines=[tables.fastest_sentence(each) for each in comparisons]))

    planned = [(kind, curves[0])] if kind else []
    further = list(kind.assumptions) if kind else []
    further += [
        f"The plots also show published figures, which we did not measure. Their source is {curve.source.rstrip('.')}."
        for curve in summary.published
    ]
    return _framed(body, {curve.label: curve for curve in curves}, planned, further)


def sections_for_kinds(planned: Sequence[tuple[RunKind, Curve]]) -> list[Section]:
    """Return the application for several kinds of run, each with the curve that its plan is about."""
    body = []
    for kind, curve in planned:
        first_user = next(other for other, its_curve in planned if its_curve is curve)
        method = prose.procedure(curve)
        if first_user is not kind:
            method = f"These runs rest on the same timings as “{first_user.name}”."
        body.append(planned_section(_heading(kind.name, curve), method, curve, kind))
    assumptions = each_once({kind.name: kind.assumptions for kind, _ in planned})
    return _framed(body, {kind.name: curve for kind, curve in planned}, planned, assumptions)


def _framed(
    body: Sequence[Section],
    curves: Mapping[str, Curve],
    planned: Sequence[tuple[RunKind, Curve]],
    further_limits: Sequence[str],
) -> list[Section]:
    """Return the body, with the request before it and the caveats after it. `curves` are by the name to call them.

    What kind of figures these are is said at the top, with or without a request.
    """
    labels = each_once({name: label_statements(curve) for name, curve in curves.items()})
    request = request_of([kind for kind, _ in planned]) if planned else None
    sections = []
    if request:
        sections.append(request_section(request, [curve for _, curve in planned], labels))
    elif labels:
        sections.append(Section("About these figures", " ".join(labels)))
    sections += body
    caveats = each_once({name: caveat_statements(curve) for name, curve in curves.items()})
    if caveats or further_limits:
        sections.append(Section("Assumptions and limits", lines=list(dict.fromkeys([*further_limits, *caveats]))))
    return sections


def _curves_to_show(summary: Summary, kind: RunKind | None) -> list[Curve]:
    """Return the curves for the application, with the one that the plan is about first.

    A study's other curves stay, since centres ask for both weak and strong scaling. A table's other series do not.
    """
    if not kind:
        return summary.curves
    curves = [curve for curve in summary.curves if curve.label in kind.counts or curve.kind == "measured"]
    return sorted(curves, key=lambda curve: curve.label != kind.label)


def _heading(name: str, curve: Curve) -> str:
    """Return the heading of a curve's section, with its kind of scaling."""
    if curve.scaling and curve.scaling not in name:
        return f"{name} ({curve.scaling} scaling)"
    return name
