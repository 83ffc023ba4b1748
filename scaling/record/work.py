"""What makes two launches the same work. Curves, `resume` and the kept search for `batch_size=max` all go by this."""

import importlib.metadata
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from scaling.record.code import code_hash, file_hashes, source_files
from scaling.record.keys import declared
from scaling.record.secret_patterns import hidden
from scaling.record.secrets import numbering
from scaling.record.serial import digest
from scaling.record.spec import SAMPLE_RATE, Spec
from scaling.record.store import Run

Work = dict[str, Any]

SETTLED_LATER = ("batch_size", "accumulation", "precision", "threads", "loader_workers")  # by the nodes or the launch

OF_THE_PROBLEM = ("model", "data.fingerprint", "ddp.compression")


def specified(spec: Spec) -> Work:
    """The part of the work that a spec holds. The count, steps, warm-up, seed and hosts are no part of it."""
    training, data = spec.training, spec.training.data
    args = hidden(spec.model.args, numbering({}))  # the first release stored its secrets
    work: Work = {
        "model": spec.model.name,
        **{f"model.{key}": value for key, value in args.items()},
        "data": data and data.name,
        **{name: value for name, rules, value, _ in declared(training) if rules.splits_curves},
        "epochs": spec.timing.stopping.epochs,  # a whole pass pays for the loader's start, and fills its last batches
        "device": spec.device,
    }
    if training.guard.uploads:  # A tracker takes time in each step.
        work["guard.uploads"] = True
    if training.global_batch_size:
        work["accumulation"] = None
    if training.ddp.compression != "powersgd":
        work["ddp.powersgd_rank"] = None
    if data:
        work["data.cache"] = bool(data.decoded_file)
        work["data.utterances"] = data.utterances
        work["data.fingerprint"] = data.fingerprint
        work["data.buckets_s"] = [samples / SAMPLE_RATE for samples in data.bucket_samples]
    return work


def work_of(run: Run) -> Work:
    """With the part that only a launch can see."""
    facts, environments = run.result.ranks[0].workload, [rank.environment for rank in run.result.ranks]
    variables = [_nccl_variables(environment.variables) for environment in environments]
    return specified(run.spec) | {
        "code_hash": _agreed(rank.workload.code_hash for rank in run.result.ranks),
        "parameters": facts.parameters if not facts.script or facts.script.counted_whole else None,
        "optimizer": facts.optimizer,
        "device_name": _agreed(environment.device_name for environment in environments),
        **({"sandbox": True} if run.result.sandbox else {}),  # whatever name its GPUs were given
        "driver": _agreed(environment.driver for environment in environments),
        "torch": _agreed(environment.versions.get("torch") for environment in environments),
        **{name: _agreed(own.get(name) for own in variables) for name in sorted(set().union(*variables))},
    }


def asked(spec: Spec) -> Work:
    """The work as it was typed, with `auto` and `max`: the same for a draft and for its launch."""
    work, config = specified(spec), {"accumulation": 1} | spec.origin.config
    work |= {"label": spec.origin.label} if spec.origin.label else {}
    if goal := spec.timing.goal:
        work |= {"problem": problem_of(spec), "lr_search": goal.lr_search}
    return work | {key: config[key] for key in SETTLED_LATER if key in config and work[key] is not None}


def problem_of(spec: Spec) -> str:
    """What makes training runs at different batch sizes comparable."""
    goal = spec.timing.goal
    assert goal
    work = {key: value for key, value in specified(spec).items() if key.startswith(OF_THE_PROBLEM)}
    return digest([work, goal.target, goal.metric, goal.held_out, goal.lr_rule, goal.base_batch, goal.warmup_steps])


def setting_of(spec: Spec) -> str:
    return digest([asked(spec), spec.model.factory.rpartition(":")[2]])


def numbered(drafts: Sequence[Spec], earlier: Sequence[Spec]) -> list[Spec]:
    """Counts each point's launches on from the study's earlier ones."""
    in_order = sorted(earlier, key=lambda spec: spec.origin.repeat)
    last, specs = Counter({(setting_of(spec), spec.gpus): spec.origin.repeat for spec in in_order}), []
    for draft in drafts:
        last[draft.origin.setting, draft.gpus] += 1
        specs.append(draft.but(repeat=last[draft.origin.setting, draft.gpus]))
    return specs


def present_software() -> dict[str, str]:
    return {"torch": importlib.metadata.version("torch").partition("+")[0], **_nccl_variables(os.environ)}


def is_up_to_date(run: Run, draft: Spec) -> bool:
    """Whether the draft would run on the software and the code that this whole launch had."""
    first = run.result.ranks[0]
    torch = (first.environment.versions.get("torch") or "").partition("+")[0]
    software = run.spec.origin.software or {"torch": torch, **_nccl_variables(first.environment.variables)}
    # The files that its ranks loaded are exact. Where they are not on record, those that the source names stand in.
    loaded = first.workload.code_files if run.spec.model == draft.model else []
    code = code_hash(draft.model, loaded or source_files(draft.model))
    read = _read_files(run)
    return (software, first.workload.code_hash) == (draft.origin.software, code) and _agree(read, file_hashes(read))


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
        own[:] = sorted([*own, *later[1]], key=lambda run: run.spec.origin.created_unix_s)
        work["driver"] = _agreed(driver for drivers in drivers_by_host(own).values() for driver in drivers)
    groups = [split for group in groups for split in _by_read_files(*group)]
    return [split for group in groups for split in _by_label(*group)]


def _by_read_files(work: Work, runs: list[Run]) -> list[tuple[Work, list[Run]]]:
    """Split the launches wherever one file had two contents, which counts as an edit of the code.

    A file that only some of them read, such as one rank's list of shards, splits nothing.
    """
    versions: list[tuple[dict[str, str], list[Run]]] = []
    for run in runs:
        read = _read_files(run)
        version = next((version for version in reversed(versions) if _agree(version[0], read)), None)
        if version is None:
            version = {}, []
            versions.append(version)
        version[0].update(read)
        version[1].append(run)
    edited = [
        (work | {"code_hash": digest([work["code_hash"], _read_files(later[0])])}, later) for _, later in versions[1:]
    ]
    return [(work, versions[0][1]), *edited]


def _read_files(run: Run) -> dict[str, str]:
    return {path: content for rank in run.result.ranks for path, content in rank.workload.read_files.items()}


def _agree(hashes: Mapping[str, str], others: Mapping[str, str]) -> bool:
    return all(hashes[path] == others[path] for path in hashes.keys() & others.keys())


def _by_label(work: Work, runs: list[Run]) -> list[tuple[Work, list[Run]]]:
    """One label names all the launches of its work. Two say that they differ in something that we cannot see."""
    labels = dict.fromkeys(run.spec.origin.label for run in runs)
    if len(labels.keys() - {None}) < 2:
        return [(work, runs)]
    return [(work | {"label": label}, [run for run in runs if run.spec.origin.label == label]) for label in labels]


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


def _nccl_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """NCCL_DEBUG and its kin change only what is logged."""
    return {name: variables[name] for name in variables if name.startswith("NCCL_") and "NCCL_DEBUG" not in name}


def _agreed(values: Iterable[str | None]) -> str | None:
    """The ranks' common value, or all of their values."""
    return " + ".join(sorted({value for value in values if value is not None})) or None
