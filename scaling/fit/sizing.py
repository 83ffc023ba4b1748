"""Getting the sizes of specs from the sizing process, which imports torch so that this one need not."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from scaling.data.subset import Subset, store_subset
from scaling.errors import UsageError
from scaling.execution.cleanup import helper_folder
from scaling.execution.helper import run_helper
from scaling.execution.node_command import hook_for, node_command
from scaling.record.runtime import Runtime
from scaling.record.secrets import clean_text, environment
from scaling.record.serial import load, save
from scaling.record.sizes import MAX_ACCUMULATION, Size, Sizes, SizingRequest
from scaling.record.spec import GuardSpec, Spec
from scaling.record.store import quote_log
from scaling.record.strategies import DEFAULT_STRATEGY, FULLY_SHARDED


class SizingTimeout(UsageError):
    """The sizing process did not end in time."""


class Sizer:
    """Gives the memory that a rank's tensors take under a spec. Specs whose ranks hold the same are sized only once."""

    def __init__(self, subsets: Iterable[Subset], device_bytes: int | None, host_bytes: int | None) -> None:
        """`subsets` are the lists of speech clips that the specs train on. See SizingRequest for the bytes."""
        self._subsets = list(subsets)
        self._device_bytes = device_bytes
        self._host_bytes = host_bytes
        self._sized: list[Spec] = []
        self._sizes: list[Size] = []

    def size_of(self, spec: Spec) -> Size:
        (size,) = self.size_each([spec])
        return size

    def size_each(self, specs: Sequence[Spec]) -> list[Size]:
        """Return the size of each spec. Factories share one process, and each script has its own."""
        equivalents = [_simplest_equivalent(spec) for spec in specs]
        missing: list[Spec] = []
        for spec in equivalents:
            if spec not in missing and spec not in self._sized:
                missing.append(spec)
        factories = [spec for spec in missing if not spec.model.kind.runs_as_command]
        if factories:
            self._size_in_one_process(factories)
        for spec in missing:
            if spec.model.kind.runs_as_command:
                self._size_in_one_process([spec])
        return [self._sizes[self._sized.index(spec)] for spec in equivalents]

    def _size_in_one_process(self, specs: list[Spec]) -> None:
        # A container may not see our temporary folder, but it must see the working folder.
        parent = Path.cwd() if _runtime_of(specs[0]).wrapper else None
        with helper_folder(parent) as folder:
            for subset in self._subsets:
                store_subset(subset, folder)
            self._sizes += sizes_of(specs, folder, self._device_bytes, self._host_bytes)
        self._sized += specs


def _runtime_of(spec: Spec) -> Runtime:
    """Return the environment in which a spec is sized: the ranks' own for a script, and ours for a factory."""
    if not spec.model.kind.runs_as_command:
        return Runtime()
    return Runtime(spec.place.runtime.wrapper, spec.place.runtime.python)


def _simplest_equivalent(spec: Spec) -> Spec:
    """Return a spec on one node whose ranks hold the same tensors as those of `spec`.

    What has no effect on the size is cleared, so that specs of the same size compare equal.
    """
    if spec.model.kind.runs_as_command:  # Only the script knows what its count and its keys change.
        accumulation = spec.training.accumulation
        if "{global_batch_size}" not in spec.model.command:
            accumulation = min(accumulation, MAX_ACCUMULATION)
        # What it computes is made up, so nothing of that may be kept or uploaded.
        return spec.but(accumulation=accumulation, guard=GuardSpec(), config={}, setting="")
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


def sizes_of(
    specs: Sequence[Spec], folder: Path, device_bytes: int | None = None, host_bytes: int | None = None
) -> list[Size]:
    """Compute the memory of a rank under each spec, in a separate process that trains on fake tensors.

    `folder` is a temporary one for the process's request, answer and log. It already holds the specs' speech subsets.

    Raise UsageError if the process times out, crashes or reports a problem.
    """
    save(folder / "request.json", SizingRequest(list(specs), device_bytes, host_bytes))
    models = [spec.model for spec in specs]
    runtime = _runtime_of(specs[0])
    hook = hook_for(models, runtime, folder)
    command = node_command("scaling.sizer", [str(folder)], runtime, hook)
    timeout_s = max(spec.timing.startup_timeout_s for spec in specs)
    where = " and ".join(runtime.changed_keys())
    try:
        run_helper(command, folder, environment(), models, specs[0].training.guard, timeout_s, hook)
    except TimeoutError as error:
        raise SizingTimeout(
            f"Sizing took over {timeout_s:g} s. Check that the model gets its batches and takes steps, size fewer "
            "combinations, or raise startup_timeout_s."
        ) from error
    except (FileNotFoundError, PermissionError) as error:
        if error.filename != command[0]:
            raise
        raise UsageError(f"{command[0]} cannot be run on this machine: {error.strerror}. Check {where}.") from error
    if not (folder / "answer.json").exists():
        needs = f"torch 2.6 or later, on this machine under {where}" if where else "torch 2.6 or later"
        raise UsageError(clean_text(f"Sizing needs {needs}, and it crashed. {quote_log(folder / 'log')}"))
    answer = load(folder / "answer.json", Sizes)
    if answer.problem:
        log = f" {quote_log(folder / 'log')}" if answer.is_explained_by_log else ""
        raise UsageError(clean_text(answer.problem + log))
    return answer.sizes
