"""The six models of deeplearning4j/dl4j-benchmark."""

from torch import Tensor, nn

from scaling.workloads.classic.inception_resnet import InceptionResNet
from scaling.workloads.classic.inputs import indices, normal, synthetic_workload
from scaling.workloads.classic.layers import Lstm, conv, dense, vgg
from scaling.workloads.contract import Context, Workload

CLASSES = 200


def mlp(ctx: Context) -> Workload:
    """Return the workload of a perceptron with two hidden layers, on random inputs of MNIST's shape."""
    return synthetic_workload(ctx, dense(784, 1000, 1000, 10), normal(784), indices(10))


def lenet(ctx: Context) -> Workload:
    """Return the workload of LeNet, on random images of MNIST's shape."""
    model = nn.Sequential(
        nn.Conv2d(1, 20, 5), nn.MaxPool2d(2), nn.Conv2d(20, 50, 5), nn.MaxPool2d(2), dense(800, 500, 10)
    )
    return synthetic_workload(ctx, model, normal(1, 28, 28), indices(10))


def lstm(ctx: Context) -> Workload:
    """Return the workload of an LSTM that gives one of two labels to each step of a random sequence."""

    def loss_over_all_steps(logits: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())

    # A sequence has 256 steps of 300 features. `last=False` keeps the LSTM's output at every step.
    model = nn.Sequential(Lstm(300, 256, last=False), nn.Linear(256, 2))
    return synthetic_workload(ctx, model, normal(256, 300), indices(2, 256), criterion=loss_over_all_steps)


def alexnet(ctx: Context) -> Workload:
    """Return the workload of AlexNet with local response normalisation, on random images."""
    model = nn.Sequential(
        conv(3, 96, 11, 4, 3),
        nn.LocalResponseNorm(5),
        nn.MaxPool2d(3, 2),
        conv(96, 256, 5, padding=2),
        nn.LocalResponseNorm(5),
        nn.MaxPool2d(3, 2),
        conv(256, 384, 3, padding=1),
        conv(384, 384, 3, padding=1),
        conv(384, 256, 3, padding=1),
        nn.MaxPool2d(3, 2),
        dense(9216, 4096, 4096, CLASSES),
    )
    return synthetic_workload(ctx, model, normal(3, 224, 224), indices(CLASSES))


def vgg16(ctx: Context) -> Workload:
    """Return the workload of the VGG network of 16 layers, on random images."""
    return synthetic_workload(ctx, vgg((2, 2, 3, 3, 3), CLASSES), normal(3, 224, 224), indices(CLASSES))


def inception_resnet_v1(ctx: Context) -> Workload:
    """Return the workload of Inception-ResNet v1, on random images."""
    return synthetic_workload(ctx, InceptionResNet(CLASSES), normal(3, 160, 160), indices(CLASSES))
