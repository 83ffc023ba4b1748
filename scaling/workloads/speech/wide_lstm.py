"""One direction of a wide LSTM on the CPU, where PyTorch's fused kernel is slow.

It works on the rows of a packed sequence, so it spends nothing on padding. All that does not depend on the frame before
is done for all frames at once. The largest tensor, the gates, is made once and then overwritten by their gradient.
"""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from scaling.workloads.speech.products import linear, repeated_linear

aten = torch.ops.aten


def wide_lstm(rows: Tensor, batch_sizes: list[int], weights: tuple[Tensor, ...], *, reverse: bool) -> Tensor:
    """Run one direction of an LSTM over the rows of a packed sequence, and return the state at each row.

    `batch_sizes` has the number of rows in each frame. `weights` are the direction's four, in the order of nn.LSTM.
    """
    ends = itertools.accumulate(batch_sizes)
    frames = [slice(end - size, end) for size, end in zip(batch_sizes, ends, strict=True)]
    if reverse:
        frames.reverse()
    input_weight, weight, input_bias, bias = weights
    states: Tensor = _Lstm.apply(rows, input_weight, weight, input_bias + bias, frames)
    return states


def _clips_in(frame: slice) -> int:
    """Return the number of clips that reach a frame, from its slice of a packed sequence's rows."""
    return int(frame.stop - frame.start)


class _Lstm(torch.autograd.Function):
    """The forward and backward passes of an LSTM on a packed sequence.

    The longest clips come first in each frame, so a frame's clips are the first rows of the running state.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, input_weight: Tensor, weight: Tensor, bias: Tensor, frames: list[slice]
    ) -> Tensor:
        """Return the LSTM's state at each row of a packed sequence, and save what the backward pass needs.

        `frames` has each frame's slice of the rows, in the order in which the LSTM reads them.
        """
        batch = max(map(_clips_in, frames))
        size = weight.size(1)
        times_weight = repeated_linear(weight, batch)
        gates = linear(rows, input_weight, bias)  # (rows, 4 x size)
        states = rows.new_empty(len(rows), size)
        previous_states = rows.new_empty(len(rows), size)
        previous_cells = rows.new_empty(len(rows), size)
        tanh_cells = rows.new_empty(len(rows), size)
        running_state = rows.new_zeros(batch, size)
        running_cell = rows.new_zeros(batch, size)
        for frame in frames:
            state = running_state[: _clips_in(frame)]
            cell = running_cell[: _clips_in(frame)]
            previous_states[frame] = state
            previous_cells[frame] = cell
            frame_gates = gates[frame].add_(times_weight(state))
            input_gate, forget_gate, candidate, output_gate = frame_gates.chunk(4, dim=1)
            # cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * tanh(candidate)
            cell.mul_(forget_gate.sigmoid_()).addcmul_(input_gate.sigmoid_(), candidate.tanh_())
            # state = sigmoid(output_gate) * tanh(cell)
            torch.mul(output_gate.sigmoid_(), torch.tanh(cell, out=tanh_cells[frame]), out=state)
            states[frame] = state
        ctx.save_for_backward(rows, input_weight, weight, gates, previous_states, previous_cells, tanh_cells)
        ctx.frames = frames
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        """Return the gradients of the LSTM's input rows, two weights and bias, by backpropagation through time.

        A slope is a derivative within one frame. `a_by_b` is the derivative of a with respect to b. To save memory,
        the saved `gates` are overwritten, first with their slopes and then with their gradients.
        """
        rows, input_weight, weight, gates, previous_states, previous_cells, tanh_cells = ctx.saved_tensors
        batch = max(map(_clips_in, ctx.frames))
        size = weight.size(1)
        times_weight = repeated_linear(weight.T, batch)
        state_by_cell, cell_by_previous_cell = _overwrite_with_slopes(gates, previous_cells, tanh_cells)
        by_gate = gates.view(len(rows), 4, size)
        cell_slopes = by_gate[:, :3]  # the input gate, the forget gate and the candidate act through the cell
        output_slopes = by_gate[:, 3]
        running_grad_state = rows.new_zeros(batch, size)
        running_grad_cell = rows.new_zeros(batch, size)
        for frame in reversed(ctx.frames):
            # Add this frame's own gradients to those that the later frames passed back.
            grad_state = running_grad_state[: _clips_in(frame)].add_(grad_states[frame])
            grad_cell = running_grad_cell[: _clips_in(frame)].addcmul_(grad_state, state_by_cell[frame])
            # Turn the slopes, which are views of `gates`, into the gates' gradients.
            cell_slopes[frame].mul_(grad_cell[:, None])
            output_slopes[frame].mul_(grad_state)
            # Pass the gradients back to the state and the cell of the frame before.
            grad_state.copy_(times_weight(gates[frame]))
            grad_cell.mul_(cell_by_previous_cell[frame])
        grad_gates = gates  # Each frame's slopes have been multiplied by its gradient.
        grad_rows = linear(grad_gates, input_weight.T)
        grad_input_weight = grad_gates.T @ rows
        grad_weight = grad_gates.T @ previous_states
        grad_bias = grad_gates.sum(0)
        return grad_rows, grad_input_weight, grad_weight, grad_bias, None


def _overwrite_with_slopes(gates: Tensor, previous_cells: Tensor, tanh_cells: Tensor) -> tuple[Tensor, Tensor]:
    """Overwrite an LSTM's saved activations with the derivatives that its backward pass needs, for all frames.

    The input gate, the forget gate and the candidate each become d(cell) / d(the gate's pre-activation). The output
    gate becomes d(state) / d(its pre-activation).

    Return d(state) / d(cell) and d(cell) / d(previous cell), which overwrite `tanh_cells` and `previous_cells`. All is
    done in place, since a new tensor of this size costs more in page faults than in arithmetic.
    """
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)

    # sigmoid_backward(a, y) is a * y * (1 - y), and tanh_backward(a, y) is a * (1 - y^2).
    # Each writes its result into the tensor given as `grad_input`.

    # The forget gate multiplies the previous cell.
    scratch = aten.sigmoid_backward(previous_cells, forget_gate)
    cell_by_previous_cell = previous_cells.copy_(forget_gate)
    forget_gate.copy_(scratch)

    # The input gate and the candidate multiply each other.
    aten.sigmoid_backward(candidate, input_gate, grad_input=scratch)
    aten.tanh_backward(input_gate, candidate, grad_input=candidate)
    input_gate.copy_(scratch)

    # The output gate and tanh(cell) multiply each other.
    aten.sigmoid_backward(tanh_cells, output_gate, grad_input=scratch)
    state_by_cell = aten.tanh_backward(output_gate, tanh_cells, grad_input=tanh_cells)
    output_gate.copy_(scratch)
    return state_by_cell, cell_by_previous_cell
