"""The commands as functions: `api.run`, `api.summarize`, `api.plan` and the others. See docs/api.md.

Each returns a type from `scaling.api.results`, and prints its progress only under `progress=True`. A wrong request
raises `UsageError`, and a warning is a `ScalingWarning`.

Each function imports its command when it is called, so that importing this package is quick.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from scaling.api.boundary import ScalingWarning, called_from_python
from scaling.api.keywords import (
    CompareKeywords,
    ConvergeKeywords,
    FitKeywords,
    Location,
    RequestKeywords,
    SummarizeKeywords,
    TuneKeywords,
    takes_plan_arguments,
)
from scaling.errors import UsageError

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from scaling.api.results import (
        CompareResult,
        ConvergeResult,
        FitResult,
        PlanResult,
        RequestResult,
        SummaryResult,
        TuneResult,
    )

__all__ = ["ScalingWarning", "UsageError", "compare", "converge", "fit", "plan", "request", "run", "summarize", "tune"]


def run(overrides: Sequence[str] | str = (), *, progress: bool = False) -> SummaryResult:
    """Measure a study, and return its summary. A launch that fails raises nothing, and is among its `excluded`.

    `overrides` is a list of KEY=VALUE, or one string that is split as a shell would. A process may call this often.
    """
    from scaling.api.results import SummaryResult, typed_result
    from scaling.run import api as command

    with called_from_python((), {}, overrides, progress=progress) as log:
        result = command.run(overrides)
    return typed_result(SummaryResult, result, log.getvalue())


def fit(overrides: Sequence[str] | str = (), *, progress: bool = False, **keywords: Unpack[FitKeywords]) -> FitResult:
    """Estimate each rank's memory for each count of GPUs and each strategy, without needing a GPU.

    The keyword `memory` is the capacity of one device, as in "80GB". `host_memory` is the most that a script may
    take of this machine.
    """
    from scaling.api.results import FitResult, typed_result
    from scaling.fit import api as command

    with called_from_python(FitKeywords.__annotations__, keywords, overrides, progress=progress) as log:
        result = command.fit(overrides, **keywords)
    return typed_result(FitResult, result, log.getvalue())


def tune(
    overrides: Sequence[str] | str = (), *, progress: bool = False, **keywords: Unpack[TuneKeywords]
) -> TuneResult:
    """Search for faster settings at the largest count of GPUs, and return them with their gain, measured again.

    The keyword `also` stands for the command's flag --try, since `try` is reserved in Python.
    """
    from scaling.api.results import TuneResult, typed_result
    from scaling.tune import api as command

    with called_from_python(TuneKeywords.__annotations__, keywords, overrides, progress=progress) as log:
        result = command.tune(overrides, **keywords)
    return typed_result(TuneResult, result, log.getvalue())


def converge(
    overrides: Sequence[str] | str = (), *, progress: bool = False, **keywords: Unpack[ConvergeKeywords]
) -> ConvergeResult:
    """Train to `converge.target` at each of `converge.batches`, and return the runs and the critical batch size.

    That is the size beyond which a larger batch saves few steps.
    """
    from scaling.api.results import ConvergeResult, typed_result
    from scaling.converge import api as command

    with called_from_python(ConvergeKeywords.__annotations__, keywords, overrides, progress=progress) as log:
        result = command.converge(overrides, **keywords)
    return typed_result(ConvergeResult, result, log.getvalue())


def summarize(
    *sources: Location | Sequence[Location], progress: bool = False, **keywords: Unpack[SummarizeKeywords]
) -> SummaryResult:
    """Return the summary of studies or tables, write its tables, plots and report, and update MLflow.

    With no source, take the study that was run last.
    """
    from scaling.api.results import SummaryResult, typed_result
    from scaling.summarize import api as command

    with called_from_python(SummarizeKeywords.__annotations__, keywords, progress=progress) as log:
        result = command.summarize(*sources, **keywords)
    return typed_result(SummaryResult, result, log.getvalue())


@takes_plan_arguments
def plan(source: Location | None = None, *, progress: bool = False, **keywords: Any) -> PlanResult:
    """Predict the throughput at counts that were not measured, and recommend a count.

    With no source, take the study that was run last. Write files only for a request of node-hours, or if given `out`
    or `convergence`. `python -m scaling.plan --help` explains the keywords.
    """
    from scaling.api.results import PlanResult, typed_result
    from scaling.plan import api as command

    names = [field.name for field in dataclasses.fields(command.PlanArguments)]
    with called_from_python(names, keywords, progress=progress) as log:
        result = command.plan(source, **keywords)
    return typed_result(PlanResult, result, log.getvalue())


def request(file: Location, *, progress: bool = False, **keywords: Unpack[RequestKeywords]) -> RequestResult:
    """Plan each kind of run in a YAML file, add them up, and write the application. It is `plan --request FILE`."""
    from scaling.api.results import RequestResult, typed_result
    from scaling.plan import request as command

    with called_from_python(RequestKeywords.__annotations__, keywords, progress=progress) as log:
        result = command.request(file, **keywords)
    return typed_result(RequestResult, result, log.getvalue())


def compare(
    *sources: Location | Sequence[Location], progress: bool = False, **keywords: Unpack[CompareKeywords]
) -> CompareResult:
    """Set studies or tables side by side, write the comparison's tables and chart, and return it."""
    from scaling.api.results import CompareResult, typed_result
    from scaling.compare import api as command

    with called_from_python(CompareKeywords.__annotations__, keywords, progress=progress) as log:
        result = command.compare(*sources, **keywords)
    return typed_result(CompareResult, result, log.getvalue())
