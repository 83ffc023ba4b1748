"""The seven small workloads of minimaxir/deep-learning-cpu-gpu-benchmark."""

import torch
from torch import Tensor, nn

from scaling.workloads.classic.inputs import ADADELTA, ADAM, RMSPROP, indices, normal, synthetic_workload
from scaling.workloads.classic.layers import Lstm, conv, dense
from scaling.workloads.contract import Context, Workload

MNIST_IMAGES, CIFAR_IMAGES, IMDB_REVIEWS = 60_000, 50_000, 25_000
CONTEXT = 40  # characters, from which the next one is predicted


def mnist_mlp(ctx: Context) -> Workload:
    model = dense(784, 512, 512, 10, dropout=0.2)
    return synthetic_workload(ctx, model, normal(784), indices(10), RMSPROP, samples_per_epoch=MNIST_IMAGES)


def mnist_cnn(ctx: Context) -> Workload:
    model = nn.Sequential(conv(1, 32, 3), conv(32, 64, 3), nn.MaxPool2d(2), dense(9216, 128, 10))
    return synthetic_workload(ctx, model, normal(1, 28, 28), indices(10), ADADELTA, samples_per_epoch=MNIST_IMAGES)


def cifar10_cnn(ctx: Context) -> Workload:
    model = nn.Sequential(
        *(conv(3, 32, 3, padding=1), conv(32, 32, 3), nn.MaxPool2d(2)),
        *(conv(32, 64, 3, padding=1), conv(64, 64, 3), nn.MaxPool2d(2)),
        dense(2304, 512, 10),
    )
    return synthetic_workload(ctx, model, normal(3, 32, 32), indices(10), RMSPROP, samples_per_epoch=CIFAR_IMAGES)


def imdb_fasttext(ctx: Context, *, vocabulary: int) -> Workload:
    model = nn.Sequential(nn.EmbeddingBag(vocabulary, 50), nn.Linear(50, 1))
    return synthetic_workload(ctx, model, indices(vocabulary, 400), indices(2, 1), ADAM, _yes_or_no, IMDB_REVIEWS)


def imdb_bilstm(ctx: Context) -> Workload:
    model = nn.Sequential(nn.Embedding(20_000, 128), Lstm(128, 64, last=True, bidirectional=True), nn.Linear(128, 1))
    return synthetic_workload(ctx, model, indices(20_000, 100), indices(2, 1), ADAM, _yes_or_no, IMDB_REVIEWS)


def char_lstm(ctx: Context, *, alphabet: int) -> Workload:
    def one_hot(batch: tuple[int, ...]) -> Tensor:
        return nn.functional.one_hot(indices(alphabet, CONTEXT)(batch), alphabet).float()

    model = nn.Sequential(Lstm(alphabet, 128, last=True), nn.Linear(128, alphabet))
    return synthetic_workload(ctx, model, one_hot, indices(alphabet), RMSPROP)


def text_generator(ctx: Context, *, alphabet: int) -> Workload:
    def both_heads(logits: tuple[Tensor, Tensor], following: Tensor) -> Tensor:
        main, second = (nn.functional.cross_entropy(head, following) for head in logits)
        return main + 0.2 * second

    model = _TextGenerator(alphabet)
    return synthetic_workload(ctx, model, indices(alphabet, CONTEXT), indices(alphabet), ADAM, both_heads)


class _TextGenerator(nn.Module):
    def __init__(self, alphabet: int) -> None:
        super().__init__()
        self.read = nn.Sequential(nn.Embedding(alphabet, 300), Lstm(300, 128, last=True))
        self.main = nn.Sequential(
            *(nn.Linear(128, 512, bias=False), nn.BatchNorm1d(512), nn.ReLU()),
            *(nn.Linear(512, 256, bias=False), nn.BatchNorm1d(256), nn.ReLU()),
            nn.Linear(256, alphabet),
        )
        self.second = nn.Linear(128, alphabet)

    def forward(self, characters: Tensor) -> tuple[Tensor, Tensor]:
        state = self.read(characters)
        return self.main(state), self.second(state)


def _yes_or_no(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(logits, labels.to(torch.float32))
