"""Recurrent cells that have no fused kernel, with hand-written backward passes.

Autograd would add a weight-sized outer product to the gradient in every frame. Here the weight's gradient is a
single product over all frames, and both directions can go through one loop.

Tensors are (direction, time, batch, features), and weights (direction, from, to). A pre-activation is the sum that goes
into a sigmoid, a tanh or a clamp.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from scaling.eager import uncompiled
from scaling.workloads.speech.products import is_worth_packing, repeated_linear

# Called as run(loop, *arguments), it runs a loop over frames: directly, or as a CUDA graph.
Runner = Callable[..., Tensor]


def run_directly(loop: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Call `loop` with the arguments. This is the runner that uses no CUDA graph."""
    return loop(*arguments)


@uncompiled  # the compiler would unroll the loop
def elman(inputs: Tensor, weight: Tensor, ceiling: float | None, run: Runner = run_directly) -> Tensor:
    """Return the states h[t] = f(inputs[t] + h[t-1] @ weight) of a plain RNN, as (direction, time, batch, size).

    f clamps to [0, ceiling], or is tanh if there is no ceiling.
    """
    with torch.autocast(inputs.device.type, enabled=False):
        states: Tensor = _Elman.apply(inputs, weight.to(inputs.dtype), ceiling, run)
    return states


@uncompiled
def gru(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return the states of a GRU as PyTorch defines it, as (direction, time, batch, size).

    `inputs` are already projected to the three gates. `weight` and `bias`, which is (direction, 1, 3 x size), project
    the previous state.
    """
    with torch.autocast(inputs.device.type, enabled=False):
        states: Tensor = _Gru.apply(inputs, weight.to(inputs.dtype), bias.to(inputs.dtype))
    return states


class _Elman(torch.autograd.Function):
    """The forward and backward passes of a plain RNN, h[t] = f(inputs[t] + h[t-1] @ weight)."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, ceiling: float | None, run: Runner) -> Tensor:
        """Return the state at each frame, and save what the backward pass needs."""
        states = run(_elman_states, inputs, weight, ceiling)
        ctx.save_for_backward(states, weight)
        ctx.ceiling = ceiling
        ctx.run = run
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor, Tensor, None, None]:
        """Return the gradients of the inputs and of the weight, by backpropagation through time."""
        states, weight = ctx.saved_tensors
        if ctx.ceiling is None:
            slopes = 1 - states.square()  # the derivative of tanh
        else:
            slopes = ((states > 0) & (states < ctx.ceiling)).to(grad_states.dtype)  # 1 where nothing was clamped
        grad_inputs = ctx.run(_elman_input_gradient, grad_states, slopes, weight.mT)
        return grad_inputs, _weight_gradient(states, grad_inputs, weight), None, None


def _elman_states(inputs: Tensor, weight: Tensor, ceiling: float | None) -> Tensor:
    """Return h[t] = f(inputs[t] + h[t-1] @ weight) for each frame t. f clamps to [0, ceiling], or is tanh without one.

    The states are computed in place, in a copy of the inputs. That takes two kernels a frame, and not three.
    """
    states = inputs.clone(memory_format=torch.contiguous_format)  # (direction, time, batch, size)
    add_product = _product_adder(weight, batch=inputs.size(2))
    previous_state = None
    for state in states.unbind(1):
        if previous_state is not None:
            add_product(state, previous_state)
        if ceiling is None:
            state.tanh_()
        else:
            state.clamp_(0.0, ceiling)
        previous_state = state
    return states


def _elman_input_gradient(grad_states: Tensor, slopes: Tensor, transposed_weight: Tensor) -> Tensor:
    """Return the gradient g of a plain RNN's inputs, from the last frame back to the first.

    g[t] = (grad_states[t] + g[t+1] @ transposed_weight) * slopes[t], where a slope is the activation's derivative.
    """
    grad_inputs = grad_states.clone(memory_format=torch.contiguous_format)  # (direction, time, batch, size)
    add_product = _product_adder(transposed_weight, batch=grad_states.size(2))
    next_grad = None
    for grad, slope in zip(reversed(grad_inputs.unbind(1)), reversed(slopes.unbind(1)), strict=True):
        if next_grad is not None:
            add_product(grad, next_grad)
        next_grad = grad.mul_(slope)
    return grad_inputs


