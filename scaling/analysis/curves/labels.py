"""What tells one curve's work from another's, and what to call each curve."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

from scaling.analysis.curves.summary import Curve
from scaling.record.keys import as_typed_value
from scaling.record.work import Work

# A field follows from the fields beside it. When one of those differs too, that one is the thing to name.
FOLLOWS_FROM = {
    "model.": ("model",),
    "code_hash": ("model",),
    "parameters": ("model", "model.", "code_hash"),
    "optimizer": ("model", "model.", "code_hash"),
    "data.": ("data",),
    "data.fingerprint": ("data.utterances",),
    "data.buckets_s": ("data.utterances", "data.fingerprint"),
    "accumulation": ("global_batch_size",),
    "ddp.powersgd_rank": ("ddp.compression",),
    "fsdp.": ("strategy",),
    "device_name": ("device",),
    "driver": ("device",),
}


def is_script(work: Work) -> bool:
    return "model.command" in work and "model.check_batch" in work


def differing_fields(work: Work, other: Work) -> list[str]:
    fields = [field for field in {**work, **other} if work.get(field) != other.get(field)]

    def explained(field: str) -> bool:
        causes = [cause for pattern, causes in FOLLOWS_FROM.items() if _matches(field, pattern) for cause in causes]
        return any(_matches(name, cause) for name in fields for cause in causes)

    return [field for field in fields if not explained(field)]


def differences(work: Work, other: Work) -> dict[str, tuple[Any, Any]]:
    return {field: (work.get(field), other.get(field)) for field in differing_fields(work, other)}


def what_sets_apart(work: Work, others: Sequence[Work]) -> str:
    """As in "batch_size=20, threads=2". Empty where nothing does."""
    fields = sorted({field for other in others for field in differing_fields(work, other)})
    return ", ".join(f"{field}={as_typed_value(work.get(field))}" for field in fields)


def basics(work: Work) -> tuple[str, str, str]:
    return work["model"], "weak" if work["global_batch_size"] is None else "strong", work["precision"]


def short_labels(curves: Sequence[Curve]) -> list[str]:
    """The user's label, or else what differs. Where the basics tell all curves apart, they are short enough."""
    works = [curve.work for curve in curves]
    found = [curve.label for curve in curves]
    if len(set(map(basics, works))) < len(works):
        varied = [len(set(column)) > 1 for column in zip(*map(basics, works), strict=True)]
        for place, work in enumerate(works):
            namesakes = [other for other in works if basics(other) == basics(work)]
            parts = [part for part, varies in zip(basics(work), varied, strict=True) if varies]
            found[place] = ", ".join(filter(None, [*parts, shortly_apart(work, namesakes)]))
    for pair in (lambda named, own: named or own, lambda named, own: ", ".join(filter(None, [named, own]))):
        names = [pair(curve.named, own) for curve, own in zip(curves, found, strict=True)]
        if max(Counter(names).values(), default=1) == 1:
            return names
    return [curve.label for curve in curves]


def shortly_apart(work: Work, others: Sequence[Work]) -> str:
    """As `what_sets_apart`, but scripts with different arguments are told apart by those that not all have."""
    if not all(map(is_script, [work, *others])) or len({one["model.command"] for one in (work, *others)}) == 1:
        return what_sets_apart(work, others)
    own = [one for one in _arguments(work) if any(one not in _arguments(other) for other in others)]
    rest = what_sets_apart(work, [other for other in others if other["model.command"] == work["model.command"]])
    return ", ".join(filter(None, [", ".join(one.lstrip("-") for one in own) or "default", rest]))


def _arguments(work: Work) -> list[str]:
    """Each flag with its values."""
    arguments: list[str] = []
    for word in shlex.split(work["model.command"]):
        if arguments and arguments[-1].startswith("-") and not re.match(r"--?[^\W\d]|[\w.+]+=", word):
            arguments[-1] += f" {word}"
        else:
            arguments.append(word)
    return arguments


def labels(works: Sequence[Work]) -> list[str]:
    """ "ds2, weak, fp32", and then whatever tells a curve from others of that name."""
    names = [", ".join(basics(work)) for work in works]
    result = []
    for name, work in zip(names, works, strict=True):
        namesakes = [other for other_name, other in zip(names, works, strict=True) if other_name == name]
        result.append(", ".join(filter(None, [name, what_sets_apart(work, namesakes)])))
    return result


def _matches(field: str, pattern: str) -> bool:
    return field.startswith(pattern) if pattern.endswith(".") else field == pattern
