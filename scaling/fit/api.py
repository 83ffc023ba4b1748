"""The function behind `fit`: it sizes the model at each count and setting that the overrides name."""

import functools
import re
from collections.abc import Sequence

from scaling.analysis.remarks import Remark
from scaling.config.amounts import read_size
from scaling.config.data import load_subset
from scaling.config.flags import Amount, read_flag, words_in
from scaling.config.request import Request, read_requests
from scaling.config.specs import draft_of
from scaling.errors import UsageError
from scaling.execution.submit import DEFAULT_GPUS_PER_NODE
from scaling.fit.largest_batch import FIRST_TRY, largest_batch
from scaling.fit.memory import read_memory
from scaling.fit.notes import BatchLimited
from scaling.fit.rows import fit_of
from scaling.fit.sizing import Sizer
from scaling.fit.text import fit_sections
from scaling.fit.way_to_fit import Keys
from scaling.interface.calls import api_call
from scaling.interface.results import CommandResult
from scaling.record.rules import check_device, overridden, with_batches
from scaling.record.script import launcher_in
from scaling.record.sizes import NO_DEEPSPEED, Size
from scaling.record.spec import Spec
from scaling.report.exports import to_plain_data

DEFAULT_COUNTS = (1, 2, 4, 8, 16)  # of GPUs
MAX_ROWS = 200
CONTAINER_FLAGS = ("--container", "--environment", "--uenv")  # of srun


@api_call()
def fit(overrides: Sequence[str] | str = (), *, memory: Amount = None, host_memory: Amount = None) -> CommandResult:
    """Return each rank's memory by count and strategy, computed without a GPU.

    With `memory`, which is one device's as in "80GB", the result also says what fits. `host_memory` is the most that
    a script may take of this machine.
    """
    requests = read_requests(words_in(overrides), command="fit")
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

    sizer = Sizer(subsets.values(), memory_bytes, read_flag("host_memory", host_memory, read_size))

    def resize(spec: Spec, keys: Keys) -> tuple[Spec, Size]:
        """Return the spec with these keys changed, and its size."""
        placed = spec.on(keys.get("gpus", spec.gpus), _gpus_per_node(requests[0]))
        # `batch_size=max` has become a number by now.
        changed = overridden(placed, {"batch_size": spec.training.batch_size} | keys)
        return changed, sizer.size_of(changed)

    specs, limits = _with_largest_batches(specs, memory_bytes, sizer)
    outcome = fit_of(list(zip(specs, sizer.size_each(specs), strict=True)), memory_bytes, resize, limits)
    return CommandResult(outcome, fit_sections(outcome), to_plain_data(outcome.rows))


def _with_largest_batches(specs: Sequence[Spec], memory: int | None, sizer: Sizer) -> tuple[list[Spec], list[Remark]]:
    """Return the specs with `batch_size=max` settled, and a note on each batch that memory does not limit."""
    settled = []
    limits: list[Remark] = []
    first_try = FIRST_TRY
    for spec in specs:
        if not spec.requested.largest_batch:
            settled.append(spec)
            continue
        if not memory:
            raise UsageError("batch_size=max needs one device's memory. Give it, as with --memory 80GB.")
        largest = largest_batch(spec, memory, sizer.size_of, first_try)
        settled.append(largest.spec)
        first_try = max(FIRST_TRY, largest.spec.training.batch_size)  # The next row's is likely to be near.
        if largest.limit:
            limits.append(BatchLimited(largest.spec.training.batch_size, largest.limit))
    return settled, list(dict.fromkeys(limits))


def _check_script(spec: Spec) -> None:
    """Raise UsageError if a script cannot be sized as its command and the cluster's keys stand."""
    launcher = launcher_in(spec.model)
    if launcher and launcher.package == "deepspeed":
        raise UsageError(NO_DEEPSPEED)
    if spec.requested.largest_batch and not re.search(r"\{(global_)?batch_size\}", spec.model.command):
        raise UsageError("batch_size=max reaches a script only through {batch_size}. Put that into model.command.")
    for flag in spec.place.runtime.srun_flags:
        if flag.startswith(CONTAINER_FLAGS):
            raise UsageError(
                f"cluster.srun_flags has {flag}, so the script's Python exists only under srun. Run scaling.fit inside "
                "that container without the flag, or name the container with cluster.wrapper."
            )


def _spec_for_each_count(request: Request, draft: Spec) -> list[Spec]:
    """Return a copy of the spec `draft` for each GPU count that the request names, or for the default counts.

    Raise UsageError if its memory cannot be computed without running it.
    """
    if draft.model.kind.runs_as_command:
        _check_script(draft)
    check_device(draft)
    counts = request.gpus or DEFAULT_COUNTS
    return [with_batches(draft.on(gpus, _gpus_per_node(request))) for gpus in counts]


def _gpus_per_node(request: Request) -> int:
    return request.cluster.site.gpus_per_node or DEFAULT_GPUS_PER_NODE
