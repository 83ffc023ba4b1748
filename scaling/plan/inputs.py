"""From `plan`'s flags and a summary to a plan. `summarize` makes a stored request's plan again in the same way."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from scaling.analysis.convergence.build import of_runs, of_study
from scaling.analysis.curves.labels import differing_fields
from scaling.analysis.curves.summary import Curve, Summary
from scaling.analysis.curves.variants import variants
from scaling.analysis.forecast.batches import siblings_of
from scaling.analysis.forecast.links import (
    Link,
    logged_link,
    measured_links,
    of_kind,
    sent_in,
    shows_bandwidth,
    stated_link,
)
from scaling.analysis.forecast.options import Needs
from scaling.analysis.forecast.planning import Ask, Plan, make_plan
from scaling.analysis.forecast.predictions import usual_counts
from scaling.analysis.forecast.step_model import WhatIf
from scaling.analysis.forecast.target import Target
from scaling.analysis.remarks import Remark
from scaling.config import amounts
from scaling.config.flags import at_most_one, one_of, read_flag
from scaling.console import say
from scaling.errors import UsageError
from scaling.importers.convergence import read_runs
from scaling.importers.nccl_tests import read_sweeps
from scaling.interface.sources import left_out_notes, path_of, read_source
from scaling.plan.notes import LoggedLink
from scaling.plan.overheads import read_pauses, read_startup
from scaling.record.spec import COMPRESSIONS
from scaling.record.store import load_runs

MOST_LISTED = 12
AN_UPDATE_CHANGES = {"code_hash", "driver", "torch"}
READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("samples", "tokens"), amounts.read_amount),
    **dict.fromkeys(("audio_hours", "epochs", "budget", "gpu_hours", "price"), amounts.read_positive),
    **dict.fromkeys(("runs", "gpus_per_node", "batch_size"), amounts.read_whole),
    **dict.fromkeys(("bandwidth", "local_bandwidth"), amounts.read_bandwidth),
    "margin": amounts.read_margin,
    "min_efficiency": amounts.read_share,
    "startup": read_startup,
    "deadline": amounts.read_duration,
    "gpus": amounts.read_counts,
    "compression": one_of(COMPRESSIONS),
    "curve": str,
    "convergence": path_of,
}

Flags = Mapping[str, Any]


def read_flags(given: Flags) -> dict[str, Any]:
    flags: dict[str, Any] = {name: read_flag(name, given.get(name), read) for name, read in READERS.items()}
    at_most_one(**{name: flags[name] for name in ("tokens", "samples", "audio_hours", "epochs")})
    at_most_one(bandwidth=flags["bandwidth"], link=given.get("link") or None)
    flags["pause"] = read_pauses(given.get("pause") or ())
    return flags | {"link": [Path(path) for path in given.get("link") or ()]}


def plan_for(summary: Summary, flags: Flags) -> Plan:
    same = ("samples", "audio_hours", "epochs", "tokens", "runs", "margin", "min_efficiency", "budget", "price")
    needs = Needs(
        **{name: flags[name] for name in same},
        deadline_s=flags["deadline"],
        max_gpu_hours=flags["gpu_hours"],
        startup_s=flags["startup"],
        pauses=flags["pause"],
    )
    asks, notes = dict[str, Ask](), dict[str, list[Remark]]()
    target = read_target(flags["convergence"]) if flags["convergence"] else None
    for curve in _choose(summary.curves, flags["curve"]):
        siblings, batch = siblings_of(curve, summary.curves), flags["batch_size"]
        if target and batch and not (curve.work or curve.batch_size or curve.scaling == "strong"):
            curve, batch = replace(curve, batch_size=batch, scaling="weak"), None  # it says what the table does not
        if batch and siblings:  # one of them stands for all
            curve = min(siblings, key=lambda one: abs((one.batch_size or 0) - flags["batch_size"]))
            batch = None if curve.batch_size == batch else batch
        if curve.label not in asks:
            counts, notes[curve.label] = flags["gpus"] or usual_counts(curve), []
            asks[curve.label] = Ask(curve, counts, _what_if(curve, counts, batch, flags, notes[curve.label]), siblings)
    plan = make_plan(list(asks.values()), needs, target)
    plan.notes.extend([*notes[plan.label], *left_out_notes(summary)])
    return plan


def read_target(path: Path) -> Target:
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give --convergence a study of scaling.converge, or a table.")
    known = of_study(load_runs(path)) if path.is_dir() else of_runs(*read_runs(path), path.name)
    if not known:
        raise UsageError(f"{path} has no training runs. Make them with python -m scaling.converge.")
    if not known[1]:
        raise UsageError(f"In {path}, fewer than two batch sizes reached the target. Run more, or for longer.")
    return Target(known[1], known[0])


def _what_if(curve: Curve, counts: Sequence[int], batch: int | None, flags: Flags, notes: list[Remark]) -> WhatIf:
    links = [link for path in flags["link"] for link in _links_in(path, curve, notes)]
    between, within, per_node = of_kind(links, True), of_kind(links, False), flags["gpus_per_node"]
    if between and not per_node and not curve.gpus_per_node:
        per_node = max(one.per_node or 1 for one in links)
    if rate := flags["bandwidth"]:
        between = (stated_link(curve, rate, across=True),)
        if max(*counts, curve.points[-1].gpus) <= (per_node or curve.gpus_per_node or math.inf):
            within = (stated_link(curve, rate, across=False),)
    if rate := flags["local_bandwidth"]:
        within = (stated_link(curve, rate, across=False),)
    return WhatIf(between, within, per_node, batch, flags["compression"])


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
    size = max(sent_in(planned), default=1)
    for (ranks, nodes), link in zip(sweeps, links, strict=True):
        sent, largest = link.at(size, ranks), link.at(link.sizes[-1], ranks)
        if size > largest.bytes and not shows_bandwidth(largest):
            raise UsageError(
                f"{path} ends at {largest.bytes:,} bytes, which take little more than the latency, and this model "
                f"sends {size:,}. Run all_reduce_perf with larger sizes, as with -b 8 -e 1G -f 2."
            )
        notes.append(LoggedLink(name=path.name, ranks=ranks, nodes=nodes, sent=sent, largest=largest))
    return links


def _choose(curves: Sequence[Curve], wanted: str | None) -> list[Curve]:
    """The one that is named, or else the one with the most points and its variants."""
    listed = "; ".join(f"{number}: {curve.label}" for number, curve in enumerate(curves[:MOST_LISTED], start=1))
    listed += f"; and {len(curves) - MOST_LISTED} more" * (len(curves) > MOST_LISTED)
    if wanted is None:
        longest = max(reversed(curves), key=lambda curve: len(curve.points))
        group = next(group for group in variants(curves) if any(curve is longest for curve in group))
        group = [curve for place, curve in enumerate(group) if not _is_outdated(curve, group[place + 1 :])]
        if len(group) < len(curves):
            chosen = ", ".join(f'"{curve.label}"' for curve in group[:MOST_LISTED])
            say(f"Planning for {chosen}. Choose another curve with --curve ({listed}).")
        return group
    names = [(curve, (curve.label, curve.full_label or "", str(place))) for place, curve in enumerate(curves, start=1)]
    matches = [curve for curve, its in names if wanted in its]
    for place in (0, 1):
        matches = matches or [curve for curve, its in names if wanted in its[place]]
    if len(matches) != 1 and not (matches and len(siblings_of(matches[0], matches)) == len(matches)):  # or batch sizes
        raise UsageError(f"--curve {wanted} fits {len(matches)} curves. Choose from {listed}.")
    return matches


def _is_outdated(curve: Curve, later: Sequence[Curve]) -> bool:
    """Nobody can ask for last month's code or driver."""
    updates = [one for one in later if set(differing_fields(curve.work, one.work)) <= AN_UPDATE_CHANGES]
    return bool(curve.work) and any(
        one.named == curve.named and len(one.points) >= len(curve.points) for one in updates
    )
