"""What is known of one training step of a script."""

from dataclasses import dataclass

UNSIZED = 0  # It stands for the samples of a batch in which no tensor was found.


@dataclass(frozen=True)
class Step:
    batches: list[int]  # the samples of each backward pass
    skipped: bool  # whether a GradScaler skipped the update, after an overflow
    tokens: int = 0  # in those batches, where the input is a matrix of integers
