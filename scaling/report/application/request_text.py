"""The section of an application that asks for the time: the total, its table, and a paragraph for each kind of run."""

import math
from collections.abc import Sequence

from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast.costs import efficiency_floor
from scaling.analysis.forecast.options import MEASURED, Pause
from scaling.analysis.forecast.request import Request, RequestRow
from scaling.analysis.forecast.solution import STARTUP
from scaling.analysis.phrases import counted, joined
from scaling.analysis.units import duration, size
from scaling.record.spec import count_of
from scaling.report.application.amounts import stated_time, work_in_words
from scaling.report.application.curve_tables import peak_memory
from scaling.report.application.request_table import formula, hours_text, hours_unit, request_table, total_text
from scaling.report.application.statements import each_once
from scaling.report.prose import listed
from scaling.report.sections import Section

METHODS = {"step model": "a model of a step's computing and communication", "law": "the trend of the timed counts"}


def request_section(request: Request, curves: Sequence[Curve], labels: Sequence[str]) -> Section:
    """Return the request. `curves` has one for each row, and `labels` say what kind of figures it rests on."""
    pairs = list(zip(request.rows, curves, strict=True))
    lines = [formula(request)]
    for row, curve in pairs:
        sentences = [*_run_sentences(row), *_prediction_sentences(row, curve), *_overhead_sentences(row, curve)]
        sentences += _resource_sentences(row, curve)
        name = f"{row.kind.name}: " if len(pairs) > 1 else ""
        lines.append(name + " ".join(sentences))
    uncertainty = each_once({row.kind.name: _left_out_sentences(row) for row in request.rows})
    slowest_hours = request.slowest_hours()
    if slowest_hours:
        slowest = f"{hours_text(request, slowest_hours)} {hours_unit(request)}"
        uncertainty.append(f"At the slow end of the intervals, the total is {slowest}.")
    if len({curve.device_name for curve in curves if curve.device_name}) > 1:
        uncertainty.append("The total adds up hours on different hardware, which the sections below name.")
    lines.append(" ".join(uncertainty))
    opening = " ".join([total_sentence(request), *labels])
    return Section("The request", opening, [request_table(request)], [line for line in lines if line])


def total_sentence(request: Request) -> str:
    """Return the sentence that asks for the total."""
    bound = "at least " if request.is_lower_bound else ""
    runs = counted(sum(row.runs for row in request.rows), "training run")
    text = f"We request {bound}{total_text(request)} {hours_unit(request)} for {runs}"
    if request.margin:
        text += f", including a margin of {100 * request.margin:.10g}%"
    return f"{text}."


def _run_sentences(row: RequestRow) -> list[str]:
    """Return the sentences on a run's work, its count and the reason for that, its time and its cost."""
    kind = row.kind
    needs = kind.needs
    option = row.option
    where = count_of(row.prediction.gpus, kind.device)
    if row.prediction.nodes:
        where += f" in {counted(row.prediction.nodes, 'node')}"
    if len(kind.counts) > 1:
        where += f", with the variant “{kind.label}”"
    if row.prediction.global_batch_size:
        where += f", at a global batch of {row.prediction.global_batch_size:,}"
    subject = "The run" if row.runs == 1 else "Each run"
    purpose = " to reach the target" if kind.to_target else ""
    sentences = [f"{subject} trains for {work_in_words(needs, option.work_factor or 1.0)}{purpose}, on {where}."]

    bound = "at least " if option.leaves_out else ""
    time = f"It takes {bound}{duration(row.wall_s)}"
    if needs.deadline_s:
        time += f", against a deadline of {stated_time(needs.deadline_s)}"
    sentences.append(f"{time}.")
    if len(kind.counts[kind.label]) > 1 and option.efficiency:
        efficiency = "efficiency to the target" if kind.to_target else "parallel efficiency"
        sentences.append(f"Its {efficiency} is {option.efficiency:.0%}{_reason_clause(row)}.")
    if option.at_risk:
        sentences.append(f"At the slow end of its interval, it would miss the {joined(option.at_risk, ' and the ')}.")
    if option.cost and needs.price:
        unit = "rank-hour" if kind.device == "cpu" else "GPU-hour"
        margin = ", with the margin" if needs.margin else ""
        cost = f"{bound}{option.cost * needs.times:,.2f}"
        sentences.append(f"At {needs.price:,.10g} a {unit}, the cost of {counted(row.runs, 'run')} is {cost}{margin}.")
    return sentences


