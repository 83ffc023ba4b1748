"""Choosing the strategy that a spec names, and applying it to a workload's model and optimizer."""

import functools
import pkgutil
from collections.abc import Callable

import torch
from torch import nn
from torch.optim import Optimizer

from scaling.rank.strategies.parts import Parts
from scaling.rank.strategies.protocol import MakeOptimizer, Strategy, arguments_of
from scaling.rank.strategies.weight_casts import clear_cache_after
from scaling.record.spec import Spec
from scaling.record.strategies import StrategyTraits
from scaling.workloads.contract import Workload

DEFAULT_LEARNING_RATE = 1e-4


def apply_strategy(workload: Workload, spec: Spec, device: torch.device, precision: str) -> tuple[Strategy, Optimizer]:
    """Put the workload's model on the device under the spec's strategy, and return that strategy and the optimizer."""
    training = spec.training
    model = workload.model
    if training.ddp.sync_batch_norm:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    parts = Parts(workload, model, device, training.seed)
    make_optimizer = _optimizer_factory(workload, model)
    if training.activation_checkpointing:
        parts.checkpoint_units()
    if training.activation_checkpointing or training.traits.shards_weights:
        clear_cache_after(parts.units)
    strategy = _strategy_class(training.traits)(parts, spec, precision)
    return strategy, strategy.optimizer(make_optimizer)


def _strategy_class(traits: StrategyTraits) -> Callable[[Parts, Spec, str], Strategy]:
    """Import and return the class that carries out a strategy. Only that one is imported, since some take a second."""
    assert traits.rank_class, "The key `strategy` takes only the strategies that have a class."
    strategy_class: Callable[[Parts, Spec, str], Strategy] = pkgutil.resolve_name(traits.rank_class)
    return strategy_class


def _optimizer_factory(workload: Workload, model: nn.Module) -> MakeOptimizer:
    """Return a function that makes the workload's optimizer once the model is wrapped. The default is fused AdamW.

    Call this before the model is sharded, which replaces its parameters.
    """
    given = workload.optimizer
    if isinstance(given, Optimizer):
        names_by_id = {id(parameter): name for name, parameter in model.named_parameters()}
        return lambda parameters: _on_current_parameters(given, model, names_by_id)
    if given:  # It is already a function that makes an optimizer.
        return given
    return functools.partial(torch.optim.AdamW, lr=DEFAULT_LEARNING_RATE, fused=True)


def _on_current_parameters(optimizer: Optimizer, model: nn.Module, names_by_id: dict[int, str]) -> Optimizer:
    """Return the optimizer, or a new one with the same groups and settings if the model's parameters were replaced.

    `names_by_id` has the names of the parameters that the model had when the optimizer was made.
    """
    current_by_name = dict(model.named_parameters())
    any_replaced = False
    for group in optimizer.param_groups:
        parameters = []
        for old in group["params"]:
            name = names_by_id.get(id(old))  # It is None for a parameter outside the model, which stays as it is.
            current = old if name is None else current_by_name[name]
            if current is not old:
                any_replaced = True
            parameters.append(current)
        group["params"] = parameters  # This also frees the whole weights from before sharding.
    if not any_replaced:
        return optimizer
    return type(optimizer)(optimizer.param_groups, **arguments_of(optimizer))
