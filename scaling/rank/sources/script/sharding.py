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
    """FSDP2's weights tell their whole size. FSDP1 flattens them, and DeepSpeed's optimizer has copies of parts."""
    if strategy == "deepspeed":
        return sum(getattr(one, "ds_numel", one.numel()) for one in model.parameters() if one.requires_grad)
    flat = {handle.flat_param: None for module in model.modules() if (handle := vars(module).get("_handle"))}
    if strategy in SHARDED and flat:
        pairs = (zip(one._numels, one._params or [one] * len(one._numels), strict=True) for one in flat)
        return sum(size for its in pairs for size, weight in its if weight.requires_grad)
    return sum(weight.numel() for weight in trained)
