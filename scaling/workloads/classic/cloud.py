"""The seven small workloads of minimaxir/deep-learning-cpu-gpu-benchmark."""

import torch
from torch import Tensor, nn

from scaling.workloads.classic.inputs import ADADELTA, ADAM, RMSPROP, indices, normal, synthetic_workload
from scaling.workloads.classic.layers import Lstm, conv, dense
from scaling.workloads.contract import Context, Workload

MNIST_IMAGES = 60_000
CIFAR_IMAGES = 50_000
IMDB_REVIEWS = 25_000
CONTEXT = 40  # characters, from which the next one is predicted
SECOND_HEAD_WEIGHT = 0.2  # in the text generator's loss


def mnist_mlp(ctx: Context) -> Workload:
    """Return the workload of a perceptron with two hidden layers, on random inputs of MNIST's shape."""
    model = dense(784, 512, 512, 10, dropout=0.2)
    return synthetic_workload(ctx, model, normal(784), indices(10), RMSPROP, samples_per_epoch=MNIST_IMAGES)


def mnist_cnn(ctx: Context) -> Workload:
    """Return the workload of a network with two convolutions, on random images of MNIST's shape."""
    model = nn.Sequential(conv(1, 32, 3), conv(32, 64, 3), nn.MaxPool2d(2), dense(9216, 128, 10))
    return synthetic_workload(ctx, model, normal(1, 28, 28), indices(10), ADADELTA, samples_per_epoch=MNIST_IMAGES)


def cifar10_cnn(ctx: Context) -> Workload:
    """Return the workload of a network with four convolutions, on random images of CIFAR-10's shape."""
    model = nn.Sequential(
        conv(3, 32, 3, padding=1),
        conv(32, 32, 3),
        nn.MaxPool2d(2),
        conv(32, 64, 3, padding=1),
        conv(64, 64, 3),
        nn.MaxPool2d(2),
        dense(2304, 512, 10),
    )
    return synthetic_workload(ctx, model, normal(3, 32, 32), indices(10), RMSPROP, samples_per_epoch=CIFAR_IMAGES)


def imdb_fasttext(ctx: Context, *, vocabulary: int) -> Workload:
    """Return the workload of fastText, which classifies a random review by the mean embedding of its 400 tokens."""
    model = nn.Sequential(nn.EmbeddingBag(vocabulary, 50), nn.Linear(50, 1))
    reviews = indices(vocabulary, 400)
    return synthetic_workload(ctx, model, reviews, indices(2, 1), ADAM, _binary_loss, IMDB_REVIEWS)


def imdb_bilstm(ctx: Context) -> Workload:
    """Return the workload of a bidirectional LSTM that classifies random reviews of 100 words."""
    model = nn.Sequential(nn.Embedding(20_000, 128), Lstm(128, 64, last=True, bidirectional=True), nn.Linear(128, 1))
    # A review is 100 words from a vocabulary of 20,000, and has one label of 0 or 1.
    return synthetic_workload(ctx, model, indices(20_000, 100), indices(2, 1), ADAM, _binary_loss, IMDB_REVIEWS)


def char_lstm(ctx: Context, *, alphabet: int) -> Workload:
    """Return the workload of an LSTM that predicts the next character of random one-hot text."""

    def one_hot(batch_size: int) -> Tensor:
        characters = torch.randint(alphabet, (batch_size, CONTEXT))
        return nn.functional.one_hot(characters, alphabet).float()  # (batch, time, alphabet)

    model = nn.Sequential(Lstm(alphabet, 128, last=True), nn.Linear(128, alphabet))
    return synthetic_workload(ctx, model, one_hot, indices(alphabet), RMSPROP)


def text_generator(ctx: Context, *, alphabet: int) -> Workload:
    """Return the workload of an LSTM with two heads that each predict the next character of random text."""
    model = _TextGenerator(alphabet)
    return synthetic_workload(ctx, model, indices(alphabet, CONTEXT), indices(alphabet), ADAM, _two_head_loss)


class _TextGenerator(nn.Module):
    """An LSTM over embedded characters, with a deep main head and a linear second one."""

    def __init__(self, alphabet: int) -> None:
        super().__init__()
        self.read = nn.Sequential(nn.Embedding(alphabet, 300), Lstm(300, 128, last=True))
        self.main = nn.Sequential(
            nn.Linear(128, 512, bias=False),
            nn.BatchNorm1d(512),
            nn.ReLU(),
            nn.Linear(512, 256, bias=False),
            nn.BatchNorm1d(256),
            nn.ReLU(),
            nn.Linear(256, alphabet),
        )
        self.second = nn.Linear(128, alphabet)

    def forward(self, characters: Tensor) -> tuple[Tensor, Tensor]:
        """Return each head's logits for the next character: (batch, time) -> (batch, alphabet), twice."""
        state = self.read(characters)  # (batch, 128)
        return self.main(state), self.second(state)


def _two_head_loss(logits: tuple[Tensor, Tensor], next_characters: Tensor) -> Tensor:
    """Return the cross-entropy of the main head, plus a share of that of the second head."""
    main_logits, second_logits = logits
    main_loss = nn.functional.cross_entropy(main_logits, next_characters)
    second_loss = nn.functional.cross_entropy(second_logits, next_characters)
    return main_loss + SECOND_HEAD_WEIGHT * second_loss


def _binary_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the binary cross-entropy of logits against integer labels of 0 or 1."""
    return nn.functional.binary_cross_entropy_with_logits(logits, labels.to(torch.float32))
