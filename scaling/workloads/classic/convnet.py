"""The four ImageNet winners of soumith/convnet-benchmarks: no dropout, no LRN and no auxiliary heads."""

from typing import NamedTuple

from torch import nn

from scaling.workloads.classic.inputs import indices, normal, synthetic_workload
from scaling.workloads.classic.layers import Branches, conv, dense, vgg
from scaling.workloads.contract import Context, Workload

CLASSES = 1000


class _Inception(NamedTuple):
    """The output channels of each convolution in one of GoogLeNet's Inception blocks."""

    conv_1x1: int
    reduce_3x3: int
    conv_3x3: int
    reduce_5x5: int
    conv_5x5: int
    pool_projection: int


INCEPTION_STAGES = (
    (_Inception(64, 96, 128, 16, 32, 32), _Inception(128, 128, 192, 32, 96, 64)),
    (
        _Inception(192, 96, 208, 16, 48, 64),
        _Inception(160, 112, 224, 24, 64, 64),
        _Inception(128, 128, 256, 24, 64, 64),
        _Inception(112, 144, 288, 32, 64, 64),
        _Inception(256, 160, 320, 32, 128, 128),
    ),
    (_Inception(256, 160, 320, 32, 128, 128), _Inception(384, 192, 384, 48, 128, 128)),
)


def alexnet_owt(ctx: Context) -> Workload:
    """Return the workload of AlexNet in its one-tower form, on random images."""
    model = nn.Sequential(
        conv(3, 64, 11, 4, 2),
        nn.MaxPool2d(3, 2),
        conv(64, 192, 5, padding=2),
        nn.MaxPool2d(3, 2),
        conv(192, 384, 3, padding=1),
        conv(384, 256, 3, padding=1),
        conv(256, 256, 3, padding=1),
        nn.MaxPool2d(3, 2),
        dense(9216, 4096, 4096, CLASSES),
    )
    return _image_workload(ctx, model, side=224)


def overfeat(ctx: Context) -> Workload:
    """Return the workload of OverFeat's fast model, on random images."""
    model = nn.Sequential(
        conv(3, 96, 11, 4),
        nn.MaxPool2d(2),
        conv(96, 256, 5),
        nn.MaxPool2d(2),
        conv(256, 512, 3, padding=1),
        conv(512, 1024, 3, padding=1),
        conv(1024, 1024, 3, padding=1),
        nn.MaxPool2d(2),
        dense(36_864, 3072, 4096, CLASSES),
    )
    return _image_workload(ctx, model, side=231)


def vgg_a(ctx: Context) -> Workload:
    """Return the workload of the VGG network of 11 layers, on random images."""
    return _image_workload(ctx, vgg((1, 1, 2, 2, 2), CLASSES), side=224)


def googlenet(ctx: Context) -> Workload:
    """Return the workload of GoogLeNet (Inception v1), on random images."""
    layers: list[nn.Module] = [
        conv(3, 64, 7, 2, 3),
        nn.MaxPool2d(3, 2, 1),
        conv(64, 64, 1),
        conv(64, 192, 3, padding=1),
    ]
    channels = 192
    for stage in INCEPTION_STAGES:
        layers.append(nn.MaxPool2d(3, 2, 1))
        for widths in stage:
            layers.append(_inception_block(channels, widths))
            channels = widths.conv_1x1 + widths.conv_3x3 + widths.conv_5x5 + widths.pool_projection
    model = nn.Sequential(*layers, nn.AvgPool2d(7), dense(channels, CLASSES))
    return _image_workload(ctx, model, side=224)


def _inception_block(channels: int, widths: _Inception) -> Branches:
    """Return an Inception block of four parallel branches, for an input with `channels` channels."""
    return Branches(
        [
            conv(channels, widths.conv_1x1, 1),
            conv(channels, widths.reduce_3x3, 1) + conv(widths.reduce_3x3, widths.conv_3x3, 3, padding=1),
            conv(channels, widths.reduce_5x5, 1) + conv(widths.reduce_5x5, widths.conv_5x5, 5, padding=2),
            nn.Sequential(nn.MaxPool2d(3, 1, 1), conv(channels, widths.pool_projection, 1)),
        ]
    )


def _image_workload(ctx: Context, model: nn.Module, side: int) -> Workload:
    """Return the workload that trains a classifier on random colour images of `side` x `side` pixels."""
    return synthetic_workload(ctx, model, normal(3, side, side), indices(CLASSES))
