"""Splitting a model into units, the blocks that are sharded or checkpointed as one, and moving them to the device."""

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from scaling import torch_private
from scaling.errors import UsageError
from scaling.workloads.contract import Workload

CONTAINERS = (nn.ModuleList, nn.ModuleDict, nn.Sequential)
# A block is large enough for a unit if it has this share of the model's parameters, or this many of them.
MIN_UNIT_SHARE = 0.005
ENOUGH_UNIT_PARAMETERS = 1_000_000


class Parts:
    """A model and its units, which can be moved to the device one at a time, also from the meta device."""

    def __init__(self, workload: Workload, model: nn.Module, device: torch.device, seed: int) -> None:
        self.model = model
        self.device = device
        self._seed = seed
        self._workload = workload
        self._module_index = {module: index for index, module in enumerate(model.modules())}
        # The real tensor that was made for each one on the meta device, so that tied weights stay tied.
        self._materialized: dict[torch.Tensor, torch.Tensor] = {}

    @functools.cached_property
    def units(self) -> list[nn.Module]:
        """The blocks that are sharded or checkpointed as one: the workload's choice, or else the default ones.

        An inner block comes before any block that holds it. The model itself is never among them.
        """
        given_units = self._workload.units
        units = _default_units(self.model) if given_units is None else list(given_units)
        if not all(isinstance(unit, nn.Module) and unit in self._module_index for unit in units):
            raise UsageError("Workload.units must be a list of the model's own modules, such as list(model.blocks).")
        # `modules()` numbers a parent before its children, so the reverse order has the inner blocks first.
        return sorted(set(units) - {self.model}, key=lambda unit: self._module_index[unit], reverse=True)

    def checkpoint_units(self) -> None:
        """Make each unit compute its activations again in the backward pass, instead of keeping them."""
        if not self.units:
            raise UsageError("activation_checkpointing=true, but the model has no list of blocks. Give Workload.units.")
        for unit in self.units:
            unit.forward = functools.partial(checkpoint, unit.forward, use_reentrant=False)

    def move_to_device(self, part: nn.Module) -> nn.Module:
        """Move a unit or the whole model to the device, and return it.

        Tensors on the meta device get their first values here, the same on every rank and under every strategy.
        """
        inner_first = sorted(part.modules(), key=lambda module: self._module_index.get(module, 0), reverse=True)
        for module in inner_first:
            tensors = itertools.chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False))
            meta_tensors = {name: tensor for name, tensor in tensors if tensor.is_meta}
            if meta_tensors:
                self._materialize(module, meta_tensors)
        holds_sharded_unit = any(hasattr(parameter, "device_mesh") for parameter in part.parameters())
        if holds_sharded_unit:
            return part  # fully_shard moves the rest of such a part itself.
        return part.to(self.device)

    def release_whole_weights(self) -> None:
        """Drop our references to the weights that were materialized so far. Call it once they are sharded."""
        self._materialized.clear()

    def _materialize(self, module: nn.Module, meta_tensors: dict[str, torch.Tensor]) -> None:
        """Replace a module's meta tensors with real ones on the device, and initialize them from the module's seed.

        A module is not initialized if all of these tensors are tied to ones that another module has initialized.
        """
        initialize = self._initializer(module)
        if not initialize:
            first_name = next(iter(meta_tensors))
            raise UsageError(
                f"{type(module).__name__}.{first_name} is on the meta device, and nothing gives it values. Give "
                "that class a reset_parameters(), or pass Workload(initialize=...)."
            )
        has_new_tensor = any(tensor not in self._materialized for tensor in meta_tensors.values())
        for name, meta_tensor in meta_tensors.items():
            if meta_tensor not in self._materialized:
                tensor = torch.zeros_like(meta_tensor, device=self.device)
                if name in torch_private.parameter_table(module):
                    tensor = nn.Parameter(tensor, meta_tensor.requires_grad)
                self._materialized[meta_tensor] = tensor
            setattr(module, name, self._materialized[meta_tensor])
        gpus = [self.device] if self.device.type == "cuda" else []
        with torch.random.fork_rng(gpus), torch.no_grad():
            torch.manual_seed(self._seed + self._module_index[module])
            if has_new_tensor:
                initialize()

    def _initializer(self, module: nn.Module) -> Callable[[], object] | None:
        """Return the function that gives a module its first values: the workload's, or the module's own, or None."""
        if self._workload.initialize:
            return functools.partial(self._workload.initialize, module)
        return torch_private.initializer_of(module)


def _default_units(model: nn.Module) -> list[nn.Module]:
    """Return the blocks to shard or checkpoint one by one (the units), for a workload that names none.

    They are the outermost members of a ModuleList, ModuleDict or Sequential that are large enough, and whose weights
    FSDP can gather alone. A block with over half of the parameters is replaced by the units inside it, if it has any,
    since sharding it whole would save little.
    """
    model_uses = _parameter_uses(model)
    total_size = sum(parameter.numel() for parameter in model_uses)
    min_size = min(MIN_UNIT_SHARE * total_size, ENOUGH_UNIT_PARAMETERS)

    def units_within(module: nn.Module) -> Iterator[nn.Module]:
        """Yield each child of the module that makes a unit, and the units inside each other child."""
        children = list(module.children())
        for child, next_child in itertools.zip_longest(children, children[1:]):
            size = sum(parameter.numel() for parameter in child.parameters())
            is_large_member = isinstance(module, CONTAINERS) and size >= min_size
            inner_units = list(units_within(child))
            is_better_split = bool(inner_units) and 2 * size > total_size
            if is_large_member and not is_better_split and _can_be_gathered_alone(child, next_child, model_uses):
                yield child
            else:
                yield from inner_units

    return list(units_within(model))


def _can_be_gathered_alone(block: nn.Module, next_block: nn.Module | None, model_uses: Counter[nn.Parameter]) -> bool:
    """Return whether FSDP can gather a block's weights around the block's own forward pass.

    It cannot if a weight is also used outside the block, if the next block changes the output in place (which loses
    FSDP's hook on it), or if the block has no Python `forward` to hook into. `model_uses` counts each parameter's
    occurrences in the whole model.
    """
    shares_a_weight = any(model_uses[parameter] != uses for parameter, uses in _parameter_uses(block).items())
    output_is_changed_in_place = getattr(next_block, "inplace", False)
    if shares_a_weight or output_is_changed_in_place:
        return False
    has_forward = type(block).forward is not nn.Module.forward
    return has_forward and not isinstance(block, torch.jit.ScriptModule)


def _parameter_uses(module: nn.Module) -> Counter[nn.Parameter]:
    """Return how many times each parameter stands in the module. A tied weight stands there more than once."""
    return Counter(parameter for _, parameter in module.named_parameters(remove_duplicate=False))
