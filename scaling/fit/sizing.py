"""Getting the sizes of specs from the sizing process, which imports torch so that this one need not."""

import dataclasses
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from scaling.data.subset import Subset, store_subset
from scaling.errors import UsageError
from scaling.execution.cleanup import helper_folder
from scaling.execution.helper import run_helper
from scaling.record.secrets import clean_text, environment
from scaling.record.serial import load, save
from scaling.record.sizes import Size, Sizes, SizingRequest
from scaling.record.spec import Spec
from scaling.record.store import quote_log
from scaling.record.strategies import DEFAULT_STRATEGY, FULLY_SHARDED


def size_each(specs: Sequence[Spec], subsets: Iterable[Subset]) -> list[Size]:
    """Return the memory that a rank's tensors take under each spec.

    Specs whose ranks hold the same tensors are sized only once. `subsets` are the lists of speech clips that the specs
    train on.
    """
    equivalents = [_simplest_equivalent(spec) for spec in specs]
    distinct: list[Spec] = []
    for spec in equivalents:
        if spec not in distinct:
            distinct.append(spec)
    with helper_folder() as folder:
        for subset in subsets:
            store_subset(subset, folder)
        sizes = sizes_of(distinct, folder)
    return [sizes[distinct.index(spec)] for spec in equivalents]


def _simplest_equivalent(spec: Spec) -> Spec:
    """Return a spec on one node whose ranks hold the same tensors as those of `spec`.

    What has no effect on the size is cleared, so that specs of the same size compare equal.
    """
    data = spec.training.data
    if data:
        data = dataclasses.replace(data, decoded_file=None)
    spec = spec.but(loader_workers=0, data=data, config={}, setting="")
    traits = spec.training.traits
    if traits.shards_within_nodes:  # A rank holds as much as under full sharding on one node.
        ranks_per_node = spec.layout[0]
        return spec.but(strategy=FULLY_SHARDED.name).on(ranks_per_node, per_node=ranks_per_node)
    has_whole_optimizer = traits.shards_only_optimizer and spec.gpus == 1
    if not traits.shards_anything or has_whole_optimizer:  # A rank holds everything, as it does alone.
        return spec.but(strategy=DEFAULT_STRATEGY.name).on(1, per_node=1)
    return spec.on(spec.gpus, per_node=spec.gpus)


def sizes_of(specs: Sequence[Spec], folder: Path) -> list[Size]:
    """Compute the memory of a rank under each spec, in a separate process that trains on fake tensors.

    `folder` is a temporary one for the process's request, answer and log. It already holds the specs' speech subsets.

    Raise UsageError if the process times out, crashes or reports a problem.
    """
    save(folder / "request.json", SizingRequest(list(specs)))
    command = [sys.executable, "-m", "scaling.sizer", str(folder)]
    variables = environment() | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    timeout_s = max(spec.timing.startup_timeout_s for spec in specs)
    models = [spec.model for spec in specs]
    try:
        run_helper(command, folder, variables, models, specs[0].training.guard, timeout_s)
    except TimeoutError as error:
        raise UsageError(
            f"Sizing took over {timeout_s:g} s. Check that the factory returns and gives batches, size fewer "
            "combinations, or raise startup_timeout_s."
        ) from error
    if not (folder / "answer.json").exists():
        raise UsageError(clean_text(f"Sizing needs torch 2.6 or later, and it crashed. {quote_log(folder / 'log')}"))
    answer = load(folder / "answer.json", Sizes)
    if answer.problem:
        raise UsageError(clean_text(answer.problem))
    return answer.sizes
