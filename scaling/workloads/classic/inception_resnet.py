"""Inception-ResNet v1, in deeplearning4j's shape, for images of 160 x 160."""

from torch import Tensor, nn

from scaling.workloads.classic.layers import Branches

Kernel = int | tuple[int, int]


def _conv(inputs: int, outputs: int, kernel: Kernel, stride: int = 1, *, padded: bool = True) -> nn.Sequential:
    padding = "same" if padded and stride == 1 else "valid"
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, padding), nn.BatchNorm2d(outputs), nn.ReLU(True))


def _branch(inputs: int, width: int, *kernels: Kernel) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, width, 1), *(_conv(width, width, kernel) for kernel in kernels))


class _Block(nn.Module):
    def __init__(self, channels: int, width: int, branches: list[list[Kernel]], kernel: int, scale: float) -> None:
        super().__init__()
        self.branches = Branches(_branch(channels, width, *kernels) for kernels in branches)
        self.merge, self._scale = _conv(len(branches) * width, channels, kernel)[:2], scale

    def forward(self, x: Tensor) -> Tensor:
        return x.add(self.merge(self.branches(x)), alpha=self._scale).tanh()


class InceptionResNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            *(_conv(3, 32, 3, 2), _conv(32, 32, 3, padded=False), _conv(32, 64, 3), nn.MaxPool2d(3, 2)),
            *(_conv(64, 80, 1), _conv(80, 128, 3, padded=False), _conv(128, 192, 3, 2)),  # (192, 17, 17)
            *(_Block(192, 32, [[], [3], [3, 3]], 3, 0.17) for _ in range(5)),
            Branches(
                [_conv(192, 192, 3, 2), nn.Sequential(_branch(192, 128, 3), _conv(128, 192, 3, 2)), nn.MaxPool2d(3, 2)]
            ),  # (576, 8, 8)
            *(_Block(576, 128, [[], [(1, 3), (3, 1)]], 1, 0.10) for _ in range(10)),
            Branches(
                [
                    nn.MaxPool2d(3, 2),
                    *(nn.Sequential(_branch(576, 256, *[3] * n), _conv(256, 256, 3, 2)) for n in (0, 0, 1)),
                ]
            ),  # (1344, 3, 3)
            *(_Block(1344, 192, [[], [(1, 3), (3, 1)]], 1, 0.20) for _ in range(5)),
            nn.AvgPool2d(2, 1),
            nn.Flatten(),
            nn.Linear(5376, 128),
        )
        self.output = nn.Linear(128, classes)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.output(nn.functional.normalize(self.embed(images)))
        return logits
