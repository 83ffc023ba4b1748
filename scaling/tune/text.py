"""A search's result as text. It is made from the JSON, which is also what a submitted job leaves."""

import shlex
from collections.abc import Mapping
from typing import Any

from scaling.analysis.curves.summary import LOST_PHASES
from scaling.report.sections import Section, Table
from scaling.report.tables import UNKNOWN, figure

KINDS = {
    "same": "the same mathematics",
    "order": "other batches of the same data",
    "batch": "a larger batch",
    "numerics": "other numerics",
    "yours": "your own",
}
LOSSES = {True: "the same", False: "differs", None: UNKNOWN}


def tune_sections(tuned: Mapping[str, Any]) -> list[Section]:
    if not tuned["trials"]:
        return [Section(tuned["message"])]
    changes = [
        [one["override"], KINDS[one["kind"]], LOSSES[one["same_loss"]], figure(one["gain"], 3)]
        for one in tuned["changes"]
    ]
    sides = ("before", "after") if changes else ("before",)
    shares = [
        [side.capitalize(), *(_percent((tuned[f"shares_{side}"] or {}).get(part)) for part in LOST_PHASES)]
        for side in sides
    ]
    hours = "rank-hours" if tuned["device"] == "cpu" else "GPU-hours"
    cost = f"{figure(tuned['search_gpu_hours'], 2)} {hours}"
    launches = "1 launch" if tuned["launches"] == 1 else f"{tuned['launches']} launches"
    has_proof = any(trial["phase"] == "proof" for trial in tuned["trials"])
    subject = "The search and the proof" if has_proof else "The search"
    lines = [f"{subject} took {launches} and {cost}."]
    if changes:
        lines[0] += (
            f" The changes save {figure(tuned['saved_gpu_hours_per_1000'], 3)} of every 1,000 {hours}, so that is "
            f"repaid after {figure(tuned['break_even_gpu_hours'], 2)} {hours} of training."
        )
        lines += [
            f"From now on: {tuned['command']}",
            f"Or: python -m scaling.run experiment={shlex.quote(tuned['config_file'])}",
        ]
    tables = [
        Table(["Change", "Kind", "Loss", "Gain in the search"], changes, 3),
        Table(["Share of the step", *map(str.capitalize, LOST_PHASES)], shares, 1),
    ]
    findings = [finding["message"] for finding in tuned["findings"]]
    return [Section(tuned["message"], "", tables, lines, findings, tuned["notes"])]


def _percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{round(share, 3) + 0.0:.1%}"
