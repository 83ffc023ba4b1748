"""`fsdp` and `hsdp`, on PyTorch's `fully_shard`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from scaling.errors import UsageError
from scaling.rank import marks
from scaling.rank.precision import AUTOCAST_DTYPES
from scaling.rank.strategies import fsdp_fixes, weight_casts
from scaling.rank.strategies.parts import Parts
from scaling.rank.strategies.protocol import Strategy
from scaling.record.result import Traffic, Transfer
from scaling.record.spec import Spec
from scaling.record.strategies import SHARDED_OPTIMIZER


class Fsdp(Strategy):
    """Each rank holds a shard of the weights, and gathers one unit's whole weights at a time to compute with them.

    Under `hsdp` the weights are sharded within each node, and the nodes hold copies.
    """

    def __init__(self, parts: Parts, spec: Spec, precision: str) -> None:
        self._settings = spec.training.fsdp
        self._is_hybrid = spec.training.traits.shards_within_nodes
        # The 16-bit dtype in which weights are gathered, or None if they are gathered as they are stored.
        self._gathered_dtype = AUTOCAST_DTYPES.get(precision) if self._settings.cast_weights else None
        self._autocasts_weights = precision in AUTOCAST_DTYPES and not self._settings.cast_weights
        if not hasattr(torch.get_device_module(parts.device).Stream, "record_event"):
            raise UsageError(
                f"torch {torch.__version__} cannot shard on CPU ranks. Upgrade it, or use "
                f"strategy={SHARDED_OPTIMIZER.name}."
            )
        mesh = self._device_mesh(spec, parts.device)
        _refuse_scalar_parameters(parts.model)
        fsdp_fixes.keep_recurrent_weights_in_place(parts.model)
        fsdp_fixes.fuse_optimizers_on_shards()
        if self._settings.cast_weights:
            fsdp_fixes.normalise_in_float32(parts.model)
        self._weights_by_unit = self._shard(parts, mesh)
        self.model = parts.model
        self.module = parts.model
        marks.watch_streams(parts.device)

    def _device_mesh(self, spec: Spec, device: torch.device) -> DeviceMesh:
        """Return the mesh of ranks to shard over: (nodes, ranks per node) for `hsdp` on several nodes, or else flat."""
        if self._is_hybrid and spec.place.nodes > 1:
            ranks_per_node = spec.layout[0]
            return init_device_mesh(device.type, (spec.place.nodes, ranks_per_node), mesh_dim_names=("nodes", "node"))
        return init_device_mesh(device.type, (spec.gpus,))

    def _shard(self, parts: Parts, mesh: DeviceMesh) -> list[list[torch.Tensor]]:
        """Shard each unit and then the rest of the model, and return the sharded weights of each in that order.

        A unit is a block whose weights are gathered together. The units go to the device one at a time, so that the
        model is never whole there.
        """
        policy = MixedPrecisionPolicy()
        if self._gathered_dtype:
            policy = MixedPrecisionPolicy(param_dtype=self._gathered_dtype, reduce_dtype=torch.float32)
        weights_by_unit: list[list[torch.Tensor]] = []
        sharded_ids: set[int] = set()
        for unit in (*parts.units, parts.model):
            for parameter in parts.move_to_device(unit).parameters():
                if not parameter.is_contiguous():
                    parameter.data = parameter.data.contiguous()
            # The rest of the model stays gathered, since it is needed again at once, at the start of backward.
            reshard = self._settings.reshard_after_forward and unit is not parts.model
            fully_shard(unit, mesh=mesh, mp_policy=policy, reshard_after_forward=reshard)
            parts.release_whole_weights()
            weights_by_unit.append([weight for weight in unit.parameters() if id(weight) not in sharded_ids])
            sharded_ids.update(id(weight) for weight in unit.parameters())
        return weights_by_unit

    def forward_pass(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context of the forward pass. Under autocast, it keeps autograd from saving the weights' casts."""
        if self._autocasts_weights:
            return weight_casts.recast_in_backward()
        return super().forward_pass()

    @contextlib.contextmanager
    def accumulating(self) -> Iterator[None]:
        """Inside the context, skip the all-reduce of the gradients between nodes, which only `hsdp` makes.

        The reduce-scatter is not skipped, because a rank would then hold all the gradients whole.
        """
        model: Any = self.model
        model.set_requires_all_reduce(False)
        yield
        model.set_requires_all_reduce(True)

    def traffic(self) -> Traffic:
        """Return the collectives of a training step. Each lists the bytes that it moves for each sharded block."""
        shard_group = "node" if self._is_hybrid else "all"
        weight_bytes = [self._gathered_bytes(weights) for weights in self._weights_by_unit]
        gradient_bytes = [_gradient_bytes(weights) for weights in self._weights_by_unit]
        transfers = [Transfer("all_gather", "forward", weight_bytes, among=shard_group, each_batch=True)]
        if self._settings.reshard_after_forward:  # The last entry is the rest of the model, which stays gathered.
            transfers.append(Transfer("all_gather", "backward", weight_bytes[:-1], among=shard_group, each_batch=True))
        transfers.append(Transfer("reduce_scatter", "backward", gradient_bytes, among=shard_group, each_batch=True))
        if self._is_hybrid:
            transfers.append(Transfer("all_reduce", "backward", gradient_bytes, among="nodes", each_batch=False))
        return Traffic([transfer for transfer in transfers if any(transfer.sizes)], optimizer_among=shard_group)

    def _gathered_bytes(self, weights: list[torch.Tensor]) -> int:
        """Return the bytes of the whole weights, in the dtype in which they are gathered."""
        return sum(weight.numel() * (self._gathered_dtype or weight.dtype).itemsize for weight in weights)


def _gradient_bytes(weights: list[torch.Tensor]) -> int:
    """Return the bytes of the whole gradients of those weights that are trained."""
    return sum(weight.numel() * weight.itemsize for weight in weights if weight.requires_grad)


def _refuse_scalar_parameters(model: nn.Module) -> None:
    """Raise UsageError if the model has a parameter with no dimension, which FSDP cannot shard."""
    for name, parameter in model.named_parameters():
        if parameter.ndim == 0:
            raise UsageError(f"FSDP cannot shard {name}, which has no dimension. Give it the shape (1,).")
