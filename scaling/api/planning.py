"""`plan`."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from scaling.analysis.curves.summary import Curve
from scaling.analysis.findings.codes import Note, Remark
from scaling.analysis.forecast.batches import kin_of
from scaling.analysis.forecast.links import Link, logged_link, measured_links, of_kind, stated_link
from scaling.analysis.forecast.planning import make_plan
from scaling.analysis.forecast.predictions import usual_counts
from scaling.analysis.forecast.recommend import Needs
from scaling.analysis.forecast.step_model import WhatIf
from scaling.api.results import Result
from scaling.api.sources import Location, distinct, path_of, read_finished, read_source
from scaling.config.amounts import read_bandwidth, read_counts, read_duration, read_positive, read_share, read_whole
from scaling.config.flags import Amount, at_most_one, one_of, read_flag, table_options
from scaling.console import say
from scaling.errors import UsageError, explaining_os_errors
from scaling.importers.nccl_tests import read_sweeps
from scaling.paths import last_study
from scaling.record.spec import COMPRESSIONS
from scaling.report.exports import worded
from scaling.report.plan_text import counts_of, plan_sections

MOST_LISTED = 12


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
    link: Location | Sequence[Location] | None = None,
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
    batch = read_flag("batch_size", batch_size, read_whole)
    chosen = _choose(summary.curves, read_flag("curve", curve, str), batch)
    kin = kin_of(chosen, summary.curves)
    if same := [one for one in kin if one.batch_size == batch]:
        chosen, batch = same[0], None
    counts = read_flag("gpus", gpus, read_counts) or usual_counts(chosen)

    per_node, links, notes = read_flag("gpus_per_node", gpus_per_node, read_whole), list[Link](), list[Remark]()
    for path in distinct([link] if link else []):
        links += _links_in(path, chosen, notes)
    between, within = of_kind(links, True), of_kind(links, False)
    if between and not per_node and not chosen.gpus_per_node:
        per_node = max(one.per_node or 1 for one in (*between, *within))
    if rate := read_flag("bandwidth", bandwidth, read_bandwidth):
        between = (stated_link(chosen, rate, across=True),)
        if max(*counts, chosen.points[-1].gpus) <= (per_node or chosen.gpus_per_node or math.inf):
            within = (stated_link(chosen, rate, across=False),)
    if rate := read_flag("local_bandwidth", local_bandwidth, read_bandwidth):
        within = (stated_link(chosen, rate, across=False),)
    what_if = WhatIf(between, within, per_node, batch, read_flag("compression", compression, one_of(COMPRESSIONS)))

    made = make_plan(chosen, counts, what_if, needs, kin)
    made.notes.extend([*notes, *([Note.LEFT_OUT(launches=len(summary.excluded))] if summary.excluded else [])])
    return Result(made, plan_sections(made), [worded(one) | worded(option) for one, option in counts_of(made)])


def _links_in(path: Path, planned: Curve, notes: list[Remark]) -> list[Link]:
    """Of a study or a log. A log also gets a note that says how it was read."""
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give --link a study's folder, or an nccl-tests log.")
    if path.is_dir():
        if links := [link for curve in read_source(path).summary.curves for link in measured_links(curve, planned)]:
            return links
        raise UsageError(f"{path} has no all-reduce that shows a bandwidth. Try: python -m scaling.run model=link")
    sweeps = {(sweep.ranks, sweep.nodes): sweep for sweep in read_sweeps(path)}  # of repeats, the last
    links = list(map(logged_link, sweeps.values()))
    size = max((bucket.bytes for bucket in planned.gradient_buckets), default=1)
    for (ranks, nodes), link in zip(sweeps, links, strict=True):
        sent, largest = link.at(size, ranks), link.at(link.sizes[-1], ranks)
        notes.append(Note.LOGGED_LINK(name=path.name, ranks=ranks, nodes=nodes, sent=sent, largest=largest))
    return links


def _choose(curves: Sequence[Curve], wanted: str | None, batch: int | None) -> Curve:
    listed = "; ".join(f"{number}: {curve.label}" for number, curve in enumerate(curves[:MOST_LISTED], start=1))
    listed += f"; and {len(curves) - MOST_LISTED} more" * (len(curves) > MOST_LISTED)
    if wanted is None:
        of_that_batch = [curve for curve in curves if batch and curve.series and curve.batch_size == batch]
        chosen = max(reversed(of_that_batch or curves), key=lambda curve: len(curve.points))
        if len(curves) > 1:
            say(f'Planning for "{chosen.label}". Choose another curve with --curve ({listed}).')
        return chosen
    exact = [curve for number, curve in enumerate(curves, start=1) if wanted in (curve.label, str(number))]
    matches = exact or [curve for curve in curves if wanted in curve.label]
    if batch and matches and len(kin_of(matches[0], matches)) == len(matches):  # --batch-size chooses among them
        return matches[0]
    if len(matches) != 1:
        raise UsageError(f"--curve {wanted} fits {len(matches)} curves. Choose from {listed}.")
    return matches[0]
