"""Which launches did the same work, and so belong on one curve, and what to call each curve."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from scaling.data.clips import SAMPLE_RATE
from scaling.record.store import Run

Work = dict[str, Any]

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


def work_of(run: Run) -> Work:
    """All that splits a curve. The count, steps, warm-up, seed and hosts do not."""
    spec, ranks = run.spec, run.result.ranks
    work: Work = {
        "model": spec.model.name,
        **{f"model.{key}": value for key, value in spec.model.args.items()},
        "code_hash": _agreed(rank.workload.code_hash for rank in ranks),
        "parameters": None if (seen := ranks[0].workload.script) and seen.sharded else ranks[0].workload.parameters,
        "optimizer": ranks[0].workload.optimizer,
        "data": spec.data.name if spec.data else None,
        "batch_size": spec.batch_size,
        "global_batch_size": spec.global_batch_size,
        "accumulation": None if spec.global_batch_size else spec.accumulation,
        "epochs": spec.stopping.epochs,  # a whole pass pays for the loader's start, and fills its last batches up
        "precision": spec.precision,
        "threads": spec.threads,
        "loader_workers": spec.loader_workers,
        **{f"ddp.{key}": value for key, value in vars(spec.ddp).items()},
        "ddp.powersgd_rank": spec.ddp.powersgd_rank if spec.ddp.compression == "powersgd" else None,
        **{f"tune.{key}": value for key, value in vars(spec.tune).items()},
        "device": spec.device,
        "device_name": _agreed(rank.environment.device_name for rank in ranks),
        "driver": _agreed(rank.environment.driver for rank in ranks),
        "torch": _agreed(rank.environment.versions.get("torch") for rank in ranks),
    }
    if spec.data:
        work["data.cache"] = bool(spec.data.decoded_file)
        work["data.utterances"] = spec.data.utterances
        work["data.fingerprint"] = spec.data.fingerprint
        work["data.buckets_s"] = [samples / SAMPLE_RATE for samples in spec.data.bucket_samples]
    for name in sorted({name for rank in ranks for name in rank.environment.variables}):
        if splits_a_curve(name):
            work[name] = _agreed(rank.environment.variables.get(name) for rank in ranks)
    return work


def by_work(runs: Iterable[Run]) -> list[tuple[Work, list[Run]]]:
    """The launches of each curve, in the order of their first."""
    groups: list[tuple[Work, list[Run]]] = []
    for run in runs:
        work = work_of(run)
        if (own := next((own for other, own in groups if other == work), None)) is None:
            groups.append((work, own := []))
        own.append(run)
    while pair := next((pair for pair in itertools.combinations(groups, 2) if _only_nodes_differ(*pair)), None):
        (work, own), later = pair
        groups.remove(later)
        own[:] = sorted([*own, *later[1]], key=lambda run: run.spec.created_unix_s)
        work["driver"] = _agreed(driver for drivers in drivers_by_host(own).values() for driver in drivers)
    return groups


def drivers_by_host(runs: Sequence[Run]) -> dict[str, set[str | None]]:
    drivers = defaultdict(set)
    for rank in (rank for run in runs for rank in run.result.ranks):
        drivers[rank.environment.host].add(rank.environment.driver)
    return drivers


def _only_nodes_differ(one: tuple[Work, list[Run]], other: tuple[Work, list[Run]]) -> bool:
    """A cluster's nodes may have different drivers at one time. An upgrade, though, makes a before and an after: a host
    is seen with another driver, or the same counts are measured again with none of the earlier ones.
    """
    if {**one[0], "driver": None} != {**other[0], "driver": None}:
        return False
    ours, theirs = drivers_by_host(one[1]), drivers_by_host(other[1])
    if any(ours[host].isdisjoint(theirs[host]) for host in ours.keys() & theirs.keys()):
        return False
    counts, other_counts = ({run.spec.gpus for run in runs} for _, runs in (one, other))
    share_a_driver = bool(set().union(*ours.values()) & set().union(*theirs.values()))
    return share_a_driver or not (counts <= other_counts or other_counts <= counts)


def is_script(work: Work) -> bool:
    return "model.command" in work and "model.check_batch" in work


def splits_a_curve(variable: str) -> bool:
    return variable.startswith("NCCL_") and not variable.startswith("NCCL_DEBUG")  # those change only what is logged


def differing_fields(work: Work, other: Work) -> list[str]:
    fields = [field for field in {**work, **other} if work.get(field) != other.get(field)]

    def explained(field: str) -> bool:
        causes = [cause for pattern, causes in FOLLOWS_FROM.items() if _matches(field, pattern) for cause in causes]
        return any(_matches(name, cause) for name in fields for cause in causes)

    return [field for field in fields if not explained(field)]


def differences(work: Work, other: Work) -> str:
    """As in "batch_size (20 against 10)". Empty where there is none."""
    fields = differing_fields(work, other)
    return ", ".join(f"{field} ({show(work.get(field))} against {show(other.get(field))})" for field in fields)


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


def show(value: Any) -> str:
    """As it would be typed in an override."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _matches(field: str, pattern: str) -> bool:
    return field.startswith(pattern) if pattern.endswith(".") else field == pattern


def _agreed(values: Iterable[str | None]) -> str | None:
    """The ranks' common value, or all of their values."""
    return " + ".join(sorted({value for value in values if value is not None})) or None
