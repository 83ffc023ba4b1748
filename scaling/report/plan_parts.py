"""What a plan adds to the report and the application. `plan/reporting.py` makes these, and the report lays them out."""

from collections.abc import Callable
from dataclasses import dataclass

from matplotlib.figure import Figure

from scaling.analysis.convergence.summary import Convergence
from scaling.analysis.forecast.options import Needs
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

    needs: Needs  # The application gives each curve's time to solution for this work.
    request: Section
    target: TargetParts | None
