"""The types that the functions of `scaling.api` return. Each field is a field of the command's JSON.

They are the analyses' own dataclasses. Where the JSON has a field in another form, a subclass declares that field
again: a note is its text, a finding has a message, and a tuple is a list.
"""

# Each subclass changes the types of its fields on purpose.
# mypy: disable-error-code="assignment"

import dataclasses
import functools
import re
import types
import typing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from scaling.analysis.compare.comparison import Comparison, ComparisonRow, FloorCheck
from scaling.analysis.convergence.summary import BatchWork, Convergence
from scaling.analysis.curves.summary import Curve, Fastest, Point, Summary
from scaling.analysis.forecast.backtest import SelfTest
from scaling.analysis.forecast.options import Option
from scaling.analysis.forecast.predictions import Prediction
from scaling.analysis.remarks import Remedy
from scaling.fit.rows import Fit
from scaling.interface.results import CommandResult
from scaling.plan.choice import Recommendation
from scaling.plan.forecasts import Forecast
from scaling.plan.next_launch import NextLaunch
from scaling.plan.planning import Plan
from scaling.plan.request import RequestFigures
from scaling.tune.outcome import SearchOutcome

if TYPE_CHECKING:
    import pandas

Interval = list[float]  # the low end and the high end
COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")  # of a terminal, which the log has no use for


class BaseResult:
    """What every result has beside its fields. It prints as the command does, and shows as HTML in a notebook."""

    _command_result: CommandResult
    _log: str

    @property
    def log(self) -> str:
        """The text that `progress=True` would have printed, such as the paths of the files that were written."""
        return COLOUR_CODE.sub("", self._log)

    def as_json(self) -> dict[str, Any]:
        """Return what the command prints under --json, as `json.loads` would give it."""
        return self._command_result.as_json()

    def to_frame(self) -> "pandas.DataFrame":
        """Return a table with a row for each point, count, trial or run. An unknown value is NaN."""
        return self._command_result.to_frame()

    def __repr__(self) -> str:
        return self._command_result.as_text()

    def _repr_html_(self) -> str:
        return self._command_result.as_html()


@dataclass(frozen=True, kw_only=True)
class ApiRemedy(Remedy):
    """A change of the config that is worth trying."""

    overrides: list[str]
    flags: list[str] = field(default_factory=list)  # A search that an earlier release stored has none.


@dataclass(frozen=True, kw_only=True)
class ApiFinding:
    """A problem with a curve, and what to try against it."""

    code: str
    message: str
    remedies: list[ApiRemedy]


@dataclass(frozen=True, kw_only=True)
class ApiBatchWork(BatchWork):
    """The work that one global batch size needs to reach the target."""

    work_interval: Interval | None


@dataclass(frozen=True, kw_only=True)
class ApiConvergence(Convergence):
    """The work to a target at each batch size, and the critical batch."""

    critical_batch_interval: Interval | None
    message: str
    batches: list[ApiBatchWork]
    notes: list[str]


@dataclass(frozen=True, kw_only=True, repr=False)
class ConvergeResult(BaseResult, ApiConvergence):
    """What `api.converge` returns."""


@dataclass(frozen=True, kw_only=True)
class ApiPoint(Point):
    """The figures of one count of GPUs."""

    samples_per_s_ci: Interval | None
    speedup_ci: Interval | None
    efficiency_ci: Interval | None
    lost_ci: dict[str, Interval | None]


@dataclass(frozen=True, kw_only=True)
class ApiCurve(Curve):
    """One setting, measured at one or more counts of GPUs."""

    points: list[ApiPoint]
    findings: list[ApiFinding]
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class ApiFastest(Fastest):
    """The fastest curve at one count, and its lead over the next."""

    ratio_ci: Interval | None


@dataclass(frozen=True, kw_only=True, repr=False)
class SummaryResult(BaseResult, Summary):
    """What `api.run` and `api.summarize` return."""

    curves: list[ApiCurve]
    published: list[ApiCurve]
    fastest: list[ApiFastest]
    convergence: ApiConvergence | None


