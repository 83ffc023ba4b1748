"""The cheapest launch that would settle a plan which its figures leave open."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve
from scaling.analysis.forecast.options import MEASURED, Needs, Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.forecast.reasons import NeedsNodes, NoBandwidth, NoLaw
from scaling.analysis.forecast.step_model import WhatIf, can_model
from scaling.analysis.remarks import Remark
from scaling.record.keys import as_typed_value
from scaling.record.model_kinds import kind_of_work
from scaling.record.quoting import hydra_string, shell_line
from scaling.record.spec import count_of

RUN = ["python", "-m", "scaling.run"]
WATCH = ["python", "-m", "scaling.watch"]
PLACE_KEYS = ("cluster", "device", "output_dir", "site")  # The keys that say where a launch runs, and not what.
MENDABLE = (NeedsNodes, NoBandwidth, NoLaw)  # The reasons for no prediction that a launch would mend.
MIN_REPEATS = 3


@dataclass(frozen=True)
class MeasureNext(Remark):
    """Asks for a launch at a count that was not measured."""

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
    """Asks for more launches at a count that was measured."""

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
    """Asks for a launch of model=link on two nodes."""

    open_gpus: int
    device: str | None
    command: str

    def text(self) -> str:
        return (
            f"To predict {count_of(self.open_gpus, self.device)}, measure the link between two nodes, and give that "
            f"study to --link: {self.command}"
        )


@dataclass(frozen=True)
class WatchNext(Remark):
    """Asks for one more watched job, at a count that is new or whose noise leaves the answer open."""

    open_gpus: int
    device: str | None
    gpus: int
    command: str

    def text(self) -> str:
        return (
            f"The answer hangs on {count_of(self.open_gpus, self.device)}. To narrow that, watch the job on "
            f"{count_of(self.gpus, self.device)}, in the same study and with your own COMMAND: {self.command}"
        )


def _how_to_run(command: str, *, is_table: bool) -> str:
    """Return the end of a sentence that asks for a launch. A table's command has a stand-in for the script."""
    if is_table:
        return f" and add the result to the table. With your script in place of train.py: {command}"
    return f": {command}"


@dataclass(frozen=True)
class NextLaunch:
    """The launch to make next. It is part of `plan --json`."""

    gpus: int
    command: str
    message: Remark


def first_unpredicted(counts: Sequence[Prediction], best: Option, needs: Needs) -> Prediction | None:
    """Return the first GPU count that lacks a prediction which another launch could supply, or None.

    Such a count is returned only if it might beat `best`. That is so if no option keeps the user's limits, or if the
    fastest count is wanted (there is no deadline) and `best` is the largest count that has a figure.
    """
    largest = max((count.gpus for count in counts if count.speedup), default=0)
    nothing_fits = best.gpus is None
    larger_may_be_better = best.gpus == largest and not needs.deadline_s
    if not (nothing_fits or larger_may_be_better):
        return None
    return next((count for count in counts if isinstance(count.reason, MENDABLE)), None)


def next_launch(curve: Curve, open_count: Option | Prediction, what_if: WhatIf) -> NextLaunch:
    """Return the cheapest launch that would narrow the figures at `open_count`, the count on which the answer hangs.

    That is more repeats for a measured count, and the next doubling for a predicted one. If the count needs a second
    node and none was measured, it is a launch on two nodes, since only that shows the network.
    """
    open_gpus = open_count.gpus or 0
    is_watched = not kind_of_work(curve.work).is_launched_by_us
    if open_count.basis in MEASURED and is_watched:
        return _watch_next(curve, open_gpus, open_gpus)
    if open_count.basis in MEASURED:
        return _more_repeats(curve, open_gpus)
    last = curve.points[-1]
    per_node = what_if.node_size(curve) or 0
    measured_on_one_node = (last.nodes or 1) == 1 and last.gpus <= per_node
    needs_second_node = measured_on_one_node and open_gpus > per_node
    gpus = min(open_gpus, 2 * per_node if needs_second_node else 2 * last.gpus)
    if is_watched:
        return _watch_next(curve, open_gpus, gpus)

    arguments = _arguments_of(curve)
    has_no_prediction = open_count.basis is None
    # If the curve's steps can be modelled, timing the network (model=link) is enough, and cheaper than training.
    lacks_only_the_link = has_no_prediction and needs_second_node and can_model(curve)
    if lacks_only_the_link:
        where = [argument for argument in arguments if _key(argument).partition(".")[0] in PLACE_KEYS]
        command = _command(where, {"model": "link", "gpus": gpus, "repeats": 1, "study": "link"})
        return NextLaunch(gpus, command, MeasureLink(open_gpus, curve.device, command))
    command = _command(arguments, {"gpus": gpus})
    return NextLaunch(gpus, command, MeasureNext(open_gpus, curve.device, gpus, command, is_table=not curve.commands))


