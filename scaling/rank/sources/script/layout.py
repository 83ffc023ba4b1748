"""Gathering a rank's evidence of how its script divides the model. `record/layout_evidence.py` draws the conclusion."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from scaling import torch_private
from scaling.rank import marks
from scaling.rank.patching import wrap
from scaling.rank.sources.script import sharding
from scaling.rank.sources.script.collectives import (
    ALL_TO_ALL,
    GATHER,
    MIN_SEQUENCE_DIMENSIONS,
    SUM,
    TRANSFER,
    Collectives,
    Passing,
)
from scaling.rank.sources.script.groups import MEGATRON_STATE, Groups, dimensions_of, read_groups
from scaling.rank.sources.script.pipelines import Pipeline
from scaling.record.layout_evidence import Evidence

LISTENED_STEPS = 8
# The fewest dimensions of a tensor that is taken for activations. Weights and gradients travel flat.
MIN_DIMENSIONS = 2
MAX_EXPERT_DIMENSIONS = 3  # in an all-to-all. One that swaps attention's heads for its positions has more.


class Trained(NamedTuple):
    """What a rank trains."""

    model: nn.Module  # with all of the rank's stages
    weights: Sequence[torch.Tensor]  # of its optimizers
    strategy: str | None


class LayoutWatch:
    """Follows the first steps of one training, for the groups of ranks that it has and for what passes among them."""

    def __init__(self, pipeline: Pipeline, is_in_forward: Callable[[], bool]) -> None:
        self._pipeline = pipeline
        self._is_in_forward = is_in_forward
        self._steps = 0
        self._cuts_sequence = False
        self.groups = Groups()
        self.collectives: Collectives | None = None
        self.is_following = True  # Otherwise it needs to see no more steps.
        self.takes_activations = False

    @property
    def exchange_period(self) -> int | None:
        """Return every how many steps the script itself exchanges weights or gradients, or None if that is not seen."""
        return self.collectives.exchange_period if self.collectives else None

    def begin_forward(self) -> None:
        """Note that the model is being called in training."""
        if self.collectives and self.collectives.notes_passings:
            self.collectives.hidden.resume()

    def end_forward(self) -> None:
        """Note that a backward pass begins."""
        if self.collectives and self.collectives.notes_passings:
            self.collectives.hidden.end_forward()

    def end_step(self, trained: Callable[[], Trained]) -> None:
        """Note that a step has ended. Read the groups after the first, and stop listening once that shows no more."""
        self._steps += 1
        if self._steps == 1:
            self._begin(trained())
        if self.collectives is None:
            self.is_following = False
            return
        self.collectives.end_step(self._steps)
        if self._steps == LISTENED_STEPS:
            self.collectives.notes_passings = False
            if self.groups.joined_ranks >= dist.get_world_size():  # No further exchange is needed to join them.
                self.stop()

    def stop(self) -> None:
        """Stop listening to the collectives."""
        if self.collectives and self.is_following:
            marks.collective_listeners.remove(self.collectives.on_collective)
        self.is_following = False

    def evidence(self, trained: Trained, digests: Sequence[str], *, digests_are_of_input: bool = True) -> Evidence:
        """Return what the steps so far show."""
        groups = self.groups
        stage = self._pipeline.first_stage
        if stage is not None and stage.group_size > 1:
            groups.by_kind["pp"] = set(dist.get_process_group_ranks(stage.group or dist.group.WORLD))
        passings = list(self.collectives.passings) if self.collectives else []
        for passing in passings:
            if _feeds_experts(passing) and not groups.explains(set(passing.ranks)):
                groups.add("ep", sorted(passing.ranks))
        passings += self._hidden_passings()
        unexplained = [passing for passing in passings if not groups.explains(set(passing.ranks))]
        activations = [passing for passing in unexplained if _holds_activations(passing, groups)]
        transfers = [passing for passing in activations if passing.kind == TRANSFER]
        collectives = [passing for passing in activations if passing.kind != TRANSFER]
        evidence = Evidence(
            groups={kind: sorted(ranks) for kind, ranks in groups.by_kind.items()},
            stage=groups.stage if stage is None else stage.stage_index,
            micro_batches=self._pipeline.micro_batches,
            cuts_sequence=self._cuts_sequence or groups.is_megatron,
            gradient_ranks=max(1, len(groups.gradient)),
            cp_shares_weights="cp" in groups.by_kind and groups.by_kind["cp"] <= groups.gradient,
            transfer_peers=_ranks_in(transfers),
            activation_peers=_ranks_in(collectives),
            sums_activations=any(passing.kind == SUM for passing in collectives),
            peers_share_weights=bool(activations) and groups.gradient.issuperset(_ranks_in(activations)),
            takes_activations=self.takes_activations,
            may_hide_more=groups.has_others or any(passing.dimensions >= MIN_DIMENSIONS for passing in unexplained),
            digests=list(digests),
            digests_are_of_input=digests_are_of_input,
        )
        return _with_parameters(evidence, trained, groups)

    def _hidden_passings(self) -> list[Passing]:
        """Return the collectives whose tensors we cannot see, as if they gathered sequences, which they may do."""
        if self.collectives is None:
            return []
        return [
            Passing(GATHER, ranks, MIN_SEQUENCE_DIMENSIONS, is_in_forward=True)
            for ranks in self.collectives.hidden.groups
            if len(ranks) > 1 and not ranks <= self.groups.gather_weights
        ]

    def _begin(self, trained: Trained) -> None:
        """Read the groups, and begin to listen, if there are other ranks."""
        if not dist.is_initialized() or dist.get_world_size() == 1:
            return
        weights = [*trained.weights, *trained.model.parameters()]
        self.groups = read_groups(list(trained.model.modules()), weights)
        for module in torch_private.imported_context_parallel_modules():
            wrap(module, torch_private.CUT_SEQUENCES, self._around_cutting)
        sizes = [torch_private.local_shard(weight).numel() for weight in trained.weights]
        inner_groups = [self.groups.gradient, *self.groups.by_kind.values()]
        self.collectives = Collectives(self._is_in_forward, inner_groups, largest_weight=max(sizes, default=1))
        marks.listen(self.collectives.on_collective)
        within_stage = [ranks for kind, ranks in self.groups.by_kind.items() if kind != "pp"]
        marks.own_stage = self.groups.gradient.union(*within_stage)

    def _around_cutting(self, cut: Callable[..., Any], mesh: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run the function with which torch's context parallelism cuts sequences up, and note its mesh."""
        if self._steps < LISTENED_STEPS:
            for dimension in dimensions_of(mesh):
                self.groups.add("cp", dimension.ranks)
            self._cuts_sequence |= not self._is_in_forward()
        return cut(mesh, *args, **kwargs)


