"""The cheapest launch that would settle a plan which its figures leave open."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast.notes import NeedsNodes, NoBandwidth, NoLaw
from scaling.analysis.forecast.options import MEASURED, Needs, Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.forecast.step_model import WhatIf, can_model
from scaling.analysis.remarks import Remark
from scaling.record.keys import as_typed_value
from scaling.record.quoting import hydra_string, shell_line
from scaling.record.spec import count_of

RUN = ["python", "-m", "scaling.run"]
PLACE_KEYS = ("cluster", "device", "output_dir", "site")
LACKING = (NeedsNodes, NoBandwidth, NoLaw)  # the reasons for no prediction that a launch would mend


@dataclass(frozen=True)
class MeasureNext(Remark):
    open_gpus: int  # The count on which the answer hangs.
    device: str | None
    gpus: int
    command: str
    is_table: bool

    def text(self) -> str:
        how = _how_to_run(self.command, is_table=self.is_table)
        return f"The answer hangs on {count_of(self.open_gpus, self.device)}. To narrow that, time {self.gpus}{how}"


@dataclass(frozen=True)
class MeasureAgain(Remark):
    open_gpus: int
    device: str | None
    command: str
    is_table: bool

    def text(self) -> str:
        how = _how_to_run(self.command, is_table=self.is_table)
        return (
            f"The answer hangs on the noise at {count_of(self.open_gpus, self.device)}. To narrow that, time it more "
            f"often{how}"
        )


@dataclass(frozen=True)
class MeasureLink(Remark):
    open_gpus: int
    device: str | None
    command: str

    def text(self) -> str:
        return (
            f"To predict {count_of(self.open_gpus, self.device)}, measure the link between two nodes, and give that "
            f"study to --link: {self.command}"
        )


def _how_to_run(command: str, *, is_table: bool) -> str:
    """Return the end of a sentence that asks for a launch. A table's command has a stand-in for the script."""
    if is_table:
        return f" and add the result to the table. With your script in place of train.py: {command}"
    return f": {command}"


@dataclass(frozen=True)
class NextLaunch:
    gpus: int
    command: str
    message: Remark


def lacking(counts: Sequence[Prediction], best: Option, needs: Needs) -> Prediction | None:
    """The first count that a launch would give a figure, if a larger one is wanted."""
    largest = max((one.gpus for one in counts if one.speedup), default=0)
    wanted = best.gpus is None or (best.gpus == largest and not needs.deadline_s)
    return next((one for one in counts if wanted and isinstance(one.reason, LACKING)), None)


def next_launch(curve: Curve, open_one: Option | Prediction, what_if: WhatIf) -> NextLaunch:
    """Return the launch that would best settle `open_one`, the count on which the answer hangs."""
    open_gpus = open_one.gpus or 0
    words = _words_of(curve)
    is_table = not curve.commands
    if open_one.basis in MEASURED:
        repeats = max(3, 2 * max(point.launches for point in curve.points))
        counts = open_gpus if open_gpus == curve.baseline_gpus else f"[{curve.baseline_gpus},{open_gpus}]"
        command = _command(words, {"gpus": counts, "repeats": repeats, "resume": "true"})
        return NextLaunch(open_gpus, command, MeasureAgain(open_gpus, curve.device, command, is_table))

    # A margin grows with the distance from the last count. But only a second node shows the network.
    per_node = what_if.gpus_per_node or curve.gpus_per_node
    last = curve.points[-1]
    first_crossing = per_node and (last.nodes or 1) == 1 and last.gpus <= per_node < open_gpus
    gpus = min(open_gpus, 2 * (per_node if per_node and first_crossing else last.gpus))
    if open_one.basis is None and first_crossing and can_model(curve):
        place = [word for word in words if _key(word).partition(".")[0] in PLACE_KEYS]
        command = _command(place, {"model": "link", "gpus": gpus, "repeats": 1, "study": "link"})
        return NextLaunch(gpus, command, MeasureLink(open_gpus, curve.device, command))
    command = _command(words, {"gpus": gpus})
    return NextLaunch(gpus, command, MeasureNext(open_gpus, curve.device, gpus, command, is_table))


def _command(words: Sequence[str], overrides: Mapping[str, object]) -> str:
    """Return the `scaling.run` command with those arguments, and with the overrides in place of any that they set."""
    kept = [word for word in words if _key(word) not in overrides]
    return shell_line([*RUN, *kept, *(f"{key}={value}" for key, value in overrides.items())])


def _words_of(curve: Curve) -> list[str]:
    """The arguments that made the curve, with a sweep cut down to its value. A table's script is a stand-in."""
    if not curve.commands:
        return ["model=script", "model.command=train.py", f"batch_size={curve.batch_size or 'BATCH'}"]
    words = shlex.split(curve.commands[-1])[len(RUN) :]
    sweeps = not {"-m", "--multirun"}.isdisjoint(words)
    return [
        f"{word.partition('=')[0]}={_quoted(as_typed_value(value))}"
        if sweeps
        and "," in word
        and isinstance(value := curve.work.get(_key(word)), int | float | str)
        and re.search(rf"[=,]['\"]?{re.escape(as_typed_value(value))}['\"]?(,|$)", word)
        else word
        for word in words
    ]


def _quoted(text: str) -> str:
    """For Hydra."""
    return text if re.fullmatch(r"[\w./+-]+", text, re.ASCII) else hydra_string(text)


def _key(word: str) -> str:
    return word.partition("=")[0].lstrip("+")