def _watch_next(curve: Curve, open_gpus: int, gpus: int) -> NextLaunch:
    """Return the launch that watches the curve's job on `gpus`. Only the user knows how to start it on that many."""
    label = ["--label", curve.named] if curve.named else []
    command = shell_line([*WATCH, "--study", curve.source, *label, "--", "COMMAND"])
    return NextLaunch(gpus, command, WatchNext(open_gpus, curve.device, gpus, command))


def _more_repeats(curve: Curve, gpus: int) -> NextLaunch:
    """Return the launch that measures `gpus` and the baseline count again, up to twice as many repeats as before.

    Its command has resume=true, so the launches that exist count towards those repeats.
    """
    repeats = max(MIN_REPEATS, 2 * max(point.launches for point in curve.points))
    counts = gpus if gpus == curve.baseline_gpus else f"[{curve.baseline_gpus},{gpus}]"
    command = _command(_arguments_of(curve), {"gpus": counts, "repeats": repeats, "resume": "true"})
    return NextLaunch(gpus, command, MeasureAgain(gpus, curve.device, command, is_table=not curve.commands))


def _command(words: Sequence[str], overrides: Mapping[str, object]) -> str:
    """Return the `scaling.run` command with those arguments, and with the overrides in place of any that they set."""
    kept = [word for word in words if _key(word) not in overrides]
    return shell_line([*RUN, *kept, *(f"{key}={value}" for key, value in overrides.items())])


def _arguments_of(curve: Curve) -> list[str]:
    """Return the arguments of `scaling.run` that would measure this curve again, and no other.

    A curve from an imported table has no command, so it gets a template with train.py for the user's script.
    """
    if not curve.commands:
        return ["model=script", "model.command=train.py", f"batch_size={curve.batch_size or 'BATCH'}"]
    arguments = shlex.split(curve.commands[-1])[len(RUN) :]
    is_sweep = "-m" in arguments or "--multirun" in arguments
    if not is_sweep:
        return arguments
    return [_narrowed_to_curve(argument, curve) for argument in arguments]


def _narrowed_to_curve(argument: str, curve: Curve) -> str:
    """Return an argument of a Hydra sweep, such as batch_size=16,32, with only the value that this curve used.

    Any other argument is returned unchanged, as is one whose list lacks the curve's value.
    """
    value = curve.work.get(_key(argument))  # `work` holds the curve's settings.
    may_list_values = "," in argument
    if not (may_list_values and isinstance(value, int | float | str)):
        return argument
    typed = as_typed_value(value)
    # Look for the value as a whole item of the list, with or without quotes.
    is_among_values = re.search(rf"[=,]['\"]?{re.escape(typed)}['\"]?(,|$)", argument)
    if not is_among_values:
        return argument
    return f"{argument.partition('=')[0]}={_quoted(typed)}"


def _quoted(value: str) -> str:
    """Return a value as Hydra's command line needs it: in quotes, unless it is a plain word, number or path."""
    return value if re.fullmatch(r"[\w./+-]+", value, re.ASCII) else hydra_string(value)


def _key(argument: str) -> str:
    """Return the key that a Hydra override sets, such as "gpus" for "+gpus=4"."""
    return argument.partition("=")[0].lstrip("+")
