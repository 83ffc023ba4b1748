"""`ddp` and `zero1`: DistributedDataParallel with its options and hooks, and a sharded optimizer on top of it."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.distributed import GradBucket  # type: ignore[attr-defined]
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

from scaling import torch_private
from scaling.errors import UsageError
from scaling.rank import marks
from scaling.rank.strategies.parts import Parts
from scaling.rank.strategies.protocol import MakeOptimizer, Strategy
from scaling.record.result import Traffic, Transfer
from scaling.record.spec import POWERSGD_PLAIN_STEPS, DdpSpec, Spec

MEBIBYTE = 2**20
DEFAULT_BUCKET_MB = 25
DEFAULT_FIRST_BUCKET_BYTES = MEBIBYTE
COMPRESSION_HOOKS: dict[str, Callable[..., Any]] = {
    "fp16": default_hooks.fp16_compress_hook,
    "bf16": default_hooks.bf16_compress_hook,
}


class Ddp(Strategy):
    """Each rank holds the whole model, and the ranks average their gradients during the backward pass."""

    ddp: DistributedDataParallel

    def __init__(self, parts: Parts, spec: Spec, precision: str) -> None:
        self._settings = spec.training.ddp
        self.module = parts.move_to_device(parts.model)
        self.ddp = _wrap_in_ddp(self.module, self._settings, parts.device)
        self.model = self.ddp
        self._powersgd: powerSGD_hook.PowerSGDState | None = None
        if self._settings.compression == "powersgd":
            # By default, PowerSGD would start to compress only at step 1000.
            self._powersgd = powerSGD_hook.PowerSGDState(
                process_group=None,
                matrix_approximation_rank=self._settings.powersgd_rank,
                start_powerSGD_iter=POWERSGD_PLAIN_STEPS,
            )
        if _has_made_up_peers():
            self._register_hook_for_sizing()
        else:
            self.register_hook(parts.device)

    def _register_hook_for_sizing(self) -> None:
        """Give DDP a communication hook that sends nothing, for when the other ranks are only simulated."""
        self.ddp.register_comm_hook(None, _exchange_nothing)
        if self._powersgd:  # Allocate the error buffers that its real hook would keep, so that they are counted.
            for index, parameter in enumerate(self.parameters):
                self._powersgd.error_dict[index] = torch.zeros_like(parameter)

    def register_hook(self, device: torch.device) -> None:
        """Give DDP the communication hook of `ddp.compression`, if that asks for one.

        A subclass that exchanges gradients in another way overrides this. It is not called under `scaling.fit`.
        """
        if self._powersgd:
            hook: Callable[..., Any] = powerSGD_hook.powerSGD_hook if device.type == "cuda" else _blocking_powersgd_hook
            self.ddp.register_comm_hook(self._powersgd, hook)
        elif self._settings.compression != "none":
            self.ddp.register_comm_hook(None, COMPRESSION_HOOKS[self._settings.compression])

    def after_first_step(self) -> None:
        """Wait until NCCL's watchdog thread has released the first step's gradient buckets.

        It does so only every 100 ms. DDP makes new buckets in the second step, so the peak memory would otherwise hold
        both sets in some launches and not in others.
        """
        if torch.distributed.get_backend() == "nccl":
            torch_private.wait_for_pending_collectives(self.ddp.process_group)

    def own_state(self) -> list[torch.Tensor]:
        """Return PowerSGD's error buffers, which hold what compression left out of each gradient."""
        return list(self._powersgd.error_dict.values()) if self._powersgd else []

    def accumulating(self) -> contextlib.AbstractContextManager[Any]:
        """Return a context in which gradients stay on their rank. They are sent in a step's last backward pass."""
        return self.ddp.no_sync()

    def check(self) -> None:
        """Raise UsageError if PowerSGD was asked for and compressed nothing."""
        state = self._powersgd
        if not state or _has_made_up_peers():
            return
        if state.total_numel_after_compression >= state.total_numel_before_compression:
            raise UsageError(
                f"ddp.compression=powersgd found no matrix that ddp.powersgd_rank={self._settings.powersgd_rank} would "
                "halve, and compressed nothing. Lower that rank, or use ddp.compression=fp16."
            )


