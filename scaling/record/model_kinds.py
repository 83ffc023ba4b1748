"""The kinds of model, and the traits in which they differ.

A factory gives a model to our training loop. A script has its own loop, which we only observe. A watched job is a
script that the user launched. Other code asks for the trait that it depends on, and never for the kind.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

SCRIPT_FUNCTION = "__main__"  # what a script's `ModelSpec.factory` has in the place of a function's name
WATCHED_FUNCTION = "__watched__"


@dataclass(frozen=True, kw_only=True)
class ModelKind:
    """What the rest of the program needs to know of a kind of model."""

    name: str
    # It is started from the words of `model.command`, as `python` would start it. It learns of the batch size and the
    # like only through placeholders there. Otherwise it is a function, which we import and call.
    runs_as_command: bool
    # It has its own training loop. So it may end before we have timed enough, and accumulate as it sees fit.
    has_own_loop: bool
    # It chooses its devices and forms its process group itself.
    sets_up_devices: bool
    # It may stop every so many steps, to evaluate or to save a checkpoint.
    may_pause: bool
    # Its tokens and FLOPs may go uncounted in a launch, so a missing count does not mean that it did none.
    counts_work_sometimes: bool
    heeds_training_keys: bool  # such as `strategy` and `ddp.*`, which set up our own loop
    can_be_given_clips: bool  # of the `data` group
    can_be_searched: bool  # for `batch_size=max`, by a launch that trains it at one size after another
    is_launched_by_us: bool = True  # Otherwise none of our keys has any effect on it.


FACTORY = ModelKind(
    name="factory",
    runs_as_command=False,
    has_own_loop=False,
    sets_up_devices=False,
    may_pause=False,
    counts_work_sometimes=False,
    heeds_training_keys=True,
    can_be_given_clips=True,
    can_be_searched=True,
)
SCRIPT = ModelKind(
    name="script",
    runs_as_command=True,
    has_own_loop=True,
    sets_up_devices=True,
    may_pause=True,
    counts_work_sometimes=True,
    heeds_training_keys=False,
    can_be_given_clips=False,
    can_be_searched=False,
)
WATCHED = dataclasses.replace(SCRIPT, name="watched job", is_launched_by_us=False)


def kind_of_factory(factory: str) -> ModelKind:
    """Return the kind of the model that has this `ModelSpec.factory`."""
    if factory.endswith(f":{WATCHED_FUNCTION}"):
        return WATCHED
    return SCRIPT if factory.endswith(f":{SCRIPT_FUNCTION}") else FACTORY


def kind_of_work(work: Mapping[str, Any]) -> ModelKind:
    """Return the kind of a curve's model, from the dict that describes the curve's work.

    That dict holds the model's arguments and not its factory, so a script is known by two arguments that it always has.
    """
    if "model.command" in work and "model.watched" in work:
        return WATCHED
    return SCRIPT if "model.command" in work and "model.check_batch" in work else FACTORY
