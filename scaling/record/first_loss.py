"""The loss of a script's untrained model, which is the same at every batch size if its scale was read rightly."""

import math
from dataclasses import dataclass

MAX_RATIO = 1.5  # between two first losses, apart from noise. A misread scale gives 2 or more.
NOISE_DEVIATIONS = 3
ASK_FOR_METRIC = "Name a value that the script prints or logs, as with converge.metric=eval_loss."


@dataclass(frozen=True)
class FirstLoss:
    """The loss of a training run's first whole step."""

    value: float
    global_batch_size: int
    sample_noise: float  # the standard deviation of one sample's loss, as a share of the loss

    def agrees_with(self, other: "FirstLoss") -> bool:
        """Return whether two first losses may be on one scale, given the noise of their batches."""
        if not self.value * other.value > 0:  # Around zero, a ratio tells nothing.
            return True
        sample_noise = max(self.sample_noise, other.sample_noise)
        noise = sample_noise * math.sqrt(1 / self.global_batch_size + 1 / other.global_batch_size)
        return abs(math.log(self.value / other.value)) <= math.log(MAX_RATIO) + NOISE_DEVIATIONS * noise


def describe_mismatch(first: FirstLoss, other: FirstLoss) -> str:
    """Return the message for two runs whose first losses do not agree."""
    return (
        f"The script's first loss is {first.value:.4g} at a global batch of {first.global_batch_size} and "
        f"{other.value:.4g} at {other.global_batch_size}, so one target would not mean the same in both. Its loss may "
        f"be a sum over the batch, or a run may have resumed from a checkpoint. {ASK_FOR_METRIC}"
    )
