"""The one answer of a study. The terminal, the report, the application and MLflow only lay it out."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Answer:
    """How a study scales, why not better, what to change, and what to ask for. Each text is a sentence or two."""

    verdict: str  # How it scales, or why that cannot be said.
    cause: str | None = None  # The main cause of the loss.
    remedy: str | None = None  # What to do about that.
    ask: str | None = None  # The count to ask for, or why there is none.
    caveats: list[str] = field(default_factory=list)  # Only those that bear on the answer, each once.
    labels: list[str] = field(default_factory=list)  # What kind of figures these are, such as "CPU ranks".
    curve: str | None = None  # The label of the curve that the answer is about.
    gpus: int | None = None  # The count to ask for. None if none is recommended.
    withheld: bool = False  # Whether a caveat could overturn it.

    def parts(self) -> dict[str, str]:
        """Return the sentences that there are, in their order, by the title under which they are shown."""
        titled = {"Verdict": self.verdict, "Cause": self.cause, "Remedy": self.remedy, "Count": self.ask}
        return {title: text for title, text in titled.items() if text}
