"""Choosing where a timed window starts and ends, so that its batches have the data's mean size at every GPU count.

With `steps=auto`, a slower count is timed on fewer steps, from another place in the order of batches. Over ten steps of
unequal batches, that alone would move a rate by a tenth.
"""

from collections.abc import Callable
from typing import NamedTuple

# Given a first step and a number of steps, it returns the share by which their batches exceed the data's mean size.
Imbalance = Callable[[int, int], float]

ACCEPTED_IMBALANCE = 0.004
MAX_EXTRA_STEPS = 4
MIN_SHORTENED_STEPS = 3
MAX_DELAY = 8


class WindowChoice(NamedTuple):
    delay: int  # the steps to leave untimed first
    steps: int  # the steps to time then


def balanced(
    imbalance: Imbalance | None, start: int, done: int, wanted: int, max_delay: int, free: bool
) -> WindowChoice:
    """Return a delay and a number of steps for a timed window, so that its batches average the data set's mean size.

    The window begins at step `start`, has `done` steps, and is to get `wanted` more. It may begin up to `max_delay`
    steps later and, if `free`, get a few steps more or fewer. The smallest such change that comes close enough
    is chosen, or else the one that comes closest. `imbalance(first_step, steps)` gives the share by which the batches
    of those steps exceed the mean size. Without it, nothing is changed.
    """
    if imbalance is None or not wanted:
        return WindowChoice(0, wanted)
    shortest = wanted
    longest = wanted
    if free:
        shortest = max(min(wanted, MIN_SHORTENED_STEPS), wanted - wanted // 4)  # At most a quarter fewer.
        longest = wanted + MAX_EXTRA_STEPS
    choices = []
    for delay in range(max_delay + 1):
        choices += [WindowChoice(delay, steps) for steps in range(shortest, longest + 1)]
    choices.sort(key=lambda choice: choice.delay + abs(choice.steps - wanted))  # The smallest change comes first.

    errors = {}
    for choice in choices:
        errors[choice] = abs(imbalance(start + choice.delay, done + choice.steps))
        if errors[choice] <= ACCEPTED_IMBALANCE:
            break
    return min(errors, key=lambda choice: errors[choice])
