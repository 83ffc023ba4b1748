"""The facts that the findings on lost efficiency share, and their words."""

from dataclasses import dataclass

from scaling.analysis.curves.summary import Curve, Point
from scaling.analysis.units import duration
from scaling.record.spec import count_of

TUNE_TRIES_THAT = "python -m scaling.tune tries that, and proves the gain."
TUNE_TRIES_THAT_IF_ALLOWED = "python -m scaling.tune --allow batch,numerics tries that, and proves the gain."


@dataclass(frozen=True)
class Loss:
    """A share of the efficiency that is lost at one count."""

    gpus: int
    device: str | None
    share: float

    def amount(self) -> str:
        """Return the start of a sentence, as in "On 8 GPUs, 12 points of efficiency"."""
        decimals = 0 if self.share >= 0.02 else 1  # Under two points, a whole number would be too coarse.
        return f"On {count_of(self.gpus, self.device)}, {100 * self.share:.{decimals}f} points of efficiency"


@dataclass(frozen=True)
class Slowdown:
    """The time of one part of a step, at some count and at the baseline."""

    now_s: float
    baseline_s: float
    baseline_gpus: int
    device: str | None
    ideal: str | None = None  # Under strong scaling, the fraction of the baseline's time that is ideal, as in "1/8".

    def text(self) -> str:
        text = (
            f"{duration(self.now_s)} a step, against {duration(self.baseline_s)} on "
            f"{count_of(self.baseline_gpus, self.device)}"
        )
        if self.ideal:
            text += f", where {self.ideal} of that would be ideal"
        return text


def slowdown_of(part: str, point: Point, curve: Curve) -> Slowdown:
    """Return the time of that part of the step, at the point and at the curve's baseline."""
    baseline = curve.points[0]
    assert point.parts_s and baseline.parts_s
    return Slowdown(point.parts_s[part], baseline.parts_s[part], curve.baseline_gpus, curve.device)


def lost_seconds(part: str, point: Point) -> float:
    """Return the seconds of each step that the point loses to a part of the step, such as "input". 0 if unknown."""
    return (point.lost[part] or 0.0) * (point.step_s or 0.0)
