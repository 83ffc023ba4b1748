"""The scaling section of an application for compute time."""

import contextlib
from dataclasses import replace

from scaling.analysis.curves.summary import Curve, Point, Summary
from scaling.analysis.findings.caveats import MAIN_CAVEATS, caveats_of, is_void
from scaling.analysis.forecast.options import Needs, Option
from scaling.analysis.forecast.planning import Plan
from scaling.analysis.forecast.predictions import as_known, global_batch
from scaling.analysis.forecast.recommend import options
from scaling.analysis.forecast.solution import to_solution
from scaling.analysis.forecast.step_model import AS_MEASURED
from scaling.analysis.remarks import having, texts_of
from scaling.analysis.units import size
from scaling.errors import UsageError
from scaling.record.spec import count_of
from scaling.report import prose, tables
from scaling.report.plan_text import wall_time
from scaling.report.sections import Section
from scaling.report.tables import UNKNOWN

FIGURES = {
    "throughput.pdf": "Throughput by count.",
    "speedup.pdf": "Speedup over each curve's own baseline, against the ideal.",
    "efficiency.pdf": "Parallel efficiency.",
}
USUAL_WORK = (Needs(epochs=1), Needs(tokens=1e9), Needs(samples=1e6))  # the first that a curve can tell


def application_sections(summary: Summary, plan: Plan | None) -> list[Section]:
    sections = [_of_curve(curve, plan.needs if plan else None) for curve in summary.curves]
    if summary.fastest:
        sections.append(Section("The fastest variant", lines=list(map(tables.fastest_sentence, summary.fastest))))
    return [*sections, _request(plan)] if plan else sections


def _of_curve(curve: Curve, asked: Needs | None) -> Section:
    work, solutions = _times_to_solution(curve, asked)
    columns = {
        "Nodes": [str(point.nodes or UNKNOWN) for point in curve.points],
        tables.ranks_name(curve.device): [str(point.gpus) for point in curve.points],
        "Time to solution": list(map(wall_time, solutions)),
        tables.rate_title(curve.unit): [tables.figure(tables.shown_rate(curve, point)) for point in curve.points],
        "Speedup": [f"{point.speedup:.2f}" for point in curve.points],
        "95% interval": [UNKNOWN, *(tables.span(point.speedup_ci) for point in curve.points[1:])],
        "Efficiency": [f"{point.efficiency:.1%}" for point in curve.points],
        "MFU": [f"{point.mfu:.1%}" if point.mfu else UNKNOWN for point in curve.points],
        "Peak memory": list(map(_memory, curve.points)),
    }
    lines = []
    withheld = ["Speedup", "Efficiency"] if len(curve.points) == 1 else []
    if is_void(curve):
        withheld = ["Time to solution", "Speedup", "95% interval", "Efficiency"]
        lines.append("Times and speedups are withheld until the caveat below is settled.")
    elif work:
        missing = "; ".join(dict.fromkeys(part for option in solutions for part in option.leaves_out))
        lines.append(f"Time to solution is for {work}." + (f" Not included: {missing}." if missing else ""))
    columns = {title: cells for title, cells in columns.items() if title not in withheld}
    if curve.kind != "measured":
        lines.append("The table does not give the peak memory.")
    elif curve.device == "cpu":
        lines.append("Peak memory is a rank's resident size, against its host's memory.")
    heading = curve.label + (
        f" ({curve.scaling} scaling)" if curve.scaling and curve.scaling not in curve.label else ""
    )
    caveats = texts_of([*having(curve.notes, *MAIN_CAVEATS), *caveats_of(curve)])
    return Section(heading, prose.methods(curve), [tables.known_columns(columns)], lines, notes=caveats)


def _times_to_solution(curve: Curve, asked: Needs | None) -> tuple[str, list[Option]]:
    """Return the work in words, and what it takes at each of the curve's counts."""
    counts = [
        replace(as_known(curve, point), global_batch_size=global_batch(curve, point.gpus, AS_MEASURED))
        for point in curve.points
    ]
    stated = [replace(asked, at_batch=None)] if asked and asked.has_work else []  # These times are not to a target.
    for needs in (*stated, *USUAL_WORK):
        with contextlib.suppress(UsageError):
            pairs = zip(options(curve, counts, needs), counts, strict=True)
            solutions = [to_solution(option, count, counts[0], curve, needs) for option, count in pairs]
            return _amount(needs, curve), solutions
    return "", [Option(gpus=count.gpus) for count in counts]


def _amount(needs: Needs, curve: Curve) -> str:
    if needs.epochs and curve.kind != "measured":
        return f"{needs.epochs:,.10g} times " * (needs.epochs != 1) + "the work that was timed"
    amounts = {"tokens": needs.tokens, "samples": needs.samples, "hours of audio": needs.audio_hours}
    amounts["epoch" + "s" * (needs.epochs != 1)] = needs.epochs
    return next(f"{amount:,.15g} {unit}" for unit, amount in amounts.items() if amount)


def _memory(point: Point) -> str:
    peak, device = point.peak_memory_bytes, point.device_memory_bytes
    return UNKNOWN if not peak else size(peak) + (f" of {size(device)} ({peak / device:.0%})" if device else "")


def _request(plan: Plan) -> Section:
    best = plan.recommendation
    if best.gpus and best.node_hours and best.request:
        nodes = f"{best.nodes} node{'s' * (best.nodes != 1)}"
        bound = "at least " if best.leaves_out else ""
        words = (
            f"We request {bound}{tables.figure(best.node_hours)} node-hours, to run “{best.label}” on "
            f"{count_of(best.gpus, plan.device)} in {nodes}, at a parallel efficiency of {best.efficiency:.0%}."
        )
    else:
        words = best.message.text()
    return Section("The request", words, lines=texts_of(filter(None, [best.request, best.left_out, *best.doubts])))
