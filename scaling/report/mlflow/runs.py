"""The plain data that describes an MLflow run. A run stands either for one launch or for a summary of several."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from scaling.analysis.answer import Answer
from scaling.record.store import Run


class MetricValue(NamedTuple):
    """One value of a metric. MLflow charts the values of one name against their steps."""

    name: str
    value: float
    step: int = 0


@dataclass(frozen=True, kw_only=True)
class SummaryRun:
    """Describes the MLflow run that sums up several launches, such as those of a curve or of a search."""

    kind: str  # the value of the tag `scaling.kind`
    identity: Any  # JSON-like data that tells it from the study's other summaries, and stays when its figures change
    name: str
    launches: Sequence[Run]
    answer: Answer | None = None  # the study's, with which its description starts
    remarks: list[str]  # the other lines of its description
    params: dict[str, Any]
    metrics: list[MetricValue]
    files: Mapping[str, bytes] = field(default_factory=dict)  # artifacts, by their names
    write_files: Callable[[Path], object] | None = None  # writes into a folder the artifacts that are slow to make


@dataclass(frozen=True, kw_only=True)
class LaunchRun:
    """Describes the MLflow run of one launch that has ended. Its params and artifacts come from the launch's files."""

    kind: str  # the value of the tag `scaling.kind`
    name: str
    launch: Run
    tags: Mapping[str, str] = field(default_factory=dict)  # beside those that every launch has
    metrics: list[MetricValue] | None = None  # None stands for what the launch measured in its timed steps
    parent: SummaryRun | None = None  # must come earlier in the list that the writer is given


RunDescription = LaunchRun | SummaryRun
