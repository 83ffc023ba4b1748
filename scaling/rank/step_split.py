"""From the marks of a rank's steps to the time that each step spent on input, on its own work, and on waiting."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from scaling.rank.clock import Span
from scaling.rank.marks import INPUT, OPTIMIZER, OWN, STEP, TRANSFERS, WAITS
from scaling.record.result import StepMarks

STORED_DECIMALS = 7


@dataclass
class TimeSplit:
    """Seconds spent on input, on the rank's own work, and on waiting for other ranks."""

    input_s: float = 0.0
    own_s: float = 0.0
    wait_s: float = 0.0
    transfer_s: float = 0.0  # the part of `wait_s` that is for sends and receives

    def add_span(self, phase: str, seconds: float) -> None:
        """Add a span's seconds to the waiting, the input or the rank's own work, as its phase says."""
        if phase in WAITS:
            self.wait_s += seconds
            if phase == TRANSFERS:
                self.transfer_s += seconds
        elif phase == INPUT:
            self.input_s += seconds
        else:
            self.own_s += seconds

    def add(self, other: "TimeSplit") -> None:
        self.input_s += other.input_s
        self.own_s += other.own_s
        self.wait_s += other.wait_s
        self.transfer_s += other.transfer_s


class StepSplitter:
    """Splits one step after another, and adds up the seconds of each phase and each kind of wait.

    A step is counted up to the end of its last wait for other ranks. The ranks leave a wait together, so the work after
    it delays the next step, and is counted there. A step with no wait is counted up to its end.
    """

    def __init__(self) -> None:
        self.totals_s: dict[str, float] = defaultdict(float)
        self.since_wait = TimeSplit()  # what is carried into the next step

    def split(self, spans: Sequence[Span]) -> TimeSplit:
        """Return the split of the next step, given its spans of time up to the one named STEP."""
        step = TimeSplit()
        has_waited = False
        for (_, seconds), phase in zip(spans, _phases_of(spans), strict=True):
            self.totals_s[phase] += seconds
            self.since_wait.add_span(phase, seconds)
            if phase in WAITS:
                has_waited = True
                self._carry_into(step)
        if not has_waited:
            self._carry_into(step)
        return step

    def _carry_into(self, step: TimeSplit) -> None:
        """Add the time since the last wait to a step."""
        step.add(self.since_wait)
        self.since_wait = TimeSplit()


def step_marks(spans: Sequence[Span], unseen: list[str]) -> StepMarks:
    """Return each step's seconds of input, own work and waiting, and the total seconds of each phase and wait.

    `unseen` is passed on as it is. It names the parts of the lost time that this training loop does not show.
    """
    splitter = StepSplitter()
    steps = []
    step_start = 0
    for index, (name, _) in enumerate(spans):
        if name == STEP:
            steps.append(splitter.split(spans[step_start : index + 1]))
            step_start = index + 1
    steps[0].add(splitter.since_wait)  # The work after the very last wait stands in for that before the first step.
    transfer_s = [round(step.transfer_s, STORED_DECIMALS) for step in steps]
    return StepMarks(
        input_s=[round(step.input_s, STORED_DECIMALS) for step in steps],
        own_s=[round(step.own_s, STORED_DECIMALS) for step in steps],
        wait_s=[round(step.wait_s, STORED_DECIMALS) for step in steps],
        totals_s=dict(splitter.totals_s),
        unseen=unseen,
        transfer_s=transfer_s if any(transfer_s) else [],
    )


def _phases_of(spans: Sequence[Span]) -> list[str]:
    """Return the phase of the step (input, forward, backward, optimizer) or the kind of wait of each span of time.

    A span has the name of the mark that ended it. One named OWN is work that a wait interrupted, and belongs to the
    phase that ends next after it, so the spans are read from last to first. One named STEP ends a step, and is the
    optimizer's.
    """
    phases = []
    next_phase = OPTIMIZER
    for name, _ in reversed(spans):
        if name in WAITS:
            phases.append(name)
            continue
        if name == STEP:
            next_phase = OPTIMIZER
        elif name != OWN:
            next_phase = name
        phases.append(next_phase)
    phases.reverse()
    return phases
