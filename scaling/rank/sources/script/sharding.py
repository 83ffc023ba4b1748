"""Which strategy a script uses, and the size of a model of which each rank holds a part."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

SHARDED = ("fsdp", "hsdp", "deepspeed")  # then each rank may rightly hold other weights


def strategy_of(modules: Sequence[Any], optimizers: Sequence[Optimizer], weights: Sequence[Any]) -> str | None:
    if any(type(module).__module__.startswith("deepspeed.runtime") for module in modules):
        return "deepspeed"
    if any(isinstance(module, DistributedDataParallel) for module in modules):
        return "zero1" if any(type(one).__name__ == "ZeroRedundancyOptimizer" for one in optimizers) else "ddp"
    if not any(hasattr(module, "_is_fsdp_managed_module") for module in modules):
        return None
    replicates = any(place.is_replicate() for weight in weights for place in getattr(weight, "placements", ())[:1])
    is_first_hybrid = any("HYBRID" in str(vars(module).get("sharding_strategy")) for module in modules)
    return "hsdp" if replicates or is_first_hybrid else "fsdp"


def whole_parameters(model: nn.Module, strategy: str | None, trained: Sequence[Tensor]) -> int:
    """Return the number of parameters that are trained, on all ranks together."""
    if sizes := _sizes_before_sharding(model, strategy):
        return sum(size for size, weight in sizes if weight.requires_grad)
    return sum(weight.numel() for weight in trained)


def frozen_parameters(model: nn.Module, strategy: str | None, trained: Sequence[Tensor]) -> int:
    """Return the number of the model's parameters that are not trained, as are most under LoRA."""
    if sizes := _sizes_before_sharding(model, strategy):
        return sum(size for size, weight in sizes if not weight.requires_grad)
    in_training = set(map(id, trained))
    frozen = [weight for weight in model.parameters() if not weight.requires_grad]
    return sum(weight.numel() for weight in frozen if id(weight) not in in_training)


def _sizes_before_sharding(model: nn.Module, strategy: str | None) -> list[tuple[int, Tensor]]:
    """Return each weight with its whole size, under the two strategies whose weights don't tell that themselves.

    FSDP1 flattens them, and DeepSpeed's optimizer has copies of parts.
    """
    if strategy == "deepspeed":
        return [(getattr(weight, "ds_numel", weight.numel()), weight) for weight in model.parameters()]
    if strategy not in SHARDED:
        return []
    flattened = {handle.flat_param: None for module in model.modules() if (handle := vars(module).get("_handle"))}
    sizes: list[tuple[int, Tensor]] = []
    for flat in flattened:
        sizes += zip(flat._numels, flat._params or [flat] * len(flat._numels), strict=True)
    return sizes
