"""The scaling section of an application for compute time."""

from collections.abc import Sequence
from dataclasses import replace

from scaling.analysis.curves.summary import Curve, Point, Summary
from scaling.analysis.findings.caveats import MAIN_CAVEATS, caveats_of, is_void
from scaling.analysis.forecast.costs import options
from scaling.analysis.forecast.options import Needs, Option
from scaling.analysis.forecast.predictions import as_known, global_batch
from scaling.analysis.forecast.solution import to_solution
from scaling.analysis.forecast.step_model import AS_MEASURED
from scaling.analysis.remarks import having, texts_of
from scaling.analysis.units import size
from scaling.errors import UsageError
from scaling.report import prose, tables
from scaling.report.forecast_text import wall_time
from scaling.report.plan_parts import PlanParts
from scaling.report.sections import Section
from scaling.report.tables import UNKNOWN

FIGURES = {
    "throughput.pdf": "Throughput by count.",
    "speedup.pdf": "Speedup over each curve's own baseline, against the ideal.",
    "efficiency.pdf": "Parallel efficiency.",
}
# Without a request, the times to solution are for the first of these that the curve has a rate for.
DEFAULT_WORK = (Needs(epochs=1), Needs(tokens=1e9), Needs(samples=1e6))


def application_sections(summary: Summary, plan: PlanParts | None) -> list[Section]:
    """Return a section for each curve, then one on the fastest variant, and then the plan's request."""
    needs = plan.needs if plan else None
    sections = [_curve_section(curve, needs) for curve in summary.curves]
    if summary.fastest:
        sentences = [tables.fastest_sentence(fastest) for fastest in summary.fastest]
        sections.append(Section("The fastest variant", lines=sentences))
    if plan:
        sections.append(plan.request)
    return sections


def _curve_section(curve: Curve, needs: Needs | None) -> Section:
    """Return a curve's section of an application for compute time: its method, its table and its caveats.

    The times to solution are for the amount of work in `needs`, or else for a default amount.
    """
    work, solutions = _times_to_solution(curve, needs)
    lines = []
    withheld = []
    if is_void(curve):  # A caveat says that its rates cannot be trusted at all.
        withheld = ["Time to solution", "Speedup", "95% interval", "Efficiency"]
        lines.append("Times and speedups are withheld until the caveat below is settled.")
    elif work:
        lines.append(_work_sentence(work, solutions))
    if len(curve.points) == 1:  # A speedup needs a second count.
        withheld += ["Speedup", "Efficiency"]
    if curve.kind != "measured":  # It was read from an imported table.
        lines.append("The table does not give the peak memory.")
    elif curve.device == "cpu":
        lines.append("Peak memory is a rank's resident size, against its host's memory.")

    heading = curve.label
    if curve.scaling and curve.scaling not in curve.label:
        heading += f" ({curve.scaling} scaling)"
    columns = {title: cells for title, cells in _columns(curve, solutions).items() if title not in withheld}
    caveats = texts_of([*having(curve.notes, *MAIN_CAVEATS), *caveats_of(curve)])
    return Section(heading, prose.methods(curve), [tables.known_columns(columns)], lines, notes=caveats)


def _columns(curve: Curve, solutions: Sequence[Option]) -> dict[str, list[str]]:
    """Return the cells of the curve's table, by the title of their column. `solutions` has one entry for each point."""
    points = curve.points
    return {
        "Nodes": [str(point.nodes or UNKNOWN) for point in points],
        tables.ranks_name(curve.device): [str(point.gpus) for point in points],
        "Time to solution": [wall_time(solution) for solution in solutions],
        tables.rate_title(curve.unit): [tables.figure(tables.shown_rate(curve, point)) for point in points],
        "Speedup": [f"{point.speedup:.2f}" for point in points],
        "95% interval": [UNKNOWN, *(tables.span(point.speedup_ci) for point in points[1:])],
        "Efficiency": [f"{point.efficiency:.1%}" for point in points],
        "MFU": [f"{point.mfu:.1%}" if point.mfu else UNKNOWN for point in points],
        "Peak memory": [_peak_memory(point) for point in points],
    }


def _work_sentence(work: str, solutions: Sequence[Option]) -> str:
    """Return the sentence that says which work the times to solution are for, and what they leave out."""
    sentence = f"Time to solution is for {work}."
    left_out = dict.fromkeys(part for solution in solutions for part in solution.leaves_out)
    if left_out:
        sentence += f" Not included: {'; '.join(left_out)}."
    return sentence


def _times_to_solution(curve: Curve, stated: Needs | None) -> tuple[str, list[Option]]:
    """Return an amount of work in words, such as "50 epochs", and its time to solution at each count of GPUs.

    The amount is the one that the user `stated`, if the curve has a rate in its unit. Otherwise it is the first of
    DEFAULT_WORK for which the curve has one. If there is none, return "" and options without times.
    """
    # The planner works on predictions, so express each measured point as one.
    predictions = []
    for point in curve.points:
        batch_size = global_batch(curve, point.gpus, AS_MEASURED)
        predictions.append(replace(as_known(curve, point), global_batch_size=batch_size))
    candidates = list(DEFAULT_WORK)
    if stated and stated.has_work:
        # Drop `at_batch`, which makes the work depend on the batch size. This table is for a fixed amount of work.
        candidates.insert(0, replace(stated, at_batch=None))
    for needs in candidates:
        try:
            steps_only = options(curve, predictions, needs)
            solutions = [
                to_solution(option, prediction, predictions[0], curve, needs)  # This adds the start-up and the pauses.
                for option, prediction in zip(steps_only, predictions, strict=True)
            ]
        except UsageError:  # The curve lacks a figure that this work needs, such as a rate in its unit.
            continue
        return _work_in_words(needs, curve), solutions
    return "", [Option(gpus=prediction.gpus) for prediction in predictions]


def _work_in_words(needs: Needs, curve: Curve) -> str:
    """Return the amount of training that `needs` asks for, with its unit, such as "50 epochs"."""
    is_imported = curve.kind != "measured"
    if needs.epochs and is_imported:  # An imported table's times may not be for an epoch, so avoid that word.
        if needs.epochs == 1:
            return "the work that was timed"
        return f"{needs.epochs:,.10g} times the work that was timed"
    epochs_unit = "epoch" if needs.epochs == 1 else "epochs"
    amounts = {
        "tokens": needs.tokens,
        "samples": needs.samples,
        "hours of audio": needs.audio_hours,
        epochs_unit: needs.epochs,
    }
    return next(f"{amount:,.15g} {unit}" for unit, amount in amounts.items() if amount)


def _peak_memory(point: Point) -> str:
    """Return the point's peak memory as text, with its share of the device's if that is known."""
    peak = point.peak_memory_bytes
    capacity = point.device_memory_bytes
    if not peak:
        return UNKNOWN
    if not capacity:
        return size(peak)
    return f"{size(peak)} of {size(capacity)} ({peak / capacity:.0%})"
