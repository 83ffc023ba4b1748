"""The four ImageNet winners of soumith/convnet-benchmarks: no dropout, no LRN and no auxiliary heads."""

from torch import nn

from scaling.workloads.classic.inputs import indices, normal, synthetic_workload
from scaling.workloads.classic.layers import Branches, conv, dense, vgg
from scaling.workloads.contract import Context, Workload

CLASSES = 1000
# By stage, each block's 1x1, reduction, 3x3, reduction, 5x5 and pool projection.
INCEPTION_STAGES = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)


def alexnet_owt(ctx: Context) -> Workload:
    model = nn.Sequential(
        *(conv(3, 64, 11, 4, 2), nn.MaxPool2d(3, 2), conv(64, 192, 5, padding=2), nn.MaxPool2d(3, 2)),
        *(conv(192, 384, 3, padding=1), conv(384, 256, 3, padding=1), conv(256, 256, 3, padding=1), nn.MaxPool2d(3, 2)),
        dense(9216, 4096, 4096, CLASSES),
    )
    return _on_images(ctx, model, 224)


def overfeat(ctx: Context) -> Workload:
    model = nn.Sequential(
        *(conv(3, 96, 11, 4), nn.MaxPool2d(2), conv(96, 256, 5), nn.MaxPool2d(2)),
        *(conv(256, 512, 3, padding=1), conv(512, 1024, 3, padding=1), conv(1024, 1024, 3, padding=1), nn.MaxPool2d(2)),
        dense(36_864, 3072, 4096, CLASSES),
    )
    return _on_images(ctx, model, 231)


def vgg_a(ctx: Context) -> Workload:
    return _on_images(ctx, vgg((1, 1, 2, 2, 2), CLASSES), 224)


def googlenet(ctx: Context) -> Workload:
    layers: list[nn.Module] = [
        conv(3, 64, 7, 2, 3),
        nn.MaxPool2d(3, 2, 1),
        conv(64, 64, 1),
        conv(64, 192, 3, padding=1),
    ]
    channels = 192
    for stage in INCEPTION_STAGES:
        layers.append(nn.MaxPool2d(3, 2, 1))
        for ones, to_threes, threes, to_fives, fives, pooled in stage:
            branches = [
                conv(channels, ones, 1),
                conv(channels, to_threes, 1) + conv(to_threes, threes, 3, padding=1),
                conv(channels, to_fives, 1) + conv(to_fives, fives, 5, padding=2),
                nn.Sequential(nn.MaxPool2d(3, 1, 1), conv(channels, pooled, 1)),
            ]
            layers.append(Branches(branches))
            channels = ones + threes + fives + pooled
    return _on_images(ctx, nn.Sequential(*layers, nn.AvgPool2d(7), dense(channels, CLASSES)), 224)


def _on_images(ctx: Context, model: nn.Module, side: int) -> Workload:
    return synthetic_workload(ctx, model, normal(3, side, side), indices(CLASSES))
