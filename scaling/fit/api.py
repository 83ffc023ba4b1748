"""`fit`."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

from scaling.config.data import load_subset
from scaling.config.flags import Amount, read_flag, words_in
from scaling.config.request import Request, read_requests
from scaling.config.specs import draft_of
from scaling.data.subset import Subset, store_subset
from scaling.errors import UsageError
from scaling.execution.cleanup import helper_folder
from scaling.execution.submit import DEFAULT_GPUS_PER_NODE
from scaling.fit.memory import read_memory
from scaling.fit.rows import fit_of
from scaling.fit.sizing import sizes_of
from scaling.fit.text import fit_sections
from scaling.fit.way_to_fit import Keys
from scaling.interface.calls import api_call
from scaling.interface.results import Result
from scaling.record.rules import check_device, overridden, with_batches
from scaling.record.sizes import Size
from scaling.record.spec import Spec
from scaling.report.exports import worded

USUAL_COUNTS, MOST_ROWS = (1, 2, 4, 8, 16), 200


@api_call()
def fit(overrides: Sequence[str] | str = (), *, memory: Amount = None) -> Result:
    """Each rank's memory by count and strategy, without a GPU. `memory` is one device's, as in "80GB"."""
    requests = read_requests(words_in(overrides))
    on_gpu = all(request.spec.device != "cpu" for request in requests)
    memory_bytes = read_flag("memory", memory, functools.partial(read_memory, on_gpu=on_gpu))
    if not 0 < sum(len(request.gpus or USUAL_COUNTS) for request in requests) <= MOST_ROWS:
        raise UsageError(f"scaling.fit sizes 1 to {MOST_ROWS} combinations. Take fewer counts or values.")
    subsets = {data: load_subset(data) for data in {request.data for request in requests} if data}
    specs = []
    for request in requests:
        subset = subsets[request.data] if request.data else None
        specs += _specs(request, draft_of(request, "cpu" if request.spec.device == "cpu" else "cuda", subset))

    def resize(spec: Spec, keys: Keys) -> tuple[Spec, Size]:
        changed = overridden(spec.on(keys.get("gpus", spec.gpus), _gpus_per_node(requests[0])), keys)
        return changed, _sizes([changed], subsets.values())[0]

    sizes = _sizes(specs, subsets.values())
    made = fit_of(list(zip(specs, sizes, strict=True)), memory_bytes, resize)
    return Result(made, fit_sections(made), worded(made.rows))


def _sizes(specs: Sequence[Spec], subsets: Iterable[Subset]) -> list[Size]:
    """Return the size of each spec. Those that hold the same are sized once."""
    standing_in = [_sized_as(spec) for spec in specs]
    distinct = [spec for index, spec in enumerate(standing_in) if spec not in standing_in[:index]]
    with helper_folder() as folder:
        for subset in subsets:
            store_subset(subset, folder)
        sizes = sizes_of(distinct, folder)
    return [sizes[distinct.index(spec)] for spec in standing_in]


def _specs(request: Request, draft: Spec) -> list[Spec]:
    if draft.model.is_script:
        raise UsageError("A script cannot be sized, since it makes its own model. Give a factory, with model=custom.")
    if draft.says("batch_size", "max"):
        raise UsageError("batch_size=max needs a device. Give the sizes to try, as in -m batch_size=8,16,32.")
    check_device(draft)
    return [with_batches(draft.on(gpus, _gpus_per_node(request))) for gpus in request.gpus or USUAL_COUNTS]


def _gpus_per_node(request: Request) -> int:
    return request.cluster.site.gpus_per_node or DEFAULT_GPUS_PER_NODE


def _sized_as(spec: Spec) -> Spec:
    """Under DDP, a rank holds as much at any count, and under hsdp as much as under fsdp on one node."""
    data = spec.training.data and dataclasses.replace(spec.training.data, decoded_file=None)
    spec = spec.but(loader_workers=0, data=data, config={}, setting="")
    if spec.training.strategy == "hsdp":
        return spec.but(strategy="fsdp").on(spec.layout[0], spec.layout[0])
    is_whole = spec.training.strategy == "ddp" or (spec.training.strategy == "zero1" and spec.gpus == 1)
    return spec.but(strategy="ddp").on(1, 1) if is_whole else spec.on(spec.gpus, spec.gpus)
