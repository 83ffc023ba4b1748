"""What tells one curve's work from another's, and what to call each curve.

A curve's "work" is the settings that all its launches share, by dotted name. See `record/work.py`.
"""

import re
import shlex
from collections.abc import Iterable, Sequence
from typing import Any

from scaling.analysis.curves.summary import Curve
from scaling.record.keys import as_typed_value
from scaling.record.model_kinds import kind_of_work
from scaling.record.work import Work

# A setting on the left follows from those on the right. When one of those differs too, only that one is named.
# A name that ends in a dot stands for every setting in that group.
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
STARTS_AN_ARGUMENT = re.compile(r"--?[^\W\d]|[\w.+]+=")  # "--flag", "-f" or "key=", but not a negative number.


def differing_fields(work: Work, other: Work) -> list[str]:
    """Return the names of the settings in which two works differ, but none that follows from another of them.

    A "work" is the settings that a curve's launches share. If the models differ, for example, their numbers of
    parameters are not listed as well.
    """
    differing = [field for field in {**work, **other} if work.get(field) != other.get(field)]
    return [field for field in differing if not _follows_from_any(field, differing)]


def _follows_from_any(field: str, other_fields: Sequence[str]) -> bool:
    """Return whether the setting `field` is determined by one of the other settings, as `parameters` is by `model`.

    FOLLOWS_FROM maps a pattern of names to the patterns of the settings that determine them.
    """
    causes: list[str] = []
    for pattern, causes_of_pattern in FOLLOWS_FROM.items():
        if _matches(field, pattern):
            causes += causes_of_pattern
    return any(_matches(other, cause) for other in other_fields for cause in causes)


def _matches(field: str, pattern: str) -> bool:
    """Return whether a setting's name is the pattern or, if the pattern ends in a dot, starts with it."""
    return field.startswith(pattern) if pattern.endswith(".") else field == pattern


def differences(work: Work, other: Work) -> dict[str, tuple[Any, Any]]:
    """Return the settings in which two works differ, each with its value in the first and in the second."""
    return {field: (work.get(field), other.get(field)) for field in differing_fields(work, other)}


def what_sets_apart(work: Work, others: Sequence[Work]) -> str:
    """Return the work's settings that differ from any of the others', as in "batch_size=20, threads=2", or ""."""
    fields = sorted({field for other in others for field in differing_fields(work, other)} - {"layout"})
    return ", ".join(f"{field}={as_typed_value(work.get(field))}" for field in fields)


def short_difference(work: Work, others: Sequence[Work]) -> str:
    """Return a short text that tells one curve's settings, `work`, from those of the others, or "" if nothing does.

    It lists the settings that differ. But scripts with different commands are told apart by the arguments that not all
    of them have, in place of the whole command. One without such arguments is called "default".
    """
    works = [work, *others]
    if not all(kind_of_work(each).runs_as_command for each in works):
        return what_sets_apart(work, others)
    same_command = [other for other in others if other["model.command"] == work["model.command"]]
    if len(same_command) == len(others):
        return what_sets_apart(work, others)
    arguments_of_others = [_arguments(other) for other in others]
    distinctive = [
        argument.lstrip("-")
        for argument in _arguments(work)
        if not all(argument in arguments for arguments in arguments_of_others)
    ]
    return comma_joined([", ".join(distinctive) or "default", what_sets_apart(work, same_command)])


def _arguments(work: Work) -> list[str]:
    """Return the words of a script's command, with each flag joined to its values, as in "--size 3 224"."""
    arguments: list[str] = []
    for word in shlex.split(work["model.command"]):
        follows_a_flag = bool(arguments) and arguments[-1].startswith("-")
        if follows_a_flag and not STARTS_AN_ARGUMENT.match(word):
            arguments[-1] += f" {word}"
        else:
            arguments.append(word)
    return arguments


def basics(work: Work) -> tuple[str, str, str, str]:
    """Return what a curve is named by first: its model, "weak" or "strong", its precision, and its layout or ""."""
    scaling = "weak" if work["global_batch_size"] is None else "strong"
    return work["model"], scaling, work["precision"], work.get("layout", "")


def full_labels(works: Sequence[Work]) -> list[str]:
    """Return a long name for each curve, given the settings (the "work") of each.

    It gives the model, scaling and precision, as in "ds2, weak, fp32", and then any settings that tell the curve from
    others with that name.
    """
    names = [comma_joined(basics(work)) for work in works]
    labels = []
    for name, work in zip(names, works, strict=True):
        namesakes = [other for other_name, other in zip(names, works, strict=True) if other_name == name]
        labels.append(comma_joined([name, what_sets_apart(work, namesakes)]))
    return labels


def short_labels(curves: Sequence[Curve]) -> list[str]:
    """Return a short name for each curve, trying three ways in turn until the names are unique.

    The first is the user's name for the curve or, without one, the settings that set it apart. The second is the user's
    name together with those settings. The last is the long label that the curve has already.
    """
    pairs = list(zip(curves, _derived_labels(curves), strict=True))
    labels = [curve.named or derived for curve, derived in pairs]
    if len(set(labels)) == len(labels):
        return labels
    labels = [comma_joined([curve.named, derived]) for curve, derived in pairs]
    if len(set(labels)) == len(labels):
        return labels
    return [curve.label for curve in curves]


def _derived_labels(curves: Sequence[Curve]) -> list[str]:
    """Return a name for each curve that says only how its settings differ from those of the other curves.

    If model, scaling and precision already tell all curves apart, their present labels are short enough, and are kept.
    Curves with different layouts are named by those, and one that has none is called "data parallel".
    """
    works = [curve.work for curve in curves]
    all_basics = [basics(work) for work in works]
    varies = [len(set(values)) > 1 for values in zip(*all_basics, strict=True)]
    if len(set(all_basics)) == len(works) and not (works and varies[-1]):
        return [curve.label for curve in curves]
    labels = []
    for work in works:
        varying_basics = [
            value or "data parallel" for value, is_varied in zip(basics(work), varies, strict=True) if is_varied
        ]
        namesakes = [other for other in works if basics(other) == basics(work)]
        labels.append(comma_joined([*varying_basics, short_difference(work, namesakes)]))
    return labels


def comma_joined(parts: Iterable[str | None]) -> str:
    """Return the parts with commas between them, leaving out those that are empty or None."""
    return ", ".join(part for part in parts if part)