def _reason_clause(row: RequestRow) -> str:
    """Return the clause that says why the count was chosen, or "" if the applicant fixed it."""
    needs = row.kind.needs
    if needs.only_gpus and len(needs.only_gpus) == 1:
        return ""
    limits = []
    floor = efficiency_floor(needs)
    if needs.deadline_s:
        limits.append("meets the deadline")
    if floor:
        limits.append(f"keeps an efficiency of {floor:.0%}")
    if needs.budget or needs.max_gpu_hours:
        limits.append("keeps our budget")
    best = "cheapest" if needs.deadline_s else "fastest"
    clause = f", and of the counts that we considered this is the {best}"
    return f"{clause} that {listed(limits)}" if limits else clause


def _prediction_sentences(row: RequestRow, curve: Curve) -> list[str]:
    """Return the sentences that say how the run's rate was predicted and how that was tested, or [] if it was timed."""
    if row.prediction.basis in MEASURED:
        return []
    largest = count_of(curve.points[-1].gpus, curve.device)
    method = METHODS[row.prediction.basis or ""]
    sentences = [f"Its rate is a prediction, by {method}. The largest count that was timed is {largest}."]
    test = row.kind.self_test
    if test:
        sentence = (
            f"As a test, we predicted the speedup on {count_of(test.gpus, curve.device)} from the smaller counts"
            f"{' and its own all-reduce' if test.used_its_link else ''}, and got {test.predicted_speedup:.2f} against "
            f"an actual {test.measured_speedup:.2f}"
        )
        sentences.append(f"{sentence}." if test.held else f"{sentence}, which lay outside the predicted interval.")
    return sentences


def _overhead_sentences(row: RequestRow, curve: Curve) -> list[str]:
    """Return the sentences that say where a run's start-up and pauses come from."""
    needs = row.kind.needs
    allowed = [_pause_in_words(pause) for pause in needs.pauses or ()]
    if needs.startup_s:
        allowed.insert(0, f"{stated_time(needs.startup_s)} for start-up")
    sentences = []
    if allowed:
        sentences.append(f"We allow {listed(allowed)}.")
    if needs.startup_s is None and STARTUP not in row.option.leaves_out:
        sentences.append("The start-up is as we measured it.")
    if all(point.pause_s for point in curve.points):
        sentences.append("The time a step includes the regular pauses that we measured.")
    return sentences


def _pause_in_words(pause: Pause) -> str:
    period = stated_time(pause.every_s) if pause.every_s else f"{pause.every_steps:,} steps"
    return f"a pause of {stated_time(pause.pause_s)} every {period}"


def _left_out_sentences(row: RequestRow) -> list[str]:
    """Return the sentence that says why a run's time is a lower bound, or [] if it is none."""
    if not row.option.leaves_out:
        return []
    return [f"The time is a lower bound, since it leaves out {listed(row.option.leaves_out, ', and ')}."]


def _resource_sentences(row: RequestRow, curve: Curve) -> list[str]:
    """Return the sentences on memory and on the size of a checkpoint, from the nearest count that showed each."""
    nearest_first = sorted(curve.points, key=lambda point: abs(math.log(point.gpus / row.prediction.gpus)))
    with_memory = next((point for point in nearest_first if point.peak_memory_bytes), None)
    if with_memory:
        what = "resident memory of a rank" if curve.device == "cpu" else "memory that tensors took on a GPU"
        sentences = [f"The peak {what} was {peak_memory(with_memory)}, on {count_of(with_memory.gpus, curve.device)}."]
    else:
        sentences = ["The timings do not give the peak memory."]
    checkpoint_bytes = next((point.checkpoint_bytes for point in nearest_first if point.checkpoint_bytes), None)
    if checkpoint_bytes:
        sentences.append(f"A checkpoint takes at least {size(checkpoint_bytes)}, the largest that we saw written.")
    return sentences