class Zero1(Ddp):
    """DDP in which each rank updates only its share of the parameters, and then broadcasts them."""

    def optimizer(self, make: MakeOptimizer) -> torch.optim.Optimizer:
        """Return the optimizer for the trained parameters, with its state shared out among the ranks."""
        from scaling.rank.strategies.zero import shard_optimizer  # Not at the top: it takes a second to import.

        return shard_optimizer(make(self.parameters))

    def traffic(self) -> Traffic:
        return zero1_traffic(self.parameters)


def zero1_traffic(parameters: Sequence[torch.Tensor]) -> Traffic:
    """Return what ZeRO stage 1 sends in a step beyond DDP's all-reduce: a broadcast of each updated parameter."""
    sizes = [parameter.nbytes for parameter in parameters]
    broadcast = Transfer("broadcast", phase="optimizer", sizes=sizes, among="all", each_batch=False)
    return Traffic([broadcast], optimizer_among="all")


def _has_made_up_peers() -> bool:
    """Return whether the process group is the fake one that is used for sizing, whose peers never answer."""
    return torch.distributed.get_backend() == "fake"


def _wrap_in_ddp(model: nn.Module, ddp: DdpSpec, device: torch.device) -> DistributedDataParallel:
    """Return the model inside DistributedDataParallel, with the options of the `ddp.*` keys."""
    # torch 2.13 renamed broadcast_buffers.
    has_new_name = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    buffers_keyword = "forward_sync_buffers" if has_new_name else "broadcast_buffers"
    buffers_option: dict[str, Any] = {buffers_keyword: ddp.broadcast_buffers}
    return DistributedDataParallel(
        model,
        device_ids=[device.index] if device.type == "cuda" else None,
        # Only when it is given no size does DDP make its first bucket small, as it does for most users.
        bucket_cap_mb=None if ddp.bucket_mb == DEFAULT_BUCKET_MB else ddp.bucket_mb,
        gradient_as_bucket_view=ddp.gradient_as_bucket_view,
        find_unused_parameters=ddp.find_unused_parameters,
        static_graph=ddp.static_graph,
        **buffers_option,
    )


def bucket_limits(model: DistributedDataParallel | None) -> Iterator[float]:
    """Yield, without end, the bytes at which DDP closes each bucket of gradients. With no model, yield the defaults."""
    if model and not model.bucket_bytes_cap_default:  # A size that the user gave holds for the first bucket too.
        yield model.bucket_bytes_cap
    else:
        yield DEFAULT_FIRST_BUCKET_BYTES
    later_bucket_bytes = model.bucket_bytes_cap if model else DEFAULT_BUCKET_MB * MEBIBYTE
    yield from itertools.repeat(later_bucket_bytes)


def compression_of(model: DistributedDataParallel) -> str | None:
    """Return the name of the gradient compression that a DDP model uses, or None if it uses none that we know."""
    hooks = torch_private.communication_hooks(model)
    if not hooks:
        return None
    hook, state = hooks[0]
    if isinstance(state, powerSGD_hook.PowerSGDState):
        return "powersgd"
    for name, compression_hook in COMPRESSION_HOOKS.items():
        if hook is compression_hook:
            return name
    return None


def _exchange_nothing(state: None, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Return a finished future of the bucket's own gradients. This is a DDP communication hook that sends nothing."""
    future = torch.futures.Future[torch.Tensor]()
    future.set_result(bucket.buffer())
    return future


def _blocking_powersgd_hook(
    state: powerSGD_hook.PowerSGDState, bucket: GradBucket
) -> torch.futures.Future[torch.Tensor]:
    """Run PowerSGD's hook on a bucket of gradients, and wait until it is done.

    PowerSGD starts further all-reduces from callbacks. Under gloo those run on several threads, so with two buckets
    under way the ranks would start them in different orders.
    """
    future = powerSGD_hook.powerSGD_hook(state, bucket)
    marks.waiting(marks.EXCHANGE, future.wait)
    return future
