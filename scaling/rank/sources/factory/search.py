"""The search behind `batch_size=max`, on one rank."""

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
    """Under a strategy that shards, it is sized as a rank of the smallest count that fits, among made-up peers."""
    if not (counts := spec.timing.search_for_counts):
        return _largest(spec, build, device, on_step)
    from scaling.rank.probes.fake import pretend_group

    for gpus in counts:
        pretend_group(gpus)
        with contextlib.suppress(*[UsageError] * (gpus < counts[-1])):
            return _largest(spec.on(gpus, spec.timing.search_for_ranks), build, device, on_step)
    raise AssertionError


def _largest(spec: Spec, build: Callable[[Spec], Workload], device: torch.device, on_step: Callable[[], None]) -> Spec:
    """Trains at each size that it tries, up to the spec's."""
    causes: dict[int, str | None] = {}

    def at(size: int) -> Spec:
        return spec.but(batch_size=size, micro_batch=size)

    def fits(size: int) -> bool:
        try:
            _train(build(at(size)), at(size), device, on_step)
            causes[size] = None
        except Exception as error:
            # Past a size that worked, a kernel's 32-bit index may run out before the memory does, in many wordings.
            too_large = isinstance(error, RuntimeError) and None in causes.values()
            if not (too_large or memory.is_out_of_memory(error) or isinstance(error, UsageError)):
                raise
            causes[size] = str(error) if isinstance(error, UsageError) else one_line(error)
        try:
            memory.release(device)
        except RuntimeError as error:  # after an illegal access, every further CUDA call fails
            trained = max((tried for tried, cause in causes.items() if cause is None), default=None)
            way_out = f" batch_size={trained} trained." if trained else ""
            raise UsageError(f"batch_size={size} left CUDA unusable ({causes[size]}).{way_out}") from error
        print(f"batch_size={size}: {causes[size] or 'fits'}", flush=True)
        return causes[size] is None

    with memory.headroom(device, spec.timing.search_for_ranks):
        largest = memory.largest_that_fits(fits, spec.training.batch_size)
    if not largest:
        raise UsageError(f"Not even batch_size=1 trains: {causes[1]}")
    return at(largest)


def _train(workload: Workload, spec: Spec, device: torch.device, on_step: Callable[[], None]) -> None:
    loader = workload.batches
    data = loader.dataset if isinstance(loader, DataLoader) and loader.batch_size else None
    with contextlib.suppress(TypeError):  # a data set may have a __len__ that only raises
        if isinstance(data, Sized) and len(data) < spec.training.micro_batch * spec.timing.search_for_gpus:
            raise UsageError(f"{len(data):,} samples don't give each of {spec.timing.search_for_gpus} ranks a batch.")
    trainer = Trainer(workload, spec, device)
    with contextlib.closing(trainer.feed):
        for step in range(spec.timing.warmup):
            trainer.step()
            on_step()
            if step == 0 and trainer.feed.samples != spec.training.micro_batch * spec.training.accumulation:
                raise UsageError(
                    f"Workload.batches does not give batches of ctx.batch_size={spec.training.micro_batch}."
                )
        drain(device)
