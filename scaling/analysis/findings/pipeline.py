"""Why the stages of a pipeline wait for one another: its bubble, a stage that is heavier, or neither.

These findings are in shares of a step, so they need no baseline.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scaling.analysis.curves.breakdown import Breakdown, breakdown
from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.findings.losses import Loss
from scaling.analysis.findings.remedies import TRACE, ByCount, gain_from_saving, remedies
from scaling.analysis.phrases import up_to, with_remedies
from scaling.analysis.remarks import Cause, Finding
from scaling.analysis.units import duration
from scaling.record.spec import count_of
from scaling.record.store import Run

MIN_SHARE = 0.1  # of a step, from which the stages' waiting gets a finding
MIN_CAUSE_SHARE = 0.05  # of a step, from which a second cause of that waiting gets one too


@dataclass(frozen=True, kw_only=True)
class StagesWait(Cause):
    """One cause of the time in which stages wait for one another."""

    gpus: int
    device: str | None
    share: float  # of a step, that goes to this cause
    gain: float

    def amount(self) -> str:
        """Return the start of a sentence, as in "On 8 GPUs, 12% of a step goes to"."""
        return f"On {count_of(self.gpus, self.device)}, {self.share:.0%} of a step goes to"


@dataclass(frozen=True, kw_only=True)
class Bubble(StagesWait):
    """Stages are idle while the pipeline fills and drains."""

    code = "pipeline_bubble"

    stages: int
    micro_batches: int

    def cause(self) -> str:
        micro_batches = "1 micro-batch" if self.micro_batches == 1 else f"{self.micro_batches} micro-batches"
        return (
            f"{self.amount()} the pipeline's bubble: stages wait while it fills and drains, with {micro_batches} for "
            f"{self.stages} stages."
        )

    def remedy(self) -> str:
        return f"Give each step more micro-batches ({up_to(self.gain)})."


@dataclass(frozen=True, kw_only=True)
class HeavyStage(StagesWait):
    """One stage has more work than the others, which wait for it."""

    code = "uneven_stages"

    stage: int
    rank: int  # its first
    work_s: float
    mean_work_s: float
    lightest_stage: int

    def cause(self) -> str:
        return (
            f"{self.amount()} waiting for stage {self.stage} of the pipeline (rank {self.rank}), which works for "
            f"{duration(self.work_s)} a step, against a mean of {duration(self.mean_work_s)}."
        )

    def remedy(self) -> str:
        return (
            f"Split the model more evenly, with less in that stage and more in stage {self.lightest_stage} "
            f"({up_to(self.gain)})."
        )


@dataclass(frozen=True, kw_only=True)
class BeyondTheBubble(StagesWait):
    """Stages wait for longer than the bubble and their uneven work explain."""

    code = "inconclusive"

    def cause(self) -> str:
        return f"{self.amount()} waiting between the pipeline's stages that neither its bubble nor its split explains."

    def remedy(self) -> str:
        text = (
            "Look for a slow link, a stage that pauses, or a schedule that does not overlap its micro-batches "
            f"({up_to(self.gain)})."
        )
        return with_remedies(text, self.remedies)


def explain_pipeline(loss: Loss, point: Point, curve: Curve, by_count: ByCount) -> Finding:
    """Return the finding for the largest cause of the efficiency that a point loses to waiting between stages."""
    return _causes(point, curve, by_count)[0]


def pipeline_findings(curve: Curve, by_count: ByCount, explained: Sequence[Finding]) -> list[Finding]:
    """Return the findings at the count whose stages wait most, the costliest first, but none already `explained`."""
    point = max(curve.points, key=_waiting_share)
    if _waiting_share(point) < MIN_SHARE:
        return []
    largest, *others = _causes(point, curve, by_count)
    causes = [largest, *(cause for cause in others if cause.share >= MIN_CAUSE_SHARE)]
    explained_kinds = {type(finding) for finding in explained}
    return [cause for cause in causes if type(cause) not in explained_kinds]


def _waiting_share(point: Point) -> float:
    """Return the share of a point's step in which its stages wait for one another. It is 0 without a pipeline."""
    if not point.parts_s or not point.step_s:
        return 0.0
    return point.parts_s.get("pipeline", 0.0) / point.step_s


def _causes(point: Point, curve: Curve, by_count: ByCount) -> list[StagesWait]:
    """Return a finding for each of the three causes into which a point's waiting is split, the largest gain first.

    Under GPipe and 1F1B, one micro-batch passes through all stages, and each other one adds its time in the heaviest.
    The bubble is the waiting that this leaves even with an even split: (stages - 1) / micro-batches of the mean work.
    """
    assert point.parts_s and point.step_s
    step_s = point.step_s
    runs = by_count[point.gpus]
    steps = [step for step in map(breakdown, runs) if step]
    work_s = np.mean([_work_by_stage_s(step) for step in steps], axis=0)
    heaviest = int(work_s.argmax())
    micro_batches = _micro_batches(runs[-1])

    waiting_s = point.parts_s["pipeline"]
    uneven_s = min(waiting_s, float(work_s.max() - work_s.mean()) * (micro_batches - 1) / micro_batches)
    bubble_s = min(waiting_s - uneven_s, float(work_s.mean()) * (len(work_s) - 1) / micro_batches)
    rest_s = waiting_s - uneven_s - bubble_s
    # However many micro-batches there are, a step takes the heaviest stage's work.
    avoidable_s = min(bubble_s, float(work_s.sum() - work_s.max()) / micro_batches)
    causes = [
        Bubble(
            gpus=point.gpus,
            device=curve.device,
            share=bubble_s / step_s,
            gain=gain_from_saving(point, avoidable_s),
            stages=len(work_s),
            micro_batches=micro_batches,
        ),
        HeavyStage(
            gpus=point.gpus,
            device=curve.device,
            share=uneven_s / step_s,
            gain=gain_from_saving(point, uneven_s),
            stage=heaviest,
            rank=steps[-1].stages[heaviest][0],
            work_s=float(work_s.max()),
            mean_work_s=float(work_s.mean()),
            lightest_stage=int(work_s.argmin()),
        ),
        BeyondTheBubble(
            gpus=point.gpus,
            device=curve.device,
            share=rest_s / step_s,
            gain=gain_from_saving(point, rest_s),
            remedies=remedies(by_count, TRACE),
        ),
    ]
    return sorted(causes, key=lambda cause: cause.gain, reverse=True)


def _work_by_stage_s(step: Breakdown) -> list[float]:
    """Return each stage's own work in a typical step, on its fastest rank. So a slow rank or a pause does not count."""
    return [float(np.median(step.work_s[ranks].min(axis=0))) for ranks in step.stages]


def _micro_batches(run: Run) -> int:
    """Return the number of micro-batches in a step of the launch's pipeline."""
    script = run.result.first_stage.workload.script
    assert script  # Only a script has a pipeline.
    return max(1, script.layout.micro_batches or script.accumulation)
