"""The function behind `fit`: it sizes the model at each count and setting that the overrides name."""

import functools
from collections.abc import Sequence

from scaling.config.data import load_subset
from scaling.config.flags import Amount, read_flag, words_in
from scaling.config.request import Request, read_requests
from scaling.config.specs import draft_of
from scaling.errors import UsageError
from scaling.execution.submit import DEFAULT_GPUS_PER_NODE
from scaling.fit.memory import read_memory
from scaling.fit.rows import fit_of
from scaling.fit.sizing import size_each
from scaling.fit.text import fit_sections
from scaling.fit.way_to_fit import Keys
from scaling.interface.calls import api_call
from scaling.interface.results import CommandResult
from scaling.record.rules import check_device, overridden, with_batches
from scaling.record.sizes import Size
from scaling.record.spec import Spec
from scaling.report.exports import to_plain_data

DEFAULT_COUNTS = (1, 2, 4, 8, 16)  # of GPUs
MAX_ROWS = 200


@api_call()
def fit(overrides: Sequence[str] | str = (), *, memory: Amount = None) -> CommandResult:
    """Return each rank's memory by count and strategy, computed without a GPU.

    With `memory`, which is one device's as in "80GB", the result also says what fits.
    """
    requests = read_requests(words_in(overrides))
    on_gpu = all(request.spec.device != "cpu" for request in requests)
    memory_bytes = read_flag("memory", memory, functools.partial(read_memory, on_gpu=on_gpu))
    row_count = sum(len(request.gpus or DEFAULT_COUNTS) for request in requests)
    if not 0 < row_count <= MAX_ROWS:
        raise UsageError(f"scaling.fit sizes 1 to {MAX_ROWS} combinations. Take fewer counts or values.")
    data_requests = {request.data for request in requests if request.data}
    subsets = {data: load_subset(data) for data in data_requests}
    specs = []
    for request in requests:
        subset = subsets[request.data] if request.data else None
        device = "cpu" if request.spec.device == "cpu" else "cuda"  # `auto` means a GPU, even on a machine with none.
        specs += _spec_for_each_count(request, draft_of(request, device, subset))

    def resize(spec: Spec, keys: Keys) -> tuple[Spec, Size]:
        """Return the spec with these keys changed, and its size."""
        placed = spec.on(keys.get("gpus", spec.gpus), _gpus_per_node(requests[0]))
        changed = overridden(placed, keys)
        (size,) = size_each([changed], subsets.values())
        return changed, size

    sizes = size_each(specs, subsets.values())
    outcome = fit_of(list(zip(specs, sizes, strict=True)), memory_bytes, resize)
    return CommandResult(outcome, fit_sections(outcome), to_plain_data(outcome.rows))


def _spec_for_each_count(request: Request, draft: Spec) -> list[Spec]:
    """Return a copy of the spec `draft` for each GPU count that the request names, or for the default counts.

    Raise UsageError if its memory cannot be computed without running it.
    """
    if not draft.model.kind.can_be_sized:
        raise UsageError("A script cannot be sized, since it makes its own model. Give a factory, with model=custom.")
    if draft.requested.largest_batch:
        raise UsageError("batch_size=max needs a device. Give the sizes to try, as in -m batch_size=8,16,32.")
    check_device(draft)
    counts = request.gpus or DEFAULT_COUNTS
    return [with_batches(draft.on(gpus, _gpus_per_node(request))) for gpus in counts]


def _gpus_per_node(request: Request) -> int:
    return request.cluster.site.gpus_per_node or DEFAULT_GPUS_PER_NODE
