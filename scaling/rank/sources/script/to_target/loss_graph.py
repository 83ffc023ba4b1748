"""Reading from the autograd graph how a script reduced and scaled the loss that it calls backward on.

Each backward pass gives the mean loss of its batch times a weight. The weight is 1 for a plain mean, 1/4 for a mean
that was divided by an accumulation of 4, and the batch's share of the tokens for a sum that was divided by the tokens
of the whole step. So a step's mean loss is the sum of its passes over the sum of their weights, on the average rank.
"""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.autograd.graph import Node

from scaling.torch_private import saved_for_backward

Reduction = Literal["mean", "sum", "unknown"]

# Operations that leave the loss as it is, but for its sign. DDP's is there under find_unused_parameters.
PASS_THROUGH = ("Alias", "Clone", "Neg", "Squeeze", "ToCopy", "Unsqueeze", "View", "_DDPSink")
REDUCTIONS: dict[int, Reduction] = {1: "mean", 2: "sum"}  # as torch's loss functions store them
MAX_BRANCH_DEPTH = 8  # of sums within sums
TOLERANCE = 1e-3
TOKEN_TOLERANCE = 0.25  # A script may count the tokens before it shifts its labels by one.
MIN_LOSS_SCALE = 64


@dataclass(frozen=True)
class LossForm:
    """A reduction over a batch, with the constants by which it was multiplied and divided."""

    reduction: Reduction = "unknown"
    multipliers: tuple[float, ...] = ()
    divisors: tuple[float, ...] = ()
    terms: float = 1  # of a sum, masked ones included
    sums_tokens: bool = False  # It is a cross-entropy, whose `terms` are exactly the labels that counted.

    @property
    def factors(self) -> list[float]:
        """Return the constants other than 1 as factors. A multiplier of 0.5 is left out, as part of many a loss."""
        multipliers = [value for value in self.multipliers if value not in (0.5, 1)]
        return multipliers + [1 / value for value in self.divisors if value != 1]

    @property
    def is_plain_sum(self) -> bool:
        return self.reduction == "sum" and not self.factors


def form_of(loss: torch.Tensor) -> LossForm:
    """Return the form of a scalar loss. Call it before the backward pass, which frees what the graph has saved."""
    return _form_below(loss.grad_fn, depth=0)


def _form_below(node: Node | None, depth: int) -> LossForm:
    """Return the form of the value that a node of the graph made, from inside `depth` sums of several losses."""
    node, constants = _skip_constants(node)
    if node is None:
        return constants
    is_sum_of_losses = _operation(node) in ("Add", "Sub") and depth < MAX_BRANCH_DEPTH
    inner = _main_term(node, depth) if is_sum_of_losses else _reduction(node)
    # Further in, a multiplier is the weight of one term of the loss.
    return dataclasses.replace(inner, multipliers=constants.multipliers, divisors=constants.divisors + inner.divisors)


def _main_term(node: Node, depth: int) -> LossForm:
    """Return the form of the first term of a sum that is surely a loss over the batch, and not over the weights."""
    for term, _ in node.next_functions:
        form = _form_below(term, depth + 1)
        if form.reduction == "mean" or form.sums_tokens:
            return form
    return LossForm()


def _reduction(node: Node) -> LossForm:
    """Return the form of a node's value if the node takes a mean or a sum, and otherwise an unknown form."""
    operation = _operation(node)
    if operation in ("Mean", "Sum"):
        _, constants = _skip_constants(node.next_functions[0][0])
        if operation == "Mean":
            return LossForm("mean", divisors=constants.divisors)
        return LossForm("sum", divisors=constants.divisors, terms=_input_size(node))
    reduction = REDUCTIONS.get(saved_for_backward(node, "reduction"), "unknown")
    if reduction != "sum":
        return LossForm(reduction)
    labels = saved_for_backward(node, "total_weight")
    if labels is not None:
        return LossForm("sum", terms=float(labels), sums_tokens=True)
    inputs = saved_for_backward(node, "self")
    return LossForm("sum", terms=1 if inputs is None else inputs.numel())


def _skip_constants(node: Node | None) -> tuple[Node | None, LossForm]:
    """Go down the graph past all that only scales a value. Return the next node, and the constants on the way."""
    multipliers = []
    divisors = []
    while node is not None:
        operation = _operation(node)
        inputs = [child for child, _ in node.next_functions if child is not None]
        constant = _constant_operand(node) if operation in ("Mul", "Div") and len(inputs) == 1 else None
        reduces_one_value = operation in ("Mean", "Sum") and _input_size(node) == 1 and _scales_or_reduces(inputs[0])
        if constant and operation == "Mul":
            multipliers.append(constant)
        elif constant:
            divisors.append(constant)
        elif operation not in PASS_THROUGH and not reduces_one_value:
            break
        node = inputs[0]
    return node, LossForm(multipliers=tuple(multipliers), divisors=tuple(divisors))


