"""The `converge` keys: from a request to one for each global batch size."""

import dataclasses
from collections.abc import Sequence

from scaling.config.amounts import read_duration
from scaling.config.request import Request
from scaling.converge.script_goals import for_script
from scaling.errors import UsageError
from scaling.record.keys import Keys
from scaling.record.spec import Goal

MAX_BATCHES = 32
MAX_LR_SEARCH_LENGTH = 7
MIN_LR_FACTOR = 1e-6
MAX_LR_FACTOR = 1e6
DEFAULT_BATCH_MULTIPLES = (1, 2, 4, 8, 16)  # of the request's own global batch


def with_goals(requests: Sequence[Request], argv: Sequence[str]) -> list[Request]:
    """Return requests that train to the target at each of `converge.batches`. `argv` has the user's overrides."""
    if len(requests) > 1:
        raise UsageError("scaling.converge takes no sweep. List the sizes, as in converge.batches=[32,128,512].")
    (request,) = requests
    _check_trainable(request)
    goal, batches = _read_goal(request)
    # The user's accumulation is reset, in the spec and in its stored config, since each global batch needs its own.
    config = request.spec.requested.as_config() | {"accumulation": 1}
    specs = [request.spec.but(goal=goal, global_batch_size=batch, accumulation=1, config=config) for batch in batches]
    by_batch = [dataclasses.replace(request, spec=spec) for spec in specs]
    if request.spec.model.kind.runs_as_command:
        return for_script(request, by_batch, argv)
    return by_batch


def _check_trainable(request: Request) -> None:
    """Raise UsageError if `converge` cannot train what the request describes."""
    spec = request.spec
    has_several_counts = len(request.gpus or ()) > 1
    if has_several_counts or spec.requested.largest_batch or spec.timing.stopping.epochs:
        raise UsageError("scaling.converge needs one count of GPUs, a number for batch_size, and no epochs.")


def _read_lr_factor(keys: Keys, key: str) -> float:
    """Return one item of `converge.lr_search`, a factor by which to multiply the learning rate."""
    return keys.number(key, MIN_LR_FACTOR, MAX_LR_FACTOR)


def _read_goal(request: Request) -> tuple[Goal, list[int]]:
    """Return the goal of each training run, and the global batch sizes to train at, from the `converge` keys."""
    training = request.spec.training
    keys = request.spec.requested.keys().section("converge")
    if not keys.is_set("target"):
        raise UsageError("Add the value to reach, as with converge.target=0.25.")
    global_batch = training.global_batch_size or training.batch_size * training.accumulation
    if keys.is_set("batches"):
        batches = sorted(set(keys.each("batches", Keys.whole)))
    else:
        batches = [global_batch * multiple for multiple in DEFAULT_BATCH_MULTIPLES]
    factors = keys.each("lr_search", _read_lr_factor)
    if len(batches) > MAX_BATCHES or len(factors) > MAX_LR_SEARCH_LENGTH:
        raise UsageError(
            f"Give at most {MAX_BATCHES} converge.batches and {MAX_LR_SEARCH_LENGTH} of converge.lr_search."
        )
    nearest_to_one_first = sorted(set(factors), key=lambda factor: max(factor, 1 / factor))
    goal = Goal(
        lr_search=nearest_to_one_first,
        base_batch=keys.whole("base_batch") if keys.is_set("base_batch") else global_batch,
        metric=keys.text("metric") if keys.is_set("metric") else None,
        time_s=read_duration(keys.text("budget")) / (len(batches) * request.repeats),  # an equal share for each run
        **keys.fields_of(Goal),  # the other fields, each from the key of its name
    )
    keys.refuse_unread()
    return goal, batches