class _Gru(torch.autograd.Function):
    """The forward and backward passes of a GRU whose inputs are already projected to its three gates."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Return the GRU's state at each frame, and save what the backward pass needs.

        With x for a frame's inputs, and hidden = previous state @ weight + bias, each in three parts:
            reset     = sigmoid(x_reset + hidden_reset)
            update    = sigmoid(x_update + hidden_update)
            candidate = tanh(x_candidate + reset * hidden_candidate)
            state     = (1 - update) * candidate + update * previous state
        """
        directions, frames, batch, _ = inputs.shape
        size = weight.size(1)
        add_product = _product_adder(weight, batch)
        gates = inputs.new_empty(inputs.shape)  # (direction, time, batch, 3 x size): reset, update and candidate
        states = inputs.new_empty(directions, frames, batch, size)
        hidden_candidates = inputs.new_empty(directions, frames, batch, size)
        state = torch.zeros_like(states[:, 0])
        for time, x in enumerate(inputs.unbind(1)):
            hidden = add_product(bias.expand_as(x).clone(), state)  # (direction, batch, 3 x size)

            # In the last dimension, [:-size] is the reset and update gates, and [-size:] is the candidate.
            reset_and_update = (x[..., :-size] + hidden[..., :-size]).sigmoid_()
            gates[:, time, :, :-size] = reset_and_update

            hidden_candidates[:, time] = hidden[..., -size:]
            candidate = torch.addcmul(x[..., -size:], reset_and_update[..., :size], hidden[..., -size:]).tanh_()
            gates[:, time, :, -size:] = candidate

            # lerp(candidate, state, update) is (1 - update) * candidate + update * state.
            state = torch.lerp(candidate, state, reset_and_update[..., size:], out=states[:, time])
        ctx.save_for_backward(states, gates, hidden_candidates, weight)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gradients of the GRU's inputs, weight and bias, by backpropagation through time."""
        states, gates, hidden_candidates, weight = ctx.saved_tensors
        reset, update, candidate = gates.chunk(3, dim=3)
        # These start as the state's derivatives. The loop multiplies each frame's by the gradient of its state.
        # grad_hidden is (direction, time, batch, gate, size), where hidden = previous state @ weight + bias.
        grad_hidden, grad_candidate = _gru_slopes(states, reset, update, candidate, hidden_candidates)

        add_product = _product_adder(weight.mT, batch=states.size(2))
        grad_from_next_frame = torch.zeros_like(states[:, 0])
        for time in reversed(range(states.size(1))):
            grad_state = grad_states[:, time] + grad_from_next_frame
            grad_candidate[:, time].mul_(grad_state)
            frame_grad_hidden = grad_hidden[:, time].mul_(grad_state[:, :, None]).flatten(2)
            # The previous state reaches this one both through the update gate and through the weight.
            grad_from_next_frame = add_product(grad_state * update[:, time], frame_grad_hidden)
        grad_weight = _weight_gradient(states, grad_hidden.flatten(3), weight)
        grad_bias = grad_hidden.flatten(3).sum((1, 2))[:, None]

        # The inputs have the same gradient, except that their part of the candidate does not pass the reset gate.
        grad_inputs = grad_hidden
        grad_inputs[:, :, :, 2] = grad_candidate  # The gates are in the order reset, update, candidate.
        return grad_inputs.flatten(3), grad_weight, grad_bias


def _gru_slopes(
    states: Tensor, reset: Tensor, update: Tensor, candidate: Tensor, hidden_candidates: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a GRU state's derivatives with respect to `hidden` and to the input of the candidate's tanh.

    `hidden` is previous state @ weight + bias, and has a part for each of the three gates. The work is done in place,
    since each new tensor of this size costs more in page faults than in arithmetic.
    """
    directions, frames, batch, size = states.shape
    hidden_slopes = reset.new_empty(directions, frames, batch, 3, size)
    reset_slope, update_slope, hidden_candidate_slope = hidden_slopes.unbind(3)

    # update_slope = (state - candidate) * (1 - update), as state - candidate is update * (previous state - candidate).
    candidate_slope = 1 - update  # only its first factor so far
    torch.sub(states, candidate, out=update_slope).mul_(candidate_slope)

    # candidate_slope = (1 - update) * (1 - candidate^2). reset_slope serves as a buffer until it is set.
    scratch = torch.mul(candidate_slope, candidate, out=reset_slope)
    candidate_slope.addcmul_(scratch, candidate, value=-1)

    # hidden_candidate_slope = candidate_slope * reset
    torch.mul(candidate_slope, reset, out=hidden_candidate_slope)

    # reset_slope = candidate_slope * reset * (1 - reset) * hidden_candidates
    torch.addcmul(hidden_candidate_slope, hidden_candidate_slope, reset, value=-1, out=reset_slope)
    reset_slope.mul_(hidden_candidates)
    return hidden_slopes, candidate_slope


def _product_adder(weight: Tensor, batch: int) -> Callable[[Tensor, Tensor], Tensor]:
    """Return a function of (total, x) that does `total += x @ weight` and returns total.

    `weight` is (direction, inputs, outputs): a matrix for each direction of an RNN. The function is called in each
    frame, so the weight is put into its fastest memory layout here, once. For a large weight on the CPU, that is
    oneDNN's packed layout for batches of `batch` rows.
    """
    if not is_worth_packing(weight[0]):
        contiguous_weight = weight.contiguous()
        return lambda total, x: torch.baddbmm(total, x, contiguous_weight, out=total)
    products = [repeated_linear(matrix.T, batch) for matrix in weight]

    def add_product(total: Tensor, x: Tensor) -> Tensor:
        for direction, product in enumerate(products):
            total[direction].add_(product(x[direction]))
        return total

    return add_product


def _weight_gradient(states: Tensor, grad_products: Tensor, weight: Tensor) -> Tensor:
    """Return a recurrent weight's gradient: the sum of states[t-1].T @ grad_products[t] over all frames t.

    The first frame adds nothing, as the state before it is zero. The result has the weight's layout in memory.
    """
    previous_states = states[:, :-1].flatten(1, 2)  # (direction, time x batch, from)
    grads = grad_products[:, 1:].flatten(1, 2)  # (direction, time x batch, to)
    if weight.is_contiguous():
        return previous_states.mT @ grads
    # The same product, computed so that it lies transposed in memory, as the weight does.
    return (grads.mT @ previous_states).mT
