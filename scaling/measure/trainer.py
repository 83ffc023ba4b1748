"""One optimizer step under DistributedDataParallel, the same for every model and every number of ranks."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

from scaling.errors import UsageError
from scaling.measure.feed import Feed
from scaling.study.spec import DdpSpec, Spec
from scaling.workloads.contract import Workload

AUTOCAST_DTYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}
STOCK_BUCKET_MB = 25
COMPRESSION_HOOKS = {"fp16": default_hooks.fp16_compress_hook, "bf16": default_hooks.bf16_compress_hook}


class Trainer:
    def __init__(self, workload: Workload, spec: Spec, device: torch.device) -> None:
        # cuDNN uses TF32 unless told otherwise, which would make precision=fp32 untrue.
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = spec.precision == "tf32"
        self._workload, self._accumulation, self._device = workload, spec.accumulation, device
        self._dtype = AUTOCAST_DTYPES.get(spec.precision)
        self.scaler = torch.GradScaler(device.type, enabled=spec.precision == "fp16")
        self.model = wrap(workload.model.to(device).train(), spec.ddp, device)
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self.optimizer = _optimizer(workload, self.parameters)
        self.feed = Feed(workload, spec.micro_batch, device, exact=spec.scaling == "strong")
        self.dtypes: dict[str, str] = {}  # by kind of layer; autocast does not always give the one asked for
        self._watched = False

    def step(self) -> torch.Tensor:
        """Returns the loss, still on the device: reading it would make the host wait for the GPU."""
        if not self._watched:
            return self._watch_first_step()
        self.optimizer.zero_grad()
        losses = []
        for remaining in reversed(range(self._accumulation)):
            batch = self.feed.next()
            # Gradients cross the network once a step, in the last backward pass.
            with self.model.no_sync() if remaining else contextlib.nullcontext():
                with torch.autocast(self._device.type, self._dtype) if self._dtype else contextlib.nullcontext():
                    loss = self._workload.loss(self.model, batch)
                if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
                    raise UsageError("Workload.loss must return a tensor of one number: the mean loss over the batch.")
                loss = loss / self._accumulation
                self.scaler.scale(loss).backward()
            losses.append(loss.detach().reshape(()))
        if self._workload.clip_norm is not None:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.parameters, self._workload.clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return sum(losses[1:], start=losses[0])

    def _watch_first_step(self) -> torch.Tensor:
        self._watched = True
        calls: list[None] = []

        def note_dtype(module: nn.Module, inputs: Any, output: Any) -> None:
            while isinstance(output, tuple | list) and output:
                output = output[0]
            if isinstance(output, torch.Tensor) and output.is_floating_point():
                self.dtypes[type(module).__name__] = str(output.dtype).removeprefix("torch.")

        with contextlib.ExitStack() as hooks:
            hooks.enter_context(self.model.register_forward_pre_hook(lambda module, inputs: calls.append(None)))
            for module in self.model.module.modules():
                if not isinstance(module, torch.jit.ScriptModule):  # which take no hooks
                    hooks.enter_context(module.register_forward_hook(note_dtype))
            loss = self.step()
        if not calls:
            raise UsageError(
                "Workload.loss never called the model that it was given, so the ranks exchanged no gradients and "
                "would seem to scale perfectly. Write loss=lambda model, batch: ..., and call that model(...)."
            )
        return loss


def wrap(model: nn.Module, ddp: DdpSpec, device: torch.device) -> DistributedDataParallel:
    if ddp.sync_batch_norm:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    # torch 2.13 renamed broadcast_buffers.
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    buffers: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": ddp.broadcast_buffers}
    wrapped = DistributedDataParallel(
        model,
        device_ids=[device.index] if device.type == "cuda" else None,
        # Only when it is given no size does DDP make its first bucket small, as it does for most users.
        bucket_cap_mb=None if ddp.bucket_mb == STOCK_BUCKET_MB else ddp.bucket_mb,
        gradient_as_bucket_view=ddp.gradient_as_bucket_view,
        find_unused_parameters=ddp.find_unused_parameters,
        **buffers,
    )
    if ddp.compression != "none":
        hook: Callable[..., Any] = COMPRESSION_HOOKS[ddp.compression]
        wrapped.register_comm_hook(None, hook)
    return wrapped


def _optimizer(workload: Workload, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    if workload.optimizer is None:
        return torch.optim.AdamW(parameters, lr=1e-4, fused=True)
    if isinstance(workload.optimizer, torch.optim.Optimizer):
        return workload.optimizer
    return workload.optimizer(parameters)
