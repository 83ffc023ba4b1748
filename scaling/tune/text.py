"""A search's outcome as text. It is made from the outcome's JSON, since that is all that a submitted job leaves."""

import shlex
from collections.abc import Mapping
from typing import Any

from scaling.analysis.curves.summary import parts_to_show
from scaling.report.sections import Section, Table
from scaling.report.tables import UNKNOWN, figure

OutcomeJson = Mapping[str, Any]  # with the fields of `SearchOutcome`

KIND_WORDS = {
    "same": "the same mathematics",
    "order": "other batches of the same data",
    "batch": "a larger batch",
    "numerics": "other numerics",
    "yours": "your own",
}
SAME_LOSS_WORDS = {True: "the same", False: "differs", None: UNKNOWN}


def tune_sections(outcome: OutcomeJson) -> list[Section]:
    """Return the text of a search's outcome. A search that has not run has only its message."""
    if not outcome["trials"]:
        return [Section(outcome["message"])]
    lines = [_cost_and_saving(outcome)]
    if outcome.get("flags"):  # A search that an earlier release stored has no such field.
        lines.append(f"Give your script: {shlex.join(outcome['flags'])}")
    if outcome["changes"]:
        lines.append(f"From now on: {outcome['command']}")
        lines.append(f"Or: python -m scaling.run experiment={shlex.quote(outcome['config_file'])}")
    section = Section(
        heading=outcome["message"],
        tables=[_changes_table(outcome), _shares_table(outcome)],
        lines=lines,
        findings=[finding["message"] for finding in outcome["findings"]],
        notes=outcome["notes"],
    )
    return [section]


def _changes_table(outcome: OutcomeJson) -> Table:
    """Return the table with a row for each change that is offered."""
    rows = []
    for change in outcome["changes"]:
        kind = KIND_WORDS[change["kind"]]
        loss = SAME_LOSS_WORDS[change["same_loss"]]
        rows.append([change["override"], kind, loss, figure(change["gain"], 3)])
    return Table(["Change", "Kind", "Loss", "Gain in the search"], rows, text_columns=3)


def _shares_table(outcome: OutcomeJson) -> Table:
    """Return the table of where a step's time goes: before the changes, and after them if any are offered."""
    parts = parts_to_show(outcome["shares_before"] or {})
    rows = [_shares_row("Before", outcome["shares_before"], parts)]
    if outcome["changes"]:
        rows.append(_shares_row("After", outcome["shares_after"], parts))
    header = ["Share of the step", *(part.capitalize() for part in parts)]
    return Table(header, rows, text_columns=1)


def _shares_row(title: str, shares: Mapping[str, float] | None, parts: list[str]) -> list[str]:
    """Return a table's row: the title, and then each part's share of the step as a percentage."""
    shares = shares or {}
    return [title, *(_percent(shares.get(part)) for part in parts)]


def _cost_and_saving(outcome: OutcomeJson) -> str:
    """Return the sentences that say what the search cost and, if it offers changes, when they repay that."""
    unit = "rank-hours" if outcome["device"] == "cpu" else "GPU-hours"
    launches = "1 launch" if outcome["launches"] == 1 else f"{outcome['launches']} launches"
    has_proof = any(trial["phase"] == "proof" for trial in outcome["trials"])
    subject = "The search and the proof" if has_proof else "The search"
    text = f"{subject} took {launches} and {figure(outcome['search_gpu_hours'], 2)} {unit}."
    if outcome["changes"]:
        text += (
            f" The changes save {figure(outcome['saved_gpu_hours_per_1000'], 3)} of every 1,000 {unit}, so that is "
            f"repaid after {figure(outcome['break_even_gpu_hours'], 2)} {unit} of training."
        )
    return text


def _percent(share: float | None) -> str:
    """Return a share as a percentage with one decimal, or the mark for an unknown value."""
    if share is None:
        return UNKNOWN
    return f"{round(share, 3) + 0.0:.1%}"  # Adding 0.0 turns -0.0 into 0.0.