def _scales_or_reduces(node: Node) -> bool:
    """Return whether a node's value is already a reduced loss, so that a further mean or sum of it does nothing."""
    inner, _ = _skip_constants(node)
    if inner is None:
        return False
    is_custom = not inner.name()[-1].isdigit()  # Only torch's own nodes are numbered. This one may hide a reduction.
    return is_custom or _reduction(inner).reduction != "unknown"


def _constant_operand(node: Node) -> float | None:
    """Return the size of the one number by which a node multiplies or divides its input, or None if there is none."""
    input_is_first = node.next_functions[0][0] is not None
    if not input_is_first and _operation(node) == "Div":
        return None
    operand: Any = saved_for_backward(node, "other" if input_is_first else "self")
    if operand is None or (isinstance(operand, torch.Tensor) and operand.numel() != 1):
        return None
    size = float(abs(operand))
    return size if math.isfinite(size) else None


def _operation(node: Node) -> str:
    """Return the name of a node's operation, such as "Div" for DivBackward0."""
    return node.name().partition("Backward")[0]


def _input_size(node: Node) -> int:
    """Return how many values a mean or a sum was taken of."""
    return int(math.prod(saved_for_backward(node, "self_sym_sizes")))


def without_multiplier(form: LossForm, multiplier: float) -> LossForm | None:
    """Return the form without one of its multipliers, or None if it has none of that size."""
    for index, value in enumerate(form.multipliers):
        if math.isclose(value, multiplier, rel_tol=TOLERANCE):
            return dataclasses.replace(form, multipliers=form.multipliers[:index] + form.multipliers[index + 1 :])
    return None


def possible_weights(
    forms: Sequence[LossForm], *, passes: int, batch: int, replicas: int, averages_gradients: bool
) -> list[float]:
    """Return what the weights of a step's passes may add up to on the average rank: one value if the graph settles it.

    `forms` are those of all `passes` of all ranks, and `batch` is the samples of one. `averages_gradients` says that
    DDP or FSDP averages over the replicas, so that the script has no need to. The list is empty if nothing can be told.
    """
    form = forms[0]
    if any(_looks_like_loss_scale(value) and value != replicas for value in form.multipliers):
        return []
    weight = _usual_weight(forms, passes, batch, replicas)
    if weight is None:
        return _weights_by_factors(form, passes, replicas, averages_gradients)
    if weight == passes > 1:
        # Its divisor may be the accumulation as well as the batch, and 0.5 may be part of the loss or not.
        may_be_divided = _has_factor(form, 1 / passes) or 1 / passes in form.multipliers
        return [1, passes] if may_be_divided else [passes]
    if weight != 1 and averages_gradients and not form.sums_tokens:
        # What looks like a scaling by the replicas may be a constant of the loss itself, as in `error / 2`.
        may_be_own_constant = replicas == 2 or any(value < 1 for value in form.multipliers)
        return [] if may_be_own_constant else [weight]
    return [weight]


def _weights_by_factors(form: LossForm, passes: int, replicas: int, averages_gradients: bool) -> list[float]:
    """Return what a step's weights may add up to, for a loss whose reduction or constants are not all understood."""
    if replicas > 1 and (_has_factor(form, 1 / replicas) or _has_factor(form, 1 / (passes * replicas))):
        is_accumulation = passes == replicas and averages_gradients and _has_factor(form, 1 / passes)
        return [1] if is_accumulation else []
    if replicas > 1 and not averages_gradients:  # It may add up the ranks' losses, or average them.
        return []
    if passes == 1 or _has_factor(form, 1 / passes):
        return [1]
    return [passes] if form.is_plain_sum else [1, passes]


def _usual_weight(forms: Sequence[LossForm], passes: int, batch: int, replicas: int) -> float | None:
    """Return the sum of a step's weights, if the graph shows it and only accumulation and ranks account for it."""
    form = forms[0]
    if form.reduction == "unknown" or form.is_plain_sum:
        return None
    by_terms = passes * statistics.fmean(one.terms * math.prod(one.factors) for one in forms)
    readings = [(by_terms, TOKEN_TOLERANCE if form.sums_tokens else TOLERANCE)]
    if form.reduction == "sum":  # It may be divided by the samples, and not by its terms.
        by_samples = passes * statistics.fmean(batch * math.prod(one.factors) for one in forms)
        readings.append((by_samples, TOLERANCE))
    usual_weights = (1, passes, 1 / replicas, passes / replicas, replicas, passes * replicas)
    for reading, tolerance in readings:
        nearest = min(usual_weights, key=lambda weight: abs(weight - reading))
        if math.isclose(nearest, reading, rel_tol=tolerance):
            return nearest
    return None


def _has_factor(form: LossForm, factor: float) -> bool:
    return any(math.isclose(value, factor, rel_tol=TOLERANCE) for value in form.factors)


def _looks_like_loss_scale(multiplier: float) -> bool:
    """Return whether a multiplier is a large power of two, as is that of a script that scales its loss by hand."""
    return multiplier >= MIN_LOSS_SCALE and math.log2(multiplier).is_integer()
