import pytest

from tests.gpu.support import MODELS, difference_from_reference, need_precision

pytestmark = pytest.mark.usefixtures("cuda_branches", "real_values")

WAYS = {
    **{name: (overrides, {}) for name, overrides in MODELS.items()},
    **{f"{cell}-padded": (MODELS[cell], {"padded_rnn": True}) for cell in ("lstm", "gru", "rnn")},
    "paddle-graphs": (MODELS["paddle"], {"cuda_graphs": True}),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_branch_gives_the_references_loss_and_gradient(device, way, record_property):
    overrides, tune = WAYS[way]
    loss, gradient = difference_from_reference(device, *overrides, steps=2, **tune)
    record_property("differences", {"loss": loss, "gradient": gradient})
    assert loss < 1e-4 and gradient < (2e-4 if device.type == "cpu" else 5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
@pytest.mark.parametrize("way", ["lstm", "lstm-padded", "gru", "paddle"])
def test_each_precision_stays_near_float32(device, way, precision, record_property):
    if precision != "fp16":
        need_precision(device, precision)
    if precision == "tf32" and device.type == "cpu":
        pytest.skip("tf32 exists only on GPUs")
    overrides, tune = WAYS[way]
    steps = 16 if precision == "fp16" else 1  # to find the loss scale
    loss, gradient = difference_from_reference(device, *overrides, f"precision={precision}", steps=steps, **tune)
    record_property("differences", {"loss": loss, "gradient": gradient})
    assert loss < 0.02 and gradient < 0.3


def test_the_persistent_kernels_shape_stays_near_float32(device):
    if device.type == "cpu":
        pytest.skip("only cuDNN has a persistent kernel")
    shape = ["model=ds2_tiny", "model.hidden_size=512", "batch_size=8", "precision=fp16"]
    loss, gradient = difference_from_reference(device, *shape, steps=16, padded_rnn=True)
    assert loss < 0.02 and gradient < 0.3
