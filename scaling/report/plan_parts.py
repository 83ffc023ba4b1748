"""What a plan adds to the report and the application. `plan/reporting.py` makes these, and the report lays them out."""

from collections.abc import Callable
from dataclasses import dataclass

from matplotlib.figure import Figure

from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.forecast.request import RunKind
from scaling.report.sections import Section


@dataclass(frozen=True, kw_only=True)
class TargetParts:
    """The parts of a plan that goes by the time to reach a target."""

    convergence: Convergence  # The training runs that it rests on.
    counts: Section
    draw_chart: Callable[[], Figure]  # To be called within the plots' style.


@dataclass(frozen=True, kw_only=True)
class PlanParts:
    """The finished parts of a plan."""

    kind: RunKind  # The application's tables and its request are laid out from this.
    target: TargetParts | None
