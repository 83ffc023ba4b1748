"""The FLOPs that a script's MFU rests on."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from scaling.rank.probes.flops import counting

ONE_PASS = 2 * 5 * 16 * 16


@pytest.mark.parametrize(
    ("call", "passes"),
    [
        (lambda layer, x: layer(x), 3),
        (lambda layer, x: layer.requires_grad_(False)(x), 2),
        (lambda layer, x: checkpoint(lambda x: layer(x).sin(), x, use_reentrant=False), 3),
        (lambda layer, x: checkpoint(layer, x, use_reentrant=True), 3),
        (lambda layer, x: torch.compile(layer, backend="aot_eager")(x), 3),
    ],
)
def test_the_models_own_work_is_counted_and_no_recomputation(call, passes):
    with counting() as flops:
        call(nn.Linear(16, 16), torch.randn(5, 16, requires_grad=True)).sum().backward()
    assert (flops.total, flops.unknown) == (passes * ONE_PASS, None)


def test_a_kernel_with_no_formula_is_named_and_not_taken_for_nothing():
    double = torch.library.custom_op("mine::double", lambda x: 2 * x, mutates_args=(), schema="(Tensor x) -> Tensor")
    with counting() as flops:
        double(torch.ones(2))
    assert flops.unknown == "mine::double"
