"""From `plan`'s flags and a summary to a plan: choose the curves, and read the files that the flags name.

`summarize` makes a stored request's plan again in the same way.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from scaling.analysis.convergence.build import of_runs, of_study
from scaling.analysis.convergence.notes import FirstLossesDiffer
from scaling.analysis.curves.audio import AudioStated, with_clip_length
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
from scaling.analysis.forecast.predictions import default_counts
from scaling.analysis.forecast.step_model import WhatIf
from scaling.analysis.forecast.target import Target
from scaling.analysis.remarks import Remark
from scaling.console import say_wrapped
from scaling.errors import UsageError
from scaling.importers.convergence import read_runs
from scaling.importers.nccl_tests import read_sweeps
from scaling.interface.sources import left_out_notes, read_source
from scaling.plan.answer_parts import answer_of
from scaling.plan.flags import PlanFlags
from scaling.plan.forecasts import Variant
from scaling.plan.notes import LoggedLink, StatedConditions
from scaling.plan.planning import Plan, make_plan
from scaling.record.store import load_runs

MAX_LISTED = 12  # The curves that a message names.
SOFTWARE_FIELDS = {"code_hash", "driver", "torch"}  # The fields of a curve's work that a software update changes.


def plan_for(summary: Summary, flags: PlanFlags, *, quiet: bool = False) -> Plan:
    """Return the plan that the flags ask for on the summary's curves, with its answer.

    Each chosen curve becomes a variant: one way to run the job, with the GPU counts and the what-if conditions to
    predict it for. The plan compares the variants. Unless `quiet`, tell the user if the default leaves a curve out.
    """
    target = read_target(flags.convergence) if flags.convergence else None
    if flags.audio_s_per_sample:
        summary = with_clip_length(summary, flags.audio_s_per_sample)
    planned: dict[str, Variant] = {}
    link_notes: dict[str, list[Remark]] = {}
    curves = _choose_curves(summary.curves, flags.curve)
    if not (quiet or flags.curve) and len(curves) < len(summary.curves):
        labels = ", ".join(f'"{curve.label}"' for curve in curves[:MAX_LISTED])
        say_wrapped(f"Planning for {labels}. Choose another curve with --curve ({_numbered_labels(summary.curves)}).")
    for chosen in curves:
        siblings = siblings_of(chosen, summary.curves)  # The same workload at each of a table's batch sizes.
        curve, other_batch = _at_batch_size(chosen, siblings, flags.batch_size, to_target=target is not None)
        if curve.label in planned:  # Several batch sizes of a table have led to the same curve.
            continue
        counts = flags.gpus or flags.only_gpus or default_counts(curve)
        links, link_notes[curve.label] = _read_links(flags.link or [], curve)
        what_if = replace(_what_if(curve, counts, links, flags), batch_size=other_batch)
        planned[curve.label] = Variant(curve, counts, what_if, siblings)
    plan = make_plan(list(planned.values()), flags.needs(), target)
    plan.notes.extend([*link_notes[plan.label], *left_out_notes(summary)])
    if flags.bandwidth or flags.local_bandwidth or flags.compression:
        plan.notes.append(StatedConditions(flags.bandwidth, flags.local_bandwidth, flags.compression))
    if flags.audio_s_per_sample:
        plan.notes.append(AudioStated(flags.audio_s_per_sample))
    return replace(plan, answer=answer_of(summary, plan))


def read_target(path: Path) -> Target:
    """Read the training runs in a study of `converge` or in a table, and fit how their work grows with the batch.

    The work is the amount of training that reaches the target quality. Raise UsageError unless runs at two batch sizes
    or more reached it.
    """
    if not path.exists():
        raise UsageError(f"{path} does not exist. Give --convergence a study of scaling.converge, or a table.")
    if path.is_dir():
        runs_and_law = of_study(load_runs(path))
    else:
        runs, unit = read_runs(path)
        runs_and_law = of_runs(runs, unit, source=path.name)
    if not runs_and_law:
        raise UsageError(f"{path} has no training runs. Make them with python -m scaling.converge.")
    convergence, law = runs_and_law
    if isinstance(convergence.message, FirstLossesDiffer):
        raise UsageError(f"{path}: {convergence.message.text()}")
    if not law:
        raise UsageError(f"In {path}, fewer than two batch sizes reached the target. Run more, or for longer.")
    return Target(law, convergence)


def _at_batch_size(
    curve: Curve, siblings: Sequence[Curve], batch_size: int | None, *, to_target: bool
) -> tuple[Curve, int | None]:
    """Return the curve to plan with for --batch-size, and the batch size to convert its figures to.

    The second value is None if no conversion is needed. `siblings` are the curves of the same imported table at each of
    its batch sizes, and the nearest is chosen. `to_target` says that the plan goes by the time to a training target,
    for which it must know the global batch.
    """
    if not batch_size:
        return curve, None
    # A study has its batch among its settings (`work`). Under strong scaling, the global batch is the same throughout.
    tells_its_batch = curve.work or curve.batch_size or curve.scaling == "strong"
    if to_target and not tells_its_batch:  # The flag then supplies what the table does not say.
        return replace(curve, batch_size=batch_size, scaling="weak"), None
    if not siblings:
        return curve, batch_size
    nearest = min(siblings, key=lambda sibling: abs((sibling.batch_size or 0) - batch_size))
    if nearest.batch_size == batch_size:
        return nearest, None
    return nearest, batch_size


def _what_if(curve: Curve, counts: Sequence[int], links: Sequence[Link], flags: PlanFlags) -> WhatIf:
    """Return the conditions to predict for: the network links, the size of a node, and the gradient compression.

    `links` were read from --link. A bandwidth that a flag states replaces the link of the same kind.
    """
    between_nodes = of_kind(links, across=True)
    within_node = of_kind(links, across=False)
    per_node = flags.gpus_per_node
    node_size_is_known = per_node or curve.gpus_per_node
    if between_nodes and not node_size_is_known:  # Take it from the nodes on which the links were measured.
        per_node = max(link.per_node or 1 for link in links)
    if flags.bandwidth:
        between_nodes = (stated_link(curve, flags.bandwidth, across=True),)
        largest_count = max(*counts, curve.points[-1].gpus)
        all_fit_one_node = largest_count <= (per_node or curve.gpus_per_node or math.inf)
        if all_fit_one_node:  # The flag would have no effect, unless it is meant for the link within the node.
            within_node = (stated_link(curve, flags.bandwidth, across=False),)
    if flags.local_bandwidth:
        within_node = (stated_link(curve, flags.local_bandwidth, across=False),)
    return WhatIf(between_nodes, within_node, per_node, compression=flags.compression)


def _read_links(paths: Sequence[Path], planned: Curve) -> tuple[list[Link], list[Remark]]:
    """Return the network links in those studies and nccl-tests logs, and notes that say how the logs were read."""
    links: list[Link] = []
    notes: list[Remark] = []
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist. Give --link a study's folder, or an nccl-tests log.")
        if path.is_dir():
            links += _links_in_study(path, planned)
            continue
        # A sweep is one table of all-reduce times by message size. Of several on the same layout, the last one counts.
        sweeps = {(sweep.ranks, sweep.nodes): sweep for sweep in read_sweeps(path)}
        for (ranks, nodes), sweep in sweeps.items():
            link = logged_link(sweep)
            notes.append(_check_and_describe_link(path, link, ranks, nodes, planned))
            links.append(link)
    return links, notes


def _links_in_study(folder: Path, planned: Curve) -> list[Link]:
    """Return the network links that a study measured well enough for the planned curve. Refuse a study with none."""
    links = []
    for curve in read_source(folder).summary.curves:
        links += measured_links(curve, planned)
    if not links:
        raise UsageError(f"{folder} has no all-reduce that shows a bandwidth. Try: python -m scaling.run model=link")
    return links


def _check_and_describe_link(log: Path, link: Link, ranks: int, nodes: int, planned: Curve) -> LoggedLink:
    """Return the note that describes a network link which was read from an nccl-tests log.

    Raise UsageError if the planned model's messages are larger than any in the log, and the log's largest is still
    dominated by latency. The log then shows no bandwidth to extrapolate with.
    """
    message_bytes = max(sent_in(planned), default=1)
    largest = link.at(link.sizes[-1], ranks)  # The largest all-reduce in the log.
    if message_bytes > largest.bytes and not shows_bandwidth(largest):
        raise UsageError(
            f"{log} ends at {largest.bytes:,} bytes, which take little more than the latency, and this model "
            f"sends {message_bytes:,}. Run all_reduce_perf with larger sizes, as with -b 8 -e 1G -f 2."
        )
    return LoggedLink(name=log.name, ranks=ranks, nodes=nodes, sent=link.at(message_bytes, ranks), largest=largest)


def _choose_curves(curves: Sequence[Curve], wanted: str | None) -> list[Curve]:
    """Return the curves that the text of --curve names, or the default curves if it is None.

    Raise UsageError unless it names exactly one curve, or several that differ only in their batch size.
    """
    if wanted is None:
        return _default_curves(curves)
    matches = _matching_curves(curves, wanted)
    differ_only_in_batch = bool(matches) and len(siblings_of(matches[0], matches)) == len(matches)
    if len(matches) == 1 or differ_only_in_batch:
        return matches
    raise UsageError(f"--curve {wanted} fits {len(matches)} curves. Choose from {_numbered_labels(curves)}.")


def _default_curves(curves: Sequence[Curve]) -> list[Curve]:
    """Return the curves to plan for without --curve: the one with the most points, and its variants.

    Of equally long curves, the last is taken. Its variants are the curves that do the same work in another way, less
    any that were measured again with newer software.
    """
    longest = max(reversed(curves), key=lambda curve: len(curve.points))
    group = next(group for group in variants(curves) if any(curve is longest for curve in group))
    return [curve for index, curve in enumerate(group) if not _is_outdated(curve, group[index + 1 :])]


def _matching_curves(curves: Sequence[Curve], wanted: str) -> list[Curve]:
    """Return the curves whose label, full label or number (counted from 1) is `wanted`.

    Failing that, return those whose label contains it, and failing that, those whose full label does.
    """
    exact = [
        curve
        for number, curve in enumerate(curves, start=1)
        if wanted in (curve.label, curve.full_label or "", str(number))
    ]
    if exact:
        return exact
    in_label = [curve for curve in curves if wanted in curve.label]
    if in_label:
        return in_label
    return [curve for curve in curves if wanted in (curve.full_label or "")]


def _numbered_labels(curves: Sequence[Curve]) -> str:
    """Return the first curves as a list to choose from, such as "1: ddp; 2: fsdp"."""
    entries = [f"{number}: {curve.label}" for number, curve in enumerate(curves[:MAX_LISTED], start=1)]
    if len(curves) > MAX_LISTED:
        entries.append(f"and {len(curves) - MAX_LISTED} more")
    return "; ".join(entries)


def _is_outdated(curve: Curve, later_curves: Sequence[Curve]) -> bool:
    """Return whether the curve was measured again, on at least as many counts, with only newer software.

    Such a curve is no variant to choose, since nobody can ask for last month's code or driver.
    """
    if not curve.work:  # `work` holds a study's settings and software versions. An imported table has none.
        return False
    for later in later_curves:
        is_update = set(differing_fields(curve.work, later.work)) <= SOFTWARE_FIELDS
        has_same_user_label = later.named == curve.named
        has_as_many_counts = len(later.points) >= len(curve.points)
        if is_update and has_same_user_label and has_as_many_counts:
            return True
    return False
