"""Recurrent cells that have no fused kernel, with backward passes of our own.

Autograd would add a weight-sized outer product to the gradient in every frame. Here a frame costs one product in each
pass, for both directions at once, and the weight's gradient is a single product over all frames.

Tensors are (direction, time, batch, features), and weights (direction, from, to).
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from scaling.workloads.eager import uncompiled

# Runs a loop over frames: directly, or as a CUDA graph.
Runner = Callable[..., Tensor]


def directly(loop: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return loop(*arguments)


@uncompiled  # which would unroll the loop
def elman(inputs: Tensor, weight: Tensor, ceiling: float | None, run: Runner = directly) -> Tensor:
    """h = f(input + h W), where f clamps to [0, ceiling], or is tanh if there is no ceiling."""
    with torch.autocast(inputs.device.type, enabled=False):
        states: Tensor = _Elman.apply(inputs, weight.to(inputs.dtype), ceiling, run)
    return states


@uncompiled
def gru(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """PyTorch's GRU, from the inputs' share of its three gates. `bias` is (direction, 1, gates)."""
    with torch.autocast(inputs.device.type, enabled=False):
        states: Tensor = _Gru.apply(inputs, weight.to(inputs.dtype), bias.to(inputs.dtype))
    return states


class _Elman(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, ceiling: float | None, run: Runner) -> Tensor:
        states = run(_elman_states, inputs, weight.contiguous(), ceiling)
        ctx.save_for_backward(states, weight)
        ctx.ceiling, ctx.run = ceiling, run
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, Tensor, None, None]:
        states, weight = ctx.saved_tensors
        slope = 1 - states.square() if ctx.ceiling is None else ((states > 0) & (states < ctx.ceiling)).to(outer.dtype)
        gradient = ctx.run(_elman_gradient, outer, slope, weight.mT.contiguous())
        return gradient, _weight_gradient(states, gradient), None, None


def _elman_states(inputs: Tensor, weight: Tensor, ceiling: float | None) -> Tensor:
    states = inputs.new_empty(inputs.shape)
    state = torch.zeros_like(states[:, 0])
    for frame, slot in zip(inputs.unbind(1), states.unbind(1), strict=True):
        total = torch.baddbmm(frame, state, weight)
        state = torch.tanh(total, out=slot) if ceiling is None else torch.clamp(total, 0.0, ceiling, out=slot)
    return states


def _elman_gradient(outer: Tensor, slope: Tensor, transposed: Tensor) -> Tensor:
    gradient = outer.new_empty(outer.shape)
    later = torch.zeros_like(gradient[:, 0])
    for time in reversed(range(outer.size(1))):
        later = torch.mul(torch.baddbmm(outer[:, time], later, transposed), slope[:, time], out=gradient[:, time])
    return gradient


class _Gru(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        size, contiguous = weight.size(1), weight.contiguous()
        gates = inputs.new_empty(inputs.shape)  # reset, update and candidate
        states, recalled = (inputs.new_empty(*inputs.shape[:3], size) for _ in range(2))
        state = torch.zeros_like(states[:, 0])
        for time, frame in enumerate(inputs.unbind(1)):
            own = torch.baddbmm(bias, state, contiguous)
            both = torch.sigmoid(frame[..., :-size] + own[..., :-size], out=gates[:, time, :, :-size])
            recalled[:, time] = own[..., -size:]
            total = torch.addcmul(frame[..., -size:], both[..., :size], own[..., -size:])
            candidate = torch.tanh(total, out=gates[:, time, :, -size:])
            state = torch.lerp(candidate, state, both[..., size:], out=states[:, time])
        ctx.save_for_backward(states, gates, recalled, weight)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        states, gates, recalled, weight = ctx.saved_tensors
        reset, update, candidate = gates.chunk(3, dim=3)
        # How the state moves with each gate's total. It needs no later frame, so it is taken for all at once.
        by_candidate = (1 - update) * (1 - candidate.square())
        by_update = (states - candidate) * (1 - update)  # as state - candidate = update x (previous - candidate)
        by_reset = by_candidate * recalled * reset * (1 - reset)
        own = torch.stack([by_reset, by_update, by_candidate * reset], dim=3)  # (direction, time, batch, gate, size)

        transposed, carried = weight.mT.contiguous(), torch.zeros_like(states[:, 0])
        for time in reversed(range(states.size(1))):
            of_state = outer[:, time] + carried
            by_candidate[:, time].mul_(of_state)
            of_gates = own[:, time].mul_(of_state[:, :, None]).flatten(2)
            carried = torch.baddbmm(of_state * update[:, time], of_gates, transposed)
        of_weight, of_bias = _weight_gradient(states, own.flatten(3)), own.flatten(3).sum((1, 2))[:, None]
        own[:, :, :, 2] = by_candidate  # the inputs' share of the candidate does not pass the reset gate
        return own.flatten(3), of_weight, of_bias


def _weight_gradient(states: Tensor, gradient: Tensor) -> Tensor:
    """Each frame's gradient meets the state before it. The first frame's meets zero."""
    return torch.bmm(states[:, :-1].flatten(1, 2).mT, gradient[:, 1:].flatten(1, 2))