@dataclass(frozen=True, kw_only=True)
class ApiPrediction(Prediction):
    """The throughput at one count, measured or predicted."""

    speedup_interval: Interval | None
    reason: str | None
    work_ratio_interval: Interval | None
    speedup_to_target_interval: Interval | None


@dataclass(frozen=True, kw_only=True)
class ApiSelfTest(SelfTest):
    """How well a measured count is predicted without its own measurement."""

    speedup_interval: Interval


@dataclass(frozen=True, kw_only=True)
class ApiForecast(Forecast):
    """The predictions for one curve."""

    known: list[ApiPrediction]
    predictions: list[ApiPrediction]
    self_test: ApiSelfTest | None


@dataclass(frozen=True, kw_only=True)
class ApiOption(Option):
    """The time and the cost of the work on one count."""

    efficiency_interval: Interval | None
    wall_interval_s: Interval | None
    leaves_out: list[str]
    misses: list[str]
    at_risk: list[str]


@dataclass(frozen=True, kw_only=True)
class ApiRecommendation(ApiOption, Recommendation):
    """The count to ask for, and the reasons."""

    message: str
    request: str | None
    left_out: str | None
    doubts: list[str]


@dataclass(frozen=True, kw_only=True)
class ApiNextLaunch(NextLaunch):
    """The launch to measure next."""

    message: str


@dataclass(frozen=True, kw_only=True, repr=False)
class PlanResult(BaseResult, ApiForecast, Plan):
    """What `api.plan` returns."""

    variants: list[ApiForecast]
    options: list[ApiOption]
    recommendation: ApiRecommendation
    next_launch: ApiNextLaunch | None
    findings: list[ApiFinding]
    notes: list[str]
    convergence: ApiConvergence | None
    stops_paying: str | None


@dataclass(frozen=True, kw_only=True, repr=False)
class RequestResult(BaseResult, RequestFigures):
    """What `api.request` returns."""


@dataclass(frozen=True, kw_only=True)
class ApiComparisonRow(ComparisonRow):
    """One workload on one kind of hardware, relative to the reference."""

    seconds_ci: Interval | None
    throughput_ratio_ci: Interval | None
    time_ratio_ci: Interval | None
    cost_ratio_ci: Interval | None


@dataclass(frozen=True, kw_only=True)
class ApiFloorCheck(FloorCheck):
    """The pairs of a before and an after, by their verdict under `fail_below`."""

    dropped: list[str]
    undecided: list[str]
    held: list[str]
    unpaired: list[str]
    withheld: list[str]


@dataclass(frozen=True, kw_only=True, repr=False)
class CompareResult(BaseResult, Comparison):
    """What `api.compare` returns."""

    rows: list[ApiComparisonRow]
    notes: list[str]
    check: ApiFloorCheck | None


@dataclass(frozen=True, kw_only=True, repr=False)
class FitResult(BaseResult, Fit):
    """What `api.fit` returns."""

    message: str
    notes: list[str]


@dataclass(frozen=True, kw_only=True, repr=False)
class TuneResult(BaseResult, SearchOutcome):
    """What `api.tune` returns."""

    gain_ci: Interval | None
    message: str
    findings: list[ApiFinding]
    notes: list[str]


ResultType = TypeVar("ResultType", bound=BaseResult)
_field_types = functools.cache(typing.get_type_hints)


def typed_result(result_type: type[ResultType], command_result: CommandResult, log: str) -> ResultType:
    """Return a command's result as an instance of `result_type`, which is filled in from the result's JSON."""
    result: ResultType = _build(result_type, command_result.as_json())
    # Attach what the result's methods and its `log` read. A frozen dataclass refuses plain assignment.
    vars(result).update(_command_result=command_result, _log=log)
    return result


def _build(annotation: Any, value: Any) -> Any:
    """Return a JSON value with its dicts turned into dataclasses, wherever the type annotation names one."""
    if value is None:
        return None
    if isinstance(annotation, types.UnionType):  # always `X | None`
        return _build(typing.get_args(annotation)[0], value)
    if typing.get_origin(annotation) is list:
        (item_type,) = typing.get_args(annotation)
        return [_build(item_type, item) for item in value]
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        field_types = _field_types(annotation)
        return annotation(**{name: _build(field_types[name], item) for name, item in value.items()})
    return value
