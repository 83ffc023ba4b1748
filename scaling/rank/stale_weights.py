"""Checks that an update reaches the next forward pass. None of them reads a value, so none waits for the device.

A model that goes on with its first weights does not learn, and it takes other time and memory than one that does.
"""

import functools
import weakref
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from scaling.eager import uncompiled
from scaling.errors import UsageError

NEVER_LEARNS = "so the model would train on its first weights for ever"


class GatheredWeights:
    """The whole weights that FSDP gathers for the next forward pass. For a model without FSDP, there are none."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._gathered: dict[str, nn.Parameter] = {}
        self._hooks: dict[nn.Module, RemovableHandle] = {}
        for name, module in model.named_modules():
            if _is_fsdp_unit(module):
                hook = uncompiled(functools.partial(self._note_gathered_weights, name))
                self._hooks[module] = module.register_forward_pre_hook(hook)

    def check(self) -> None:
        """After a step, raise UsageError if the model has moved a weight out of the buffer that FSDP gathers it into.

        FSDP would go on writing the updated values to that buffer, and the model would never see them.
        """
        current_weights = dict(self._model.named_parameters())
        for name, weight in self._gathered.items():
            # When FSDP shards a weight again, it frees the gathered one's memory, unless the weight has moved.
            is_sharded_again = name in current_weights and current_weights[name] is not weight
            still_has_memory = is_sharded_again and weight.untyped_storage().nbytes() > 0
            if not still_has_memory:
                continue
            layer_name, _, _ = name.rpartition(".")
            way_out = "Do not assign to a weight's .data in forward."
            if isinstance(self._model.get_submodule(layer_name), nn.RNNBase):
                way_out = "Before fully_shard, set that layer's flatten_parameters = lambda: None."
            raise UsageError(f"{name} was moved out of the buffer that FSDP fills, {NEVER_LEARNS}. {way_out}")

    def _note_gathered_weights(self, prefix: str, unit: nn.Module, inputs: Any) -> None:
        """Remember the whole weights that FSDP has just gathered for a unit. This forward pre-hook runs only once."""
        self._hooks.pop(unit).remove()
        for name, weight in unit.named_parameters(prefix):
            if type(weight) is nn.Parameter and weight.requires_grad:  # Those of inner units are still sharded.
                self._gathered[name] = weight


def _is_fsdp_unit(module: nn.Module) -> bool:
    """Return whether `fully_shard` was applied to the module, which makes it an instance of FSDPModule.

    The class is matched by its name, because it is slow to import.
    """
    return any(base.__name__ == "FSDPModule" for base in type(module).__mro__)


class OriginalWeights:
    """A model's weights as its factory made them, which sharding replaces with others."""

    def __init__(self, model: nn.Module) -> None:
        self._originals = weakref.WeakValueDictionary(model.named_parameters())

    def check(self, model: nn.Module, optimizer: Optimizer) -> None:
        """After a step, raise UsageError if the model and the optimizer do not use the same weights."""
        current_weights = set(model.parameters())
        for name, original in self._originals.items():
            is_replaced_but_still_used = original not in current_weights and original.grad is not None
            if is_replaced_but_still_used:
                raise UsageError(
                    f"The model keeps a reference of its own to {name}, which sharding replaces, {NEVER_LEARNS}. Read "
                    "the weight from its module in each forward pass."
                )
        optimized = [weight for group in optimizer.param_groups for weight in group["params"]]
        # An optimizer may work on master copies, to which it hands the gradients.
        trains_the_model = any(weight in current_weights or weight.grad is not None for weight in optimized)
        if not trains_the_model:
            raise UsageError(
                f"The optimizer holds none of the model's weights, {NEVER_LEARNS}. Make it of the ones that it is "
                "given, as in optimizer=lambda parameters: torch.optim.AdamW(parameters)."
            )
