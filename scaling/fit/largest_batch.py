"""`batch_size=max`: the largest batch that fits, found by sizing the model at a few batch sizes."""

from collections.abc import Callable
from typing import NamedTuple

from scaling.errors import UsageError
from scaling.fit.memory import needed_bytes
from scaling.fit.sizing import SizingTimeout
from scaling.record.rules import with_batches
from scaling.record.sizes import MAX_ACCUMULATION, Size
from scaling.record.spec import MAX_SEARCHED_BATCH, Spec

FIRST_TRY = 2  # Some models fail on one sample, as batch normalization does.
MAX_GROWTH = 16  # from one try to the next, since small batches say little of how memory grows
MAX_ESTIMATES = 12  # After so many tries, the search only bisects.


class LargestBatch(NamedTuple):
    spec: Spec  # at that batch size, or at 1 if none fits
    limit: str | None  # why it is no larger, if that is not for want of memory


def largest_batch(spec: Spec, memory: int, size_of: Callable[[Spec], Size], first_try: int = FIRST_TRY) -> LargestBatch:
    """Return the spec at the largest batch size that fits in `memory` bytes.

    Memory grows about linearly with the batch, so each try is where the line through the last two meets the limit
    (the secant method). The search ends when one size fits and the next does not.
    """
    global_batch = spec.training.global_batch_size
    max_batch = max(1, global_batch // spec.gpus) if global_batch else MAX_SEARCHED_BATCH
    accumulation = MAX_ACCUMULATION if global_batch else spec.training.accumulation
    needed: dict[int, int] = {}  # by batch size
    fitting = 0
    too_large = max_batch + 1
    limit = None if global_batch else "no larger one is tried"
    batch = min(first_try, max_batch)
    while too_large - fitting > 1:
        trial = spec.but(batch_size=batch, micro_batch=batch, accumulation=accumulation, global_batch_size=None)
        try:
            size = size_of(trial)
        except UsageError as error:
            if not needed and batch <= FIRST_TRY:
                raise
            too_large = batch
            limit = f"a larger one fails. {str(error).rstrip('.')}"
            if isinstance(error, SizingTimeout) and fitting:  # Each further try might take as long.
                break
            batch = (fitting + too_large) // 2
            continue
        given = samples_given(trial, size)
        if given > batch:
            raise UsageError(f"The model is given {given} samples at batch_size={batch}. {_how_to_pass(spec)}")
        if given < batch:
            too_large = given + 1
            limit = f"the model is given only {given} samples at batch_size={batch}"
            batch = given
            continue
        needed[batch] = needed_bytes(size.peak_bytes, spec.device, spec.gpus)
        if needed[batch] <= memory:
            fitting = batch
        else:
            too_large = batch
            limit = None
        batch = _next_try(needed, memory, fitting, too_large)
    return LargestBatch(_at_most(spec, max(1, fitting)), limit)


def samples_given(spec: Spec, size: Size) -> int:
    """Return the samples in the batch that was sized: as they were counted, or else as the spec states them."""
    is_counted = spec.model.args["check_batch"] if spec.model.kind.runs_as_command else True
    return size.batch_size if is_counted and size.batch_size else spec.training.micro_batch


def _how_to_pass(spec: Spec) -> str:
    if spec.model.kind.runs_as_command:
        return "Put {batch_size} where the script takes one rank's batch, or set model.batch_dim or model.check_batch."
    return "Build batches of ctx.batch_size samples."


def _next_try(needed: dict[int, int], memory: int, fitting: int, too_large: int) -> int:
    """Return the batch size to try next, between one that fits and one that does not. `needed` is by batch size."""
    latest = list(needed)[-2:]
    if len(latest) == 1:
        (tried,) = latest
        estimate = tried * MAX_GROWTH if tried == fitting <= FIRST_TRY else tried * memory / needed[tried]
    elif needed[latest[0]] == needed[latest[1]] or len(needed) > MAX_ESTIMATES:
        estimate = (fitting + too_large) / 2
    else:
        first, second = latest
        bytes_per_sample = (needed[second] - needed[first]) / (second - first)
        estimate = first + (memory - needed[first]) / bytes_per_sample
    if fitting:
        estimate = min(estimate, fitting * MAX_GROWTH)
    return min(max(int(estimate), fitting + 1), too_large - 1)


def _at_most(spec: Spec, batch: int) -> Spec:
    """Return the spec at that batch size, or at the next smaller one into which its global batch can be split."""
    while True:
        try:
            return with_batches(spec.but(batch_size=batch))
        except UsageError:
            if batch == 1:
                raise
            batch -= 1
