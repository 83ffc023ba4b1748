"""A request for compute time: its kinds of run, each with its plan, and their total."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.forecast.backtest import SelfTest
from scaling.analysis.forecast.options import Needs, Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.forecast.solution import known_step_s
from scaling.record.durations import HOUR_S


@dataclass(frozen=True)
class PlannedCount:
    """One variant at one count: its throughput, and what the work takes there."""

    prediction: Prediction
    option: Option


@dataclass(frozen=True, kw_only=True)
class RunKind:
    """One kind of run, such as the trials, with what its plan found."""

    name: str
    label: str  # Of the curve that the plan is about.
    device: str | None
    needs: Needs
    counts: Mapping[str, Sequence[PlannedCount]]  # Those with a figure, by the label of their variant.
    chosen: PlannedCount | None  # None if there is no work, if nothing fits, or if the answer is withheld.
    self_test: SelfTest | None
    to_target: bool  # Whether times and efficiencies are those of training to a target.
    assumptions: Sequence[str]  # What the plan takes for granted, as sentences for a reviewer.


@dataclass(frozen=True, kw_only=True)
class RequestRow:
    """What the runs of one kind take."""

    kind: RunKind
    prediction: Prediction
    option: Option
    runs: int
    wall_s: float  # Of one run.
    overhead_s: float  # Of `wall_s`: the start-up and the stated pauses.
    step_s: float | None  # A table may not tell it.

    @property
    def training_s(self) -> float:
        """The time of one run's steps."""
        return self.wall_s - self.overhead_s

    @property
    def steps(self) -> float | None:
        """The steps of one run."""
        return self.training_s / self.step_s if self.step_s else None

    def hours(self, *, by_node: bool) -> float:
        """Return the node-hours, or else the GPU-hours, of all of these runs, without a margin."""
        return self.runs * self.billed_units(by_node=by_node) * self.wall_s / HOUR_S

    def billed_units(self, *, by_node: bool) -> int:
        """Return the nodes, or else the GPUs, of one run."""
        units = self.prediction.nodes if by_node else self.prediction.gpus
        assert units
        return units


@dataclass(frozen=True)
class Request:
    """The rows of a request, and the margin on top of them all."""

    rows: Sequence[RequestRow]
    margin: float

    @property
    def by_node(self) -> bool:
        """Whether it is in node-hours. It is in GPU-hours if the size of some node is not known."""
        return all(row.prediction.nodes for row in self.rows)

    @property
    def is_lower_bound(self) -> bool:
        return any(row.option.leaves_out for row in self.rows)

    def hours(self, *, by_node: bool) -> float:
        """Return the total in node-hours, or else in GPU-hours, with the margin."""
        return sum(row.hours(by_node=by_node) for row in self.rows) * (1 + self.margin)

    def slowest_hours(self) -> float | None:
        """Return the total with every run at the slow end of its interval, or None if none has an interval."""
        if not any(row.option.wall_interval_s for row in self.rows):
            return None
        total = 0.0
        for row in self.rows:
            slowest_s = max(row.option.wall_interval_s or [row.wall_s])
            total += row.hours(by_node=self.by_node) * slowest_s / row.wall_s
        return total * (1 + self.margin)


def row_of(kind: RunKind) -> RequestRow | None:
    """Return what the runs of that kind take, or None if its plan chose no count."""
    if not kind.chosen or not kind.chosen.option.wall_s:
        return None
    return RequestRow(
        kind=kind,
        prediction=kind.chosen.prediction,
        option=kind.chosen.option,
        runs=kind.needs.runs or 1,
        wall_s=kind.chosen.option.wall_s,
        overhead_s=kind.chosen.option.overhead_s or 0.0,
        step_s=known_step_s(kind.chosen.prediction),
    )


def request_of(kinds: Sequence[RunKind]) -> Request | None:
    """Return the request for kinds of run that share one margin, or None unless each of them has a count."""
    rows = []
    for kind in kinds:
        row = row_of(kind)
        if not row:
            return None
        rows.append(row)
    return Request(rows, kinds[0].needs.margin or 0.0)
