"""A script's optimizers, the weights that they train, and which of them ends a training step."""

import weakref

import torch
from torch import nn
from torch.optim import Optimizer

# An optimizer begins another training if it comes after this many steps, and takes as many while the model rests.
STEPS_TO_TAKE_OVER = 3
MIN_SIZE_TO_TAKE_OVER = 0.1  # of the main optimizer's weights. One with fewer trains a probe, as part of an evaluation.


class Optimizers:
    """The optimizers that have stepped. The first is the main one.

    Unless `keeps_alive` is set, nothing here keeps the script from freeing an optimizer or its weights.
    """

    def __init__(self, *, keeps_alive: bool) -> None:
        self._keeps_alive = keeps_alive
        self._references: list[weakref.ref[Optimizer]] = []
        self._kept_optimizers: list[Optimizer] = []
        self._kept_weights: dict[int, torch.Tensor] = {}
        self._trained_ids: set[int] = set()  # A weak reference would keep torch from swapping a weight.
        self.main_steps = 0
        self._latecomer: weakref.ref[Optimizer] | None = None
        self._latecomer_steps = 0  # since the main optimizer last stepped, or the model was last trained

    @property
    def alive(self) -> list[Optimizer]:
        """Return the optimizers that still exist, the main one first."""
        return [optimizer for reference in self._references if (optimizer := reference()) is not None]

    @property
    def main(self) -> Optimizer | None:
        """Return the optimizer whose steps end training steps, or None if there is none yet or it is gone."""
        return self._references[0]() if self._references else None

    @property
    def weights(self) -> list[torch.Tensor]:
        """Return the weights that the optimizers train."""
        if self._keeps_alive:
            return list(self._kept_weights.values())
        held: dict[int, torch.Tensor] = {}
        for optimizer in self.alive:
            held |= _weights_by_id(optimizer)
        return [weight for key, weight in held.items() if key in self._trained_ids]

    def knows(self, optimizer: Optimizer) -> bool:
        return any(reference() is optimizer for reference in self._references)

    def add(self, optimizer: Optimizer, *, had_batches: bool) -> None:
        """Note an optimizer that has stepped for the first time, and the weights that it trains.

        It replaces the main one if it stepped on batches of its own, and holds all of the main one's weights or the
        main one is gone, as when a script switches optimizers.
        """
        weights = _weights_by_id(optimizer)
        # See now which are trained, since a GAN may freeze each network during the other's turn.
        trained = {key: weight for key, weight in weights.items() if weight.requires_grad or weight.grad is not None}
        main = self.main
        # DiLoCo's outer optimizer steps now and then, without a batch of its own, on copies of the weights.
        if main and self.main_steps > 1 and not had_batches and _size_of(optimizer) == _size_of(main):
            trained = {}
        self._trained_ids.update(trained)
        covers_main = main is None or _weights_by_id(main).keys() <= weights.keys()
        if self._references and had_batches and covers_main:
            self._references[0] = weakref.ref(optimizer)
        else:
            self._references[1:] = [reference for reference in self._references[1:] if reference()]
            self._references.append(weakref.ref(optimizer))
            if self.main_steps >= STEPS_TO_TAKE_OVER:
                self._latecomer = weakref.ref(optimizer)
        if self._keeps_alive:
            self._kept_optimizers = self.alive
            self._kept_weights |= trained

    def count_main_step(self) -> None:
        """Count a step of the main optimizer."""
        self.main_steps += 1
        self._latecomer_steps = 0

    def begins_another_training(self, optimizer: Optimizer, model: nn.Module | None, *, model_rested: bool) -> bool:
        """Return whether this step of an optimizer other than the main one shows that another model is now trained.

        That is so if the main optimizer is gone, and the new one trains nothing of the model. It is also so if a large
        new optimizer keeps stepping while the model is not used. `model_rested` says that of the present step.
        """
        main = self.main
        if main is None:
            model_ids = {id(weight) for weight in model.parameters()} if model is not None else set()
            return bool(self.main_steps) and model_ids.isdisjoint(_weights_by_id(optimizer))
        if not self._latecomer or self._latecomer() is not optimizer:
            return False
        self._latecomer_steps = self._latecomer_steps + 1 if model_rested else 0
        if self._latecomer_steps != STEPS_TO_TAKE_OVER:
            return False
        return _size_of(optimizer) >= MIN_SIZE_TO_TAKE_OVER * _size_of(main)


def _weights_by_id(optimizer: Optimizer) -> dict[int, torch.Tensor]:
    """Return the weights of all of the optimizer's groups, keyed by their `id()`."""
    weights = {}
    for group in optimizer.param_groups:
        for weight in group["params"]:
            weights[id(weight)] = weight
    return weights


def _size_of(optimizer: Optimizer) -> int:
    """Return the number of values in an optimizer's weights."""
    return sum(weight.numel() for weight in _weights_by_id(optimizer).values())
