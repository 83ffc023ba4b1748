"""Inception-ResNet v1, in deeplearning4j's shape, for images of 160 x 160."""

from torch import Tensor, nn

from scaling.workloads.classic.layers import Branches

Kernel = int | tuple[int, int]


def _conv(inputs: int, outputs: int, kernel: Kernel, stride: int = 1, *, padded: bool = True) -> nn.Sequential:
    """Return a convolution with a batch norm and a ReLU. If `padded`, a stride of 1 keeps the image's size."""
    padding = "same" if padded and stride == 1 else "valid"
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


def _branch(inputs: int, width: int, *kernels: Kernel) -> nn.Sequential:
    """Return a 1 x 1 convolution to `width` channels, followed by a convolution for each of `kernels`."""
    return nn.Sequential(_conv(inputs, width, 1), *(_conv(width, width, kernel) for kernel in kernels))


class _Block(nn.Module):
    """A residual Inception block. `branches` lists, for each branch, the kernels that follow its 1 x 1 convolution."""

    def __init__(self, channels: int, width: int, branches: list[list[Kernel]], kernel: int, scale: float) -> None:
        """Build parallel branches of `width` channels each, and a convolution that merges them back to `channels`.

        `branches` lists the kernel sizes that follow each branch's 1 x 1 convolution. `kernel` is the size of the
        merging convolution, whose output is multiplied by `scale` before it is added to the block's input.
        """
        super().__init__()
        self.branches = Branches(_branch(channels, width, *kernels) for kernels in branches)
        self.merge = _conv(len(branches) * width, channels, kernel)[:-1]  # without its ReLU
        self._scale = scale

    def forward(self, x: Tensor) -> Tensor:
        """Return tanh(x + scale * the merged branches), in the shape of `x`."""
        return x.add(self.merge(self.branches(x)), alpha=self._scale).tanh()


def _stem() -> list[nn.Module]:
    """Return the network's first layers: (3, 160, 160) -> (192, 17, 17)."""
    return [
        _conv(3, 32, 3, stride=2),
        _conv(32, 32, 3, padded=False),
        _conv(32, 64, 3),
        nn.MaxPool2d(3, 2),
        _conv(64, 80, 1),
        _conv(80, 128, 3, padded=False),
        _conv(128, 192, 3, stride=2),
    ]


def _reduction_a() -> Branches:
    """Return the first block that halves the image's side: (192, 17, 17) -> (576, 8, 8)."""
    return Branches(
        [
            _conv(192, 192, 3, stride=2),
            nn.Sequential(_branch(192, 128, 3), _conv(128, 192, 3, stride=2)),
            nn.MaxPool2d(3, 2),
        ]
    )


def _reduction_b() -> Branches:
    """Return the second block that halves the image's side: (576, 8, 8) -> (1344, 3, 3)."""
    return Branches(
        [
            nn.MaxPool2d(3, 2),
            nn.Sequential(_branch(576, 256), _conv(256, 256, 3, stride=2)),
            nn.Sequential(_branch(576, 256), _conv(256, 256, 3, stride=2)),
            nn.Sequential(_branch(576, 256, 3), _conv(256, 256, 3, stride=2)),
        ]
    )


class InceptionResNet(nn.Module):
    """Embeds an image in 128 numbers with three stages of residual Inception blocks, and classifies the embedding."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        # Three stages of residual blocks, with a reduction between them. A branch lists the kernels that follow its
        # 1 x 1 convolution, so [] is that convolution alone.
        layers = _stem()
        layers += [_Block(192, width=32, branches=[[], [3], [3, 3]], kernel=3, scale=0.17) for _ in range(5)]
        layers.append(_reduction_a())
        layers += [_Block(576, width=128, branches=[[], [(1, 3), (3, 1)]], kernel=1, scale=0.10) for _ in range(10)]
        layers.append(_reduction_b())
        layers += [_Block(1344, width=192, branches=[[], [(1, 3), (3, 1)]], kernel=1, scale=0.20) for _ in range(5)]
        self.embed = nn.Sequential(*layers, nn.AvgPool2d(2, 1), nn.Flatten(), nn.Linear(1344 * 2 * 2, 128))
        self.output = nn.Linear(128, classes)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits of each image's normalised embedding: (batch, 3, 160, 160) -> (batch, classes)."""
        logits: Tensor = self.output(nn.functional.normalize(self.embed(images)))
        return logits
