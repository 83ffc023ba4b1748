"""How a step's samples are cut into forward passes."""

import dataclasses
import math

from scaling.config.request import Request
from scaling.errors import UsageError
from scaling.record.spec import DdpSpec, Spec


def split_batch(batch_size: int, global_batch_size: int | None, gpus: int) -> tuple[int, int]:
    """A rank's samples in a forward pass, and its passes in a step. The global batch is kept exactly."""
    if global_batch_size is None:
        return batch_size, 1
    share, left_over = divmod(global_batch_size, gpus)
    if left_over:
        raise UsageError(
            f"global_batch_size={global_batch_size} cannot be shared equally among {gpus} ranks. Use a multiple of "
            f"every count, such as {(share + 1) * gpus} for this one."
        )
    passes = math.ceil(share / batch_size)
    for accumulation in range(passes, min(2 * passes, share) + 1):
        if share % accumulation == 0 and (accumulation == 1 or 2 * share // accumulation >= batch_size):
            return share // accumulation, accumulation
    raise UsageError(
        f"global_batch_size={global_batch_size} gives each of {gpus} ranks {share} samples, which make no equal "
        f"batches near batch_size={batch_size}. Use global_batch_size={passes * batch_size * gpus}."
    )


def split_request(request: Request, gpus: int) -> tuple[int, int]:
    total, model = request.global_batch_size, request.model
    if total and model.is_script and "{accumulation}" not in model.args["command"]:
        return split_batch(total, total, gpus)  # it cannot be told to accumulate
    return _split(request.batch_size, request.global_batch_size, request.accumulation, gpus, request.ddp)


def with_batch_size(draft: Spec, batch_size: int) -> Spec:
    micro_batch, accumulation = _split(batch_size, draft.global_batch_size, draft.accumulation, draft.gpus, draft.ddp)
    return dataclasses.replace(draft, batch_size=batch_size, micro_batch=micro_batch, accumulation=accumulation)


def _split(batch_size: int, global_batch_size: int | None, asked: int, gpus: int, ddp: DdpSpec) -> tuple[int, int]:
    micro_batch, accumulation = (
        split_batch(batch_size, global_batch_size, gpus) if global_batch_size else (batch_size, asked)
    )
    if ddp.static_graph and accumulation > 1:
        raise UsageError(
            f"ddp.static_graph=true, but at gpus={gpus} a step accumulates {accumulation} batches, and PyTorch fails "
            "on the two together. Leave ddp.static_graph out."
        )
    return micro_batch, accumulation
