"""The network of Max Jaderberg's test of how much a GPU helps."""

import functools

from torch import nn

from scaling.workloads.classic.inputs import SGD, normal, synthetic_workload
from scaling.workloads.contract import Context, Workload


def build(ctx: Context, *, image_size: int, images: int) -> Workload:
    """Return the workload of a network with one convolution, on an epoch of `images` random images."""
    side = (image_size - 4) // 2  # after the 5 x 5 convolution and the pooling
    model = nn.Sequential(
        nn.Conv2d(3, 64, 5),
        nn.Tanh(),
        nn.LPPool2d(2, 2),
        nn.Flatten(),
        nn.Linear(64 * side**2, 128),
        nn.Tanh(),
        nn.Linear(128, 2),
        nn.Tanh(),
    )
    inputs = normal(3, image_size, image_size)
    plain_sgd = functools.partial(SGD, momentum=0)
    return synthetic_workload(
        ctx, model, inputs, normal(2), plain_sgd, nn.functional.mse_loss, samples_per_epoch=images
    )
