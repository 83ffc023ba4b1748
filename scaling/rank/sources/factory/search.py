"""The search behind `batch_size=max`: one rank trains at several batch sizes to find the largest that fits."""

import contextlib
from collections.abc import Callable, Sized

import torch
from torch.utils.data import DataLoader

from scaling.errors import UsageError, one_line
from scaling.rank.clock import drain
from scaling.rank.probes import memory
from scaling.rank.sources.factory.trainer import Trainer
from scaling.record.spec import Spec
from scaling.workloads.contract import Workload


def with_largest_batch(
    spec: Spec, build: Callable[[Spec], Workload], device: torch.device, on_step: Callable[[], None]
) -> Spec:
    """Return the spec with the largest batch that trains on this device. Raise UsageError if none does.

    Under a strategy that shards, a rank's memory depends on the GPU count. The search then acts as one rank among
    made-up peers, at the smallest count at which any batch fits.
    """
    gpu_counts = spec.timing.search_for_counts  # Only a strategy that shards has any.
    if not gpu_counts:
        return _BatchSearch(spec, build, device, on_step).largest()
    from scaling.rank.sizing.peers import pretend_group

    ranks_per_node = spec.timing.search_for_ranks
    for gpus in gpu_counts:
        pretend_group(gpus)
        try:
            return _BatchSearch(spec.on(gpus, ranks_per_node), build, device, on_step).largest()
        except UsageError:
            if gpus >= gpu_counts[-1]:  # There is no larger count to try.
                raise
    raise AssertionError("The last count either returns or raises.")


class _BatchSearch:
    """Finds the largest batch at one GPU count, by training for a few steps at each size that it tries."""

    def __init__(
        self, spec: Spec, build: Callable[[Spec], Workload], device: torch.device, on_step: Callable[[], None]
    ) -> None:
        self._spec = spec
        self._build = build
        self._device = device
        self._on_step = on_step
        self._trained_sizes: list[int] = []
        self._failures: dict[int, str | None] = {}  # by size: why it did not train, or None if it did

    def largest(self) -> Spec:
        """Return the spec with the largest batch up to its `batch_size` that trains. Raise UsageError if none does."""
        ranks_on_node = self._spec.timing.search_for_ranks
        with memory.headroom(self._device, ranks_on_node):
            size = memory.largest_that_fits(self._fits, self._spec.training.batch_size)
        if not size:
            raise UsageError(f"Not even batch_size=1 trains: {self._failures[1]}")
        return self._spec.but(batch_size=size, micro_batch=size)

    def _fits(self, size: int) -> bool:
        """Train at this batch size, free the memory again, print the outcome, and return whether it trained."""
        failure = self._try_training(size)
        self._failures[size] = failure
        if failure is None:
            self._trained_sizes.append(size)
        try:
            memory.release(self._device)
        except RuntimeError as error:  # After an illegal memory access, every further CUDA call fails.
            message = f"batch_size={size} left CUDA unusable ({failure})."
            if self._trained_sizes:
                message += f" batch_size={max(self._trained_sizes)} trained."
            raise UsageError(message) from error
        print(f"batch_size={size}: {failure or 'fits'}", flush=True)
        return failure is None

    def _try_training(self, size: int) -> str | None:
        """Train at this batch size, and return why it failed, or None. Raise an error that the size cannot explain."""
        try:
            spec = self._spec.but(batch_size=size, micro_batch=size)
            _train_briefly(self._build(spec), spec, self._device, self._on_step)
        except UsageError as error:
            return str(error)
        except Exception as error:
            # Past a size that worked, a kernel's 32-bit index may run out before the memory does, in many wordings.
            may_be_too_large = isinstance(error, RuntimeError) and bool(self._trained_sizes)
            if may_be_too_large or memory.is_out_of_memory(error):
                return one_line(error)
            raise
        return None


def _train_briefly(workload: Workload, spec: Spec, device: torch.device, on_step: Callable[[], None]) -> None:
    """Take the spec's warm-up steps. Raise UsageError if the workload cannot give batches of the spec's size."""
    _check_enough_samples(workload, spec)
    trainer = Trainer(workload, spec, device)
    samples_per_step = spec.training.micro_batch * spec.training.accumulation
    with contextlib.closing(trainer.feed):
        for step in range(spec.timing.warmup):
            trainer.step()
            on_step()
            if step == 0 and trainer.feed.samples != samples_per_step:
                raise UsageError(
                    f"Workload.batches does not give batches of ctx.batch_size={spec.training.micro_batch}."
                )
        drain(device)


def _check_enough_samples(workload: Workload, spec: Spec) -> None:
    """Raise UsageError if the workload's DataLoader has too few samples to give each rank of the study a batch."""
    loader = workload.batches
    if not isinstance(loader, DataLoader) or not loader.batch_size or not isinstance(loader.dataset, Sized):
        return  # The samples can be counted only for a DataLoader that batches a data set with a length.
    try:
        samples = len(loader.dataset)
    except TypeError:  # A data set may have a __len__ that only raises.
        return
    ranks = spec.timing.search_for_gpus
    if samples < spec.training.micro_batch * ranks:
        raise UsageError(f"{samples:,} samples don't give each of {ranks} ranks a batch.")
