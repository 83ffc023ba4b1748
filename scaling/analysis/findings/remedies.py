"""Overrides to try. One is offered only if the config would take it at every count, and it would change something."""

from collections.abc import Mapping, Sequence
from typing import Any

from scaling.analysis.findings.codes import Remedy
from scaling.errors import UsageError
from scaling.record.keys import show
from scaling.record.rules import overridden, values_of
from scaling.record.script import PLACEHOLDERS
from scaling.record.spec import Spec
from scaling.record.store import Run

ByCount = Mapping[int, Sequence[Run]]

TRACE, EXCLUSIVE = {"profile": True}, {"cluster.exclusive": True}


def remedies(by_count: ByCount, *candidates: Mapping[str, Any]) -> list[Remedy]:
    specs = [runs[-1].spec for runs in by_count.values()]
    return [
        tuple(f"{key}={show(value)}" for key, value in overrides.items())
        for overrides in candidates
        if all(_accepts(spec, overrides) for spec in specs) and any(_changes(spec, overrides) for spec in specs)
    ]


def more_launches(by_count: ByCount) -> dict[str, Any]:
    """Under resume, `repeats` is the launches that each count should have in all."""
    had = (max(len(runs), runs[-1].spec.origin.config.get("repeats", 1)) for runs in by_count.values())
    return {"repeats": min(1000, max(3, 2 * max(had))), "resume": True}


def feeding(by_count: ByCount, spec: Spec) -> dict[str, Any]:
    cache = [{"data.cache": True}] if spec.training.data and not spec.training.data.decoded_file else []
    found = remedies(by_count, {"loader_workers": max(2, 2 * spec.training.loader_workers)}, *cache)
    return {"remedies": found, "script": spec.model.is_script and not found}


def sending_less(by_count: ByCount, spec: Spec) -> list[Remedy]:
    training, total = spec.training, spec.training.global_batch_size
    compression = {"ddp.compression": "fp16" if training.ddp.compression == "none" else "powersgd"}
    more = {"global_batch_size": 4 * total} if total else {"accumulation": 4 * training.accumulation}
    return remedies(by_count, compression, more)


def _accepts(spec: Spec, overrides: Mapping[str, Any]) -> bool:
    try:
        overridden(spec, overrides)
    except UsageError:
        return False
    return True


def _changes(spec: Spec, overrides: Mapping[str, Any]) -> bool:
    settled = values_of(spec)
    return any(
        _takes_effect(spec, key) and value != settled.get(key) and not spec.says(key, value)
        for key, value in overrides.items()
    )


def _takes_effect(spec: Spec, key: str) -> bool:
    if key.startswith("cluster."):  # these shape the jobs that we submit, and no allocation of the user's own
        return bool(spec.origin.slot)
    if spec.model.is_script and key in PLACEHOLDERS:  # it learns of these only through its command
        names = [key, "batch_size", "accumulation"] if key == "global_batch_size" else [key]
        return any(f"{{{name}}}" in spec.model.args["command"] for name in names)
    return True
