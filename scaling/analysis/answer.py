"""The one answer of a study. The terminal, the report, the application and MLflow only lay it out."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Outlook:
    """What the plan predicts for one curve, at one count beyond those that were measured."""

    curve: str  # Its label.
    gpus: int
    speedup: float | None  # Over the curve's baseline. None if the count has no prediction.
    speedup_low: float | None  # The ends of its interval.
    speedup_high: float | None
    text: str  # The prediction in words with the self-test of its method, or why there is none.


@dataclass(frozen=True, kw_only=True)
class Answer:
    """How a study scales, why not better, what to change, and what to ask for. Each text is a sentence or two.

    An output that shows a prediction, such as the report's dashed line, takes it from `outlooks` and predicts nothing
    itself. Those come from the plan that gave the count.
    """

    verdict: str  # How it scales, or why that cannot be said.
    cause: str | None = None  # The main cause of the loss.
    remedy: str | None = None  # What to do about that.
    ask: str | None = None  # The count to ask for, or why there is none.
    request: str | None = None  # The node-hours to ask for, with their arithmetic.
    next_launch: str | None = None  # The launch that would make the count more certain.
    caveats: list[str] = field(default_factory=list)  # Only those that bear on the answer, each once.
    labels: list[str] = field(default_factory=list)  # What kind of figures these are, such as "CPU ranks".
    curve: str | None = None  # The label of the curve that the verdict and the cause are about.
    gpus: int | None = None  # The count to ask for. None if none is recommended.
    withheld: bool = False  # Whether a caveat could overturn it.
    outlooks: list[Outlook] = field(default_factory=list)  # By curve, and then by count.

    def parts(self) -> dict[str, str]:
        """Return the sentences that there are, in their order, by the title under which they are shown."""
        titled = {
            "Verdict": self.verdict,
            "Cause": self.cause,
            "Remedy": self.remedy,
            "Count": self.ask,
            "Request": self.request,
            "Next": self.next_launch,
        }
        return {title: text for title, text in titled.items() if text}
