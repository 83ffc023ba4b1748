"""Where a timed window starts and ends, so that its batches are as long as the data's, at every count.

With `auto`, a slower count is timed on fewer steps, from another place in the order of batches. Over ten steps of
unequal batches, that alone would move a rate by a tenth.
"""

from collections.abc import Callable

# (first step, steps) -> by how much their batches are larger than the data's mean
Imbalance = Callable[[int, int], float]

CLOSE_ENOUGH = 0.004
MOST_MORE_STEPS = 4
MOST_DELAY = 8


def balanced(
    imbalance: Imbalance | None, start: int, done: int, wanted: int, most_delay: int, free: bool
) -> tuple[int, int]:
    """Steps to leave untimed first, and steps to time after the `done` ones. If not `free`, those are `wanted`."""
    if imbalance is None or not wanted:
        return 0, wanted
    lengths = range(max(min(wanted, 3), wanted - wanted // 4), wanted + MOST_MORE_STEPS + 1) if free else [wanted]
    choices = [(delay, steps) for delay in range(most_delay + 1) for steps in lengths]
    choices.sort(key=lambda choice: choice[0] + abs(choice[1] - wanted))
    errors = []
    for delay, steps in choices:
        errors.append(abs(imbalance(start + delay, done + steps)))
        if errors[-1] <= CLOSE_ENOUGH:
            break
    return choices[errors.index(min(errors))]
