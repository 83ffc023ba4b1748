"""The cheapest launch that would settle a plan which its figures leave open."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve
from scaling.analysis.findings.codes import Note, Remark
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.forecast.recommend import MEASURED, Needs, Option
from scaling.analysis.forecast.step_model import WhatIf, can_model
from scaling.record.keys import show
from scaling.record.quoting import hydra_string, shell_line

RUN = ["python", "-m", "scaling.run"]
PLACE_KEYS = ("cluster", "device", "output_dir", "site")
LACKING = (Note.NEEDS_NODES, Note.NO_BANDWIDTH, Note.NO_LAW)  # the reasons for no prediction that a launch would mend


@dataclass(frozen=True)
class NextLaunch:
    gpus: int
    command: str
    message: Remark


def lacking(counts: Sequence[Prediction], best: Option, needs: Needs) -> Prediction | None:
    """The first count that a launch would give a figure, if a larger one is wanted."""
    largest = max((one.gpus for one in counts if one.speedup), default=0)
    wanted = best.gpus is None or (best.gpus == largest and not needs.deadline_s)
    return next((one for one in counts if wanted and one.reason and one.reason.code in LACKING), None)


def next_launch(curve: Curve, open_one: Option | Prediction, what_if: WhatIf) -> NextLaunch:
    """`open_one` is the count on which the answer hangs."""
    per_node, last = what_if.gpus_per_node or curve.gpus_per_node, curve.points[-1]

    def launch(code: Note, gpus: int, kept: Sequence[str], overrides: Mapping[str, object]) -> NextLaunch:
        given = {key: f"{key}={value}" for key, value in overrides.items()}
        command = shell_line([*RUN, *(word for word in kept if _key(word) not in given), *given.values()])
        message = code(gpus=gpus, open=open_one.gpus, command=command, device=curve.device, table=not curve.commands)
        return NextLaunch(gpus, command, message)

    gpus, words = open_one.gpus or 0, _words_of(curve)
    if open_one.basis in MEASURED:
        repeats = max(3, 2 * max(point.launches for point in curve.points))
        both = gpus if gpus == curve.baseline_gpus else f"[{curve.baseline_gpus},{gpus}]"
        return launch(Note.MEASURE_AGAIN, gpus, words, {"gpus": both, "repeats": repeats, "resume": "true"})
    # A margin grows with the distance from the last count. But only a second node shows the network.
    first_crossing = per_node and (last.nodes or 1) == 1 and last.gpus <= per_node < gpus
    gpus = min(gpus, 2 * (per_node if per_node and first_crossing else last.gpus))
    if open_one.basis is None and first_crossing and can_model(curve):
        place = [word for word in words if _key(word).partition(".")[0] in PLACE_KEYS]
        return launch(Note.MEASURE_LINK, gpus, place, {"model": "link", "gpus": gpus, "repeats": 1, "study": "link"})
    return launch(Note.MEASURE_NEXT, gpus, words, {"gpus": gpus})


def _words_of(curve: Curve) -> list[str]:
    """The arguments that made the curve, with a sweep cut down to its value. A table's script is a stand-in."""
    if not curve.commands:
        return ["model=script", "model.command=train.py", f"batch_size={curve.batch_size or 'BATCH'}"]
    words = shlex.split(curve.commands[-1])[len(RUN) :]
    sweeps = not {"-m", "--multirun"}.isdisjoint(words)
    return [
        f"{word.partition('=')[0]}={_quoted(show(value))}"
        if sweeps
        and "," in word
        and isinstance(value := curve.work.get(_key(word)), int | float | str)
        and re.search(rf"[=,]['\"]?{re.escape(show(value))}['\"]?(,|$)", word)
        else word
        for word in words
    ]


def _quoted(text: str) -> str:
    """For Hydra."""
    return text if re.fullmatch(r"[\w./+-]+", text, re.ASCII) else hydra_string(text)


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+")
