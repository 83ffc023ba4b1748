"""Which strategy a script uses, and the size of a model of which each rank holds a part."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from scaling.record.strategies import DDP, DEEPSPEED, FSDP, HSDP, ZERO1, traits_of
from scaling.torch_private import WholeWeight, fsdp1_weights, is_managed_by_fsdp


def strategy_of(modules: Sequence[Any], optimizers: Sequence[Optimizer], weights: Sequence[Any]) -> str | None:
    """Return the name of the strategy that a script's modules, optimizers and weights show, or None if they show none.

    Some classes are recognised by their names, because they are slow to import or may not be installed.
    """
    if any(type(module).__module__.startswith("deepspeed.runtime") for module in modules):
        return DEEPSPEED.name
    if any(isinstance(module, DistributedDataParallel) for module in modules):
        has_zero = any(type(optimizer).__name__ == "ZeroRedundancyOptimizer" for optimizer in optimizers)
        return ZERO1.name if has_zero else DDP.name
    if not any(is_managed_by_fsdp(module) for module in modules):
        return None
    is_hybrid_fsdp1 = any("HYBRID" in str(vars(module).get("sharding_strategy")) for module in modules)
    is_hybrid_fsdp2 = any(_is_replicated_across_groups(weight) for weight in weights)
    return HSDP.name if is_hybrid_fsdp1 or is_hybrid_fsdp2 else FSDP.name


def trained_parameters(model: nn.Module, strategy: str | None, trained: Sequence[Tensor]) -> int:
    """Return the number of parameters that are trained, on all ranks together."""
    whole_weights = _weights_before_sharding(model, strategy)
    if whole_weights:
        return sum(whole.elements for whole in whole_weights if whole.weight.requires_grad)
    return sum(weight.numel() for weight in trained)


def frozen_parameters(model: nn.Module, strategy: str | None, trained: Sequence[Tensor]) -> int:
    """Return the number of the model's parameters that are not trained, as are most under LoRA."""
    whole_weights = _weights_before_sharding(model, strategy)
    if whole_weights:
        return sum(whole.elements for whole in whole_weights if not whole.weight.requires_grad)
    # A trained weight may be frozen for the moment, as a GAN's is while the other network trains.
    trained_ids = {id(weight) for weight in trained}
    frozen = [weight for weight in model.parameters() if not weight.requires_grad]
    return sum(weight.numel() for weight in frozen if id(weight) not in trained_ids)


def _is_replicated_across_groups(weight: Any) -> bool:
    """Return whether the weight is a DTensor that is copied, not split, along the first dimension of its mesh."""
    placements = getattr(weight, "placements", ())
    return bool(placements and placements[0].is_replicate())


def _weights_before_sharding(model: nn.Module, strategy: str | None) -> list[WholeWeight]:
    """Return each weight with its whole size under DeepSpeed and FSDP1, and an empty list under other strategies.

    Under other strategies, `numel()` of an optimizer's weights is already the whole size. But FSDP1 flattens the
    weights, and DeepSpeed's optimizer holds only copies of their shards.
    """
    if strategy == DEEPSPEED.name:
        return [WholeWeight(getattr(weight, "ds_numel", weight.numel()), weight) for weight in model.parameters()]
    if traits_of(strategy).shards_weights:
        return fsdp1_weights(model)  # This is empty under FSDP2.
    return []
