"""What tells one curve's work from another's, and what to call each curve."""

from collections.abc import Sequence
from typing import Any

from scaling.record.keys import show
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
    return ", ".join(f"{field}={show(work.get(field))}" for field in fields)


def labels(works: Sequence[Work]) -> list[str]:
    """ "ds2, weak, fp32", and then whatever tells a curve from others of that name."""
    names = [
        f"{work['model']}, {'weak' if work['global_batch_size'] is None else 'strong'}, {work['precision']}"
        for work in works
    ]
    result = []
    for name, work in zip(names, works, strict=True):
        namesakes = [other for other_name, other in zip(names, works, strict=True) if other_name == name]
        result.append(", ".join(filter(None, [name, what_sets_apart(work, namesakes)])))
    return result


def _matches(field: str, pattern: str) -> bool:
    return field.startswith(pattern) if pattern.endswith(".") else field == pattern
