"""A model's units, and its way onto the device one unit at a time."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from scaling.errors import UsageError
from scaling.workloads.contract import Workload

LISTS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
LEAST_SHARE, ALWAYS_LARGE = 0.005, 1_000_000  # of the parameters. Smaller members stay with the rest of the model


class Parts:
    def __init__(self, workload: Workload, model: nn.Module, device: torch.device, seed: int) -> None:
        self.model, self.device, self._seed, self._workload = model, device, seed, workload
        self._places = {module: place for place, module in enumerate(model.modules())}
        self._made: dict[torch.Tensor, torch.Tensor] = {}  # by the tensor on "meta", so that tied weights stay tied

    @functools.cached_property
    def units(self) -> list[nn.Module]:
        """A unit comes before any that holds it."""
        units = list(_default_units(self.model) if self._workload.units is None else self._workload.units)
        if not all(isinstance(unit, nn.Module) and unit in self._places for unit in units):
            raise UsageError("Workload.units must be a list of the model's own modules, such as list(model.blocks).")
        return sorted(set(units) - {self.model}, key=self._places.__getitem__, reverse=True)

    def checkpoint(self) -> None:
        if not self.units:
            raise UsageError("activation_checkpointing=true, but the model has no list of blocks. Give Workload.units.")
        for unit in self.units:
            unit.forward = functools.partial(checkpoint, unit.forward, use_reentrant=False)

    def placed(self, part: nn.Module) -> nn.Module:
        """What is on "meta" gets the same values on every rank, and under every strategy."""
        for module in sorted(part.modules(), key=lambda module: -self._places.get(module, 0)):  # the inner ones first
            own = itertools.chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False))
            if empty := {name: tensor for name, tensor in own if tensor.is_meta}:
                self._fill(module, empty)
        is_sharded = any(hasattr(parameter, "device_mesh") for parameter in part.parameters())
        return part if is_sharded else part.to(self.device)  # fully_shard moves the rest of such a part itself

    def _fill(self, module: nn.Module, empty: dict[str, torch.Tensor]) -> None:
        own = getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)
        if not (initialize := functools.partial(given, module) if (given := self._workload.initialize) else own):
            raise UsageError(
                f"{type(module).__name__}.{next(iter(empty))} is on the meta device, and nothing gives it values. Give "
                "that class a reset_parameters(), or pass Workload(initialize=...)."
            )
        is_new = any(tensor not in self._made for tensor in empty.values())
        for name, tensor in empty.items():
            if tensor not in self._made:
                made = torch.zeros_like(tensor, device=self.device)
                self._made[tensor] = nn.Parameter(made, tensor.requires_grad) if name in module._parameters else made
            setattr(module, name, self._made[tensor])
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []), torch.no_grad():
            torch.manual_seed(self._seed + self._places[module])
            if is_new:
                initialize()

    def forget(self) -> None:
        """The whole weights that were made so far, once they are sharded."""
        self._made.clear()


def _default_units(model: nn.Module) -> Iterator[nn.Module]:
    """Not one that shares a weight with the rest, nor one whose output the next member changes in place."""
    uses = Counter(parameter for _, parameter in model.named_parameters(remove_duplicate=False))
    total = sum(parameter.numel() for parameter in uses)

    def within(module: nn.Module) -> Iterator[nn.Module]:
        for child, after in itertools.pairwise([*module.children(), None]):
            assert child is not None
            own = Counter(parameter for _, parameter in child.named_parameters(remove_duplicate=False))
            size, inner = sum(parameter.numel() for parameter in own), list(within(child))
            is_large = size >= min(LEAST_SHARE * total, ALWAYS_LARGE)
            is_apart = all(uses[one] == count for one, count in own.items()) and not getattr(after, "inplace", False)
            is_called = type(child).forward is not nn.Module.forward and not isinstance(child, torch.jit.ScriptModule)
            is_unit = isinstance(module, LISTS) and is_large and is_apart and is_called
            yield from [child] if is_unit and not (2 * size > total and inner) else inner

    return within(model)
