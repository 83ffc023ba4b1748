"""The keywords of each function of `scaling.api`. They are its command's flags, which the command's --help explains."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypedDict, TypeVar

Location = str | os.PathLike[str]
Amount = str | float | None  # a number, or text such as "300B" or "90%"


class TableKeywords(TypedDict, total=False):
    """The keywords that overrule how a table is understood."""

    column: Mapping[str, str] | Iterable[str] | None
    scaling: Literal["weak", "strong"] | None
    gpus_per_node: Amount
    time_unit: Literal["ms", "s", "min", "h"] | None
    decimal: Literal["point", "comma"] | None
    sheet: str | None
    skip_lines: Iterable[int | str] | int | str | None
    counts: Iterable[int] | str | None


class SummarizeKeywords(TableKeywords, total=False):
    out: Location | None
    no_mlflow: bool


class CompareKeywords(TableKeywords, total=False):
    reference: Location | None
    price: Mapping[str, float] | Iterable[str] | None
    prices: Location | None
    fail_below: Amount
    out: Location | None


class RequestKeywords(TypedDict, total=False):
    margin: Amount
    out: Location | None


class FitKeywords(TypedDict, total=False):
    memory: Amount
    host_memory: Amount


class TuneKeywords(TypedDict, total=False):
    budget: str | None
    allow: Iterable[str] | str | None
    also: Iterable[str] | Mapping[str, Any] | None  # the flag --try
    convergence: Location | None


class ConvergeKeywords(TypedDict, total=False):
    budget: str | None


# The keywords of `plan` are declared once, in `scaling.plan.api.PlanArguments`, which is slow to import. So only a type
# checker reads them here. To it, `takes_plan_arguments` gives a function those parameters, and `progress`.
if TYPE_CHECKING:
    from scaling.plan.api import PlanArguments

    Parameters = ParamSpec("Parameters")
    Returned = TypeVar("Returned")

    @dataclass(kw_only=True)
    class _PlanCall(PlanArguments):
        progress: bool = False

    def _with_parameters_of(
        model: Callable[Parameters, object],
    ) -> Callable[[Callable[..., Returned]], Callable[Parameters, Returned]]:
        """Declare a decorator that makes a type checker see the parameters of `model` on the decorated function."""

    takes_plan_arguments = _with_parameters_of(_PlanCall)
else:

    def takes_plan_arguments(function):
        """Return the function unchanged. This decorator has an effect only on a type checker."""
        return function
