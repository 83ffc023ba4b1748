"""The keywords of each function of `scaling.api`. They are its command's flags, which the command's --help explains."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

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


class PlanKeywords(TableKeywords, total=False):
    gpus: Iterable[int] | int | str | None
    curve: str | int | None
    tokens: Amount
    samples: Amount
    audio_hours: Amount
    epochs: Amount
    startup: str | None
    pause: str | Sequence[str] | None
    runs: Amount
    margin: Amount
    min_efficiency: Amount
    deadline: str | None
    budget: Amount
    gpu_hours: Amount
    price: Amount
    bandwidth: str | None
    link: Location | Sequence[Location] | None
    local_bandwidth: str | None
    batch_size: Amount
    compression: str | None
    convergence: Location | None
    out: Location | None


class CompareKeywords(TableKeywords, total=False):
    reference: Location | None
    price: Mapping[str, float] | Iterable[str] | None
    prices: Location | None
    fail_below: Amount
    out: Location | None


class FitKeywords(TypedDict, total=False):
    memory: Amount


class TuneKeywords(TypedDict, total=False):
    budget: str | None
    allow: Iterable[str] | str | None
    also: Iterable[str] | Mapping[str, Any] | None  # the flag --try
    convergence: Location | None


class ConvergeKeywords(TypedDict, total=False):
    budget: str | None
