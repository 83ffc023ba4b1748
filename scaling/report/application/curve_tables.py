"""A curve's section of an application: how it was measured, and its table."""

from collections.abc import Sequence
from dataclasses import replace

from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.caveats import is_void
from scaling.analysis.forecast.costs import options
from scaling.analysis.forecast.options import MEASURED, Needs, Option
from scaling.analysis.forecast.predictions import Prediction, as_known, global_batch
from scaling.analysis.forecast.request import PlannedCount, RunKind
from scaling.analysis.forecast.solution import to_solution
from scaling.analysis.forecast.step_model import AS_MEASURED
from scaling.analysis.forecast.target import UNREACHED
from scaling.analysis.units import size
from scaling.errors import UsageError
from scaling.report import tables
from scaling.report.application.amounts import work_in_words
from scaling.report.forecast_text import wall_time
from scaling.report.prose import listed
from scaling.report.sections import Section, Table
from scaling.report.tables import UNKNOWN

# Without stated work, the times to solution are for the first of these that the curve has a rate for.
DEFAULT_WORK = (Needs(epochs=1), Needs(tokens=1e9), Needs(samples=1e6))
NO_TIMES = "We give no times or speedups, for the reason stated under “Assumptions and limits”."


def planned_section(heading: str, method: str, curve: Curve, kind: RunKind) -> Section:
    """Return the section of a curve that a plan covers. Its times, speedups and efficiencies are the plan's.

    Predictions are shown up to the count that is requested.
    """
    if is_void(curve):
        return measured_section(heading, method, curve, with_times=False)
    requested_gpus = kind.chosen.prediction.gpus if kind.chosen else 0
    measured_gpus = {point.gpus for point in curve.points}
    counts = [
        count
        for count in kind.counts[curve.label]
        if count.prediction.gpus in measured_gpus or count.prediction.gpus <= requested_gpus
    ]
    lines = []
    if kind.needs.has_work:
        work = work_in_words(kind.needs)
        if kind.to_target:
            work = "training to the target"
        said = kind.chosen.option.leaves_out if kind.chosen else ()  # The request says this much.
        lines.append(_time_sentence(f"one run of {work}", counts, said))
    return Section(heading, method, [_table(curve, counts, to_target=kind.to_target)], lines)


def measured_section(heading: str, method: str, curve: Curve, *, with_times: bool) -> Section:
    """Return the section of a curve that no plan covers. `with_times` adds those for a default amount of work."""
    predictions = [
        replace(as_known(curve, point), global_batch_size=global_batch(curve, point.gpus, AS_MEASURED))
        for point in curve.points
    ]
    counts = [PlannedCount(each, Option(gpus=each.gpus, efficiency=each.efficiency)) for each in predictions]
    lines = []
    if is_void(curve):
        lines.append(NO_TIMES)
    elif with_times:
        for needs in DEFAULT_WORK:
            try:
                counts = _timed(curve, predictions, needs)
            except UsageError:  # The curve has no rate in this unit.
                continue
            is_tables_own_work = needs.epochs and curve.kind != "measured"  # Its times may not be of an epoch.
            work = "the work that the table timed" if is_tables_own_work else work_in_words(needs)
            lines.append(_time_sentence(work, counts, already_said=()))
            break
    return Section(heading, method, [_table(curve, counts, to_target=False)], lines)


def peak_memory(point: Point | None) -> str:
    """Return the point's peak memory as text, with its share of the device's if that is known."""
    if not point or not point.peak_memory_bytes:
        return UNKNOWN
    peak = point.peak_memory_bytes
    capacity = point.device_memory_bytes
    if not capacity:
        return size(peak)
    return f"{size(peak)} of {size(capacity)} ({peak / capacity:.0%})"


def _timed(curve: Curve, predictions: Sequence[Prediction], needs: Needs) -> list[PlannedCount]:
    """Return each count with the time to solution of that work. Raise UsageError if the curve has no rate for it."""
    steps_only = options(curve, predictions, needs)
    return [
        PlannedCount(prediction, to_solution(option, prediction, predictions[0], curve, needs))
        for option, prediction in zip(steps_only, predictions, strict=True)
    ]


def _time_sentence(work: str, counts: Sequence[PlannedCount], already_said: Sequence[str]) -> str:
    """Return the sentences that say which work the times to solution are for, and what they leave out."""
    sentence = f"Time to solution is for {work}."
    left_out = dict.fromkeys(part for count in counts for part in count.option.leaves_out if part not in already_said)
    if left_out:
        also = " also" if already_said else ""
        sentence += f" Where it says “at least”, it{also} leaves out {listed(list(left_out), ', and ')}."
    return sentence


def _table(curve: Curve, counts: Sequence[PlannedCount], *, to_target: bool) -> Table:
    """Return the table of the counts, without the columns that are unknown or that would mean nothing."""
    rows = [_cells(curve, count, to_target=to_target) for count in counts]
    left_out = set()
    if all(count.prediction.basis in MEASURED for count in counts):
        left_out.add("Basis")
    if is_void(curve) or len(counts) == 1:
        left_out |= {"Speedup", "Interval", "Efficiency", "Efficiency to target"}
    return tables.known_columns({title: [row[title] for row in rows] for title in rows[0] if title not in left_out})


def _cells(curve: Curve, count: PlannedCount, *, to_target: bool) -> dict[str, str]:
    """Return one row of the table, by the titles of the columns."""
    prediction = count.prediction
    option = count.option
    is_known = prediction.basis in MEASURED
    point = next((point for point in curve.points if is_known and point.gpus == prediction.gpus), None)
    is_baseline = prediction.gpus == curve.baseline_gpus
    rate = prediction.tokens_per_s if curve.unit == "tokens" else prediction.samples_per_s
    cells = {
        "Nodes": str(prediction.nodes or UNKNOWN),
        tables.ranks_name(curve.device): str(prediction.gpus),
        "Basis": str(prediction.basis) if is_known else "predicted",
        tables.rate_title(curve.unit): tables.figure(rate),
        "Speedup": f"{prediction.speedup:.2f}",
        "Interval": UNKNOWN if is_baseline else tables.span(prediction.speedup_interval),
    }
    efficiency = f"{option.efficiency:.1%}" if option.efficiency else UNKNOWN
    if to_target:
        cells["Global batch"] = f"{prediction.global_batch_size:,}" if prediction.global_batch_size else UNKNOWN
        cells["Efficiency to target"] = UNKNOWN if UNREACHED in option.misses else efficiency
    else:
        cells["Efficiency"] = efficiency
    cells["Time to solution"] = "not reached" if UNREACHED in option.misses else wall_time(option)
    cells["MFU"] = f"{point.mfu:.1%}" if point and point.mfu else UNKNOWN
    cells["Peak memory"] = peak_memory(point)
    return cells
