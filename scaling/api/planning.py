"""`plan`."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from scaling.analysis.curves.summary import Curve
from scaling.analysis.findings.codes import Note
from scaling.analysis.forecast.planning import make_plan
from scaling.analysis.forecast.predictions import usual_counts
from scaling.analysis.forecast.recommend import Needs
from scaling.analysis.forecast.step_model import WhatIf, links_of, stated_link
from scaling.api.results import Result
from scaling.api.sources import Location, path_of, read_finished, read_source
from scaling.config.amounts import read_bandwidth, read_counts, read_duration, read_positive, read_share, read_whole
from scaling.config.flags import Amount, at_most_one, one_of, read_flag, table_options
from scaling.console import say
from scaling.errors import UsageError, explaining_os_errors
from scaling.paths import last_study
from scaling.record.spec import COMPRESSIONS
from scaling.report.exports import worded
from scaling.report.plan_text import counts_of, plan_sections


@explaining_os_errors()
def plan(
    source: Location | None = None,
    *,
    gpus: Iterable[int] | int | str | None = None,
    curve: str | int | None = None,
    samples: Amount = None,
    audio_hours: Amount = None,
    epochs: Amount = None,
    min_efficiency: Amount = None,
    deadline: str | None = None,
    budget: Amount = None,
    gpu_hours: Amount = None,
    price: Amount = None,
    bandwidth: str | None = None,
    link: Location | None = None,
    local_bandwidth: str | None = None,
    gpus_per_node: Amount = None,
    batch_size: Amount = None,
    compression: str | None = None,
    **table: Any,
) -> Result:
    """Predicts counts that were not measured, and recommends one. The keywords are the command's flags."""
    at_most_one(samples=samples, audio_hours=audio_hours, epochs=epochs)
    at_most_one(bandwidth=bandwidth, link=link)
    needs = Needs(
        samples=read_flag("samples", samples, read_positive),
        audio_hours=read_flag("audio_hours", audio_hours, read_positive),
        epochs=read_flag("epochs", epochs, read_positive),
        min_efficiency=read_flag("min_efficiency", min_efficiency, read_share),
        deadline_s=read_flag("deadline", deadline, read_duration),
        budget=read_flag("budget", budget, read_positive),
        max_gpu_hours=read_flag("gpu_hours", gpu_hours, read_positive),
        price=read_flag("price", price, read_positive),
    )
    summary = read_finished(last_study() if source is None else path_of(source), table_options(table)).summary
    chosen = _choose(summary.curves, read_flag("curve", curve, str))
    counts = read_flag("gpus", gpus, read_counts) or usual_counts(chosen)

    per_node, between, within = read_flag("gpus_per_node", gpus_per_node, read_whole), None, None
    if link:
        between, within, its_per_node = links_of(read_source(path_of(link)).summary.curves, chosen)
        if not between and not within:
            raise UsageError(f"{link} has no all-reduce that shows a bandwidth. Try: python -m scaling.run model=link")
        per_node = per_node or (None if chosen.gpus_per_node else its_per_node)
    if rate := read_flag("bandwidth", bandwidth, read_bandwidth):
        between = stated_link(chosen, rate, between_nodes=True)
        if max(*counts, chosen.points[-1].gpus) <= (per_node or chosen.gpus_per_node or math.inf):
            within = stated_link(chosen, rate, between_nodes=False)
    if rate := read_flag("local_bandwidth", local_bandwidth, read_bandwidth):
        within = stated_link(chosen, rate, between_nodes=False)
    batch = read_flag("batch_size", batch_size, read_whole)
    what_if = WhatIf(between, within, per_node, batch, read_flag("compression", compression, one_of(COMPRESSIONS)))

    made = make_plan(chosen, counts, what_if, needs)
    if summary.excluded:
        made.notes.append(Note.LEFT_OUT(launches=len(summary.excluded)))
    return Result(made, plan_sections(made), [worded(one) | worded(option) for one, option in counts_of(made)])


def _choose(curves: Sequence[Curve], wanted: str | None) -> Curve:
    listed = "; ".join(f"{number}: {curve.label}" for number, curve in enumerate(curves, start=1))
    if wanted is None:
        chosen = max(reversed(curves), key=lambda curve: len(curve.points))
        if len(curves) > 1:
            say(f'Planning for "{chosen.label}". Choose another curve with --curve ({listed}).')
        return chosen
    exact = [curve for number, curve in enumerate(curves, start=1) if wanted in (curve.label, str(number))]
    matches = exact or [curve for curve in curves if wanted in curve.label]
    if len(matches) != 1:
        raise UsageError(f"--curve {wanted} fits {len(matches)} curves. Choose from {listed}.")
    return matches[0]