def _feeds_experts(passing: Passing) -> bool:
    return passing.kind == ALL_TO_ALL and MIN_DIMENSIONS <= passing.dimensions <= MAX_EXPERT_DIMENSIONS


def _holds_activations(passing: Passing, groups: Groups) -> bool:
    """Return whether what is passed on suggests that its ranks work on the same samples."""
    if passing.ranks <= groups.gradient:  # They have the same weights, so they can divide only the sequence.
        return passing.is_in_forward and passing.kind != SUM and passing.dimensions >= MIN_SEQUENCE_DIMENSIONS
    return passing.dimensions >= MIN_DIMENSIONS


def _ranks_in(passings: Sequence[Passing]) -> list[int]:
    return sorted({rank for passing in passings for rank in passing.ranks})


def _with_parameters(evidence: Evidence, trained: Trained, groups: Groups) -> Evidence:
    """Return the evidence with the sizes of the rank's stages. It has none if ranks split them in an unknown way."""
    if groups.is_megatron:
        return _with_megatron_parameters(evidence, trained.model)
    expert_parameters = _unsynchronised_parameters(trained.model)
    hidden_splits = groups.by_kind.keys() & {"tp", "ep"} - groups.split_weights
    if expert_parameters:
        hidden_splits.discard("ep")
    if hidden_splits:
        return evidence
    return dataclasses.replace(
        evidence,
        parameters=sharding.trained_parameters(trained.model, trained.strategy, trained.weights),
        frozen_parameters=sharding.frozen_parameters(trained.model, trained.strategy, trained.weights),
        expert_parameters=expert_parameters,
    )


def _unsynchronised_parameters(model: nn.Module) -> int:
    """Return the number of trained parameters that DDP was told to leave alone, as it is for a rank's own experts."""
    total = 0
    for wrapper in model.modules():
        if isinstance(wrapper, DistributedDataParallel):
            for name, weight in wrapper.module.named_parameters():
                is_local = not hasattr(weight, "placements")
                if name in wrapper.parameters_to_ignore and weight.requires_grad and is_local:
                    total += weight.numel()
    return total


def _with_megatron_parameters(evidence: Evidence, model: nn.Module) -> Evidence:
    """Return the evidence with the sizes of a Megatron stage, whose weights say whether they are split.

    It has none if the rank has experts or several stages, of which we see only the first.
    """
    state: Any = sys.modules[MEGATRON_STATE]
    if "ep" in evidence.groups or state.get_virtual_pipeline_model_parallel_world_size():
        return evidence
    trained = 0
    frozen = 0
    for weight in model.parameters():
        if getattr(weight, "shared", False):  # It is the last stage's copy of the embedding.
            continue
        parts = state.get_tensor_model_parallel_world_size() if getattr(weight, "tensor_model_parallel", False) else 1
        if weight.requires_grad:
            trained += parts * weight.numel()
        else:
            frozen += parts * weight.numel()
    return dataclasses.replace(evidence, parameters=trained, frozen_parameters=frozen)
