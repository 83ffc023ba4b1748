"""What makes two launches the same work. Curves, `resume` and the kept search for `batch_size=max` all go by this."""

import importlib.metadata
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from scaling.record import migrations
from scaling.record.code import code_hash, file_hashes, source_files
from scaling.record.keys import declared
from scaling.record.layout import label_of
from scaling.record.result import nccl_settings
from scaling.record.serial import digest
from scaling.record.spec import SAMPLE_RATE, Spec
from scaling.record.store import Run

Work = dict[str, Any]  # all that must be equal for two launches to be on one curve, by dotted name

SETTLED_LATER = ("batch_size", "accumulation", "precision", "threads", "loader_workers")  # by the nodes or the launch

PROBLEM_PREFIXES = ("model", "data.fingerprint", "ddp.compression")  # of the keys that change what is learnt


class WorkGroup(NamedTuple):
    """The launches of one curve, and the work that they share."""

    work: Work
    runs: list[Run]


def specified(spec: Spec) -> Work:
    """Return the part of a launch's work that its spec holds: the model, the data and the training keys.

    The work is a dict of all that must be equal for two launches to be on one scaling curve. The count of GPUs, the
    steps, warm-up, seed and hosts are no part of it.
    """
    training = spec.training
    data = training.data
    args = migrations.model_args(spec.model)
    work: Work = {
        "model": spec.model.name,
        **{f"model.{key}": value for key, value in args.items()},
        "data": data.name if data else None,
        **{key.name: key.value for key in declared(training) if key.rules.splits_curves},
        "epochs": spec.timing.stopping.epochs,  # a whole pass pays for the loader's start, and fills its last batches
        "device": spec.device,
        **spec.place.runtime.changed_keys(),
    }
    if training.guard.uploads:  # A tracker takes time in each step.
        work["guard.uploads"] = True
    if training.global_batch_size:  # Accumulation then differs by count, within one curve.
        work["accumulation"] = None
    if training.ddp.compression != "powersgd":  # PowerSGD's rank then has no effect.
        work["ddp.powersgd_rank"] = None
    if data:
        work["data.cache"] = bool(data.decoded_file)
        work["data.utterances"] = data.utterances
        work["data.fingerprint"] = data.fingerprint
        work["data.buckets_s"] = [samples / SAMPLE_RATE for samples in data.bucket_samples]
    return work


def work_of(run: Run) -> Work:
    """Return the work of a launch that ended well: what its spec holds, and the code and hardware that it saw.

    The work is a dict of all that must be equal for two launches to be on one scaling curve. Where the ranks differ in
    something, their values are joined into one text.
    """
    ranks = run.result.ranks
    environments = [rank.environment for rank in ranks]
    work = specified(run.spec)
    work["code_hash"] = _joined(rank.workload.code_hash for rank in ranks)
    work["parameters"] = migrations.whole_parameters(ranks[0].workload)
    work["optimizer"] = ranks[0].workload.optimizer
    work["device_name"] = _joined(environment.device_name for environment in environments)
    if run.result.sandbox:  # Simulated GPUs never share a curve with real ones, whatever their name.
        work["sandbox"] = True
    work["driver"] = _joined(environment.driver for environment in environments)
    work["torch"] = _joined(environment.versions.get("torch") for environment in environments)
    variables_by_rank = [environment.nccl_variables for environment in environments]
    for name in sorted(set().union(*variables_by_rank)):
        work[name] = _joined(variables.get(name) for variables in variables_by_rank)
    return work


def asked(spec: Spec) -> Work:
    """Return a launch's work as the user asked for it, with `auto` and `max` in place of what those became.

    The work is a dict of all that must be equal for two launches to be on one scaling curve. In this form it is the
    same before and after the launch.
    """
    work = specified(spec)
    if spec.origin.label:
        work["label"] = spec.origin.label
    if spec.model.ranks_per_replica:
        work["model.ranks_per_replica"] = spec.model.ranks_per_replica
    if spec.timing.goal:
        work["problem"] = problem_of(spec)
        work["lr_search"] = spec.timing.goal.lr_search
    config = migrations.stored_config(spec)
    for key in SETTLED_LATER:  # The spec has what these keys became, and its config has what the user typed.
        if key in config and work[key] is not None:  # None marks a key that is no part of this work.
            work[key] = config[key]
    return work


def problem_of(spec: Spec) -> str:
    """Return a hash of the model, data and goal of a `scaling.converge` launch. Equal hashes can be compared."""
    goal = spec.timing.goal
    assert goal
    work = {key: value for key, value in specified(spec).items() if key.startswith(PROBLEM_PREFIXES)}
    if goal.mode == "max":
        work["converge.mode"] = goal.mode
    return digest([work, goal.target, goal.metric, goal.held_out, goal.lr_rule, goal.base_batch, goal.warmup_steps])


def setting_of(spec: Spec) -> str:
    """Return a hash of what the user asked a launch to do, apart from its count of GPUs and its repeat."""
    return digest([asked(spec), spec.model.function])


def numbered(drafts: Sequence[Spec], earlier: Sequence[Spec]) -> list[Spec]:
    """Return the specs of new launches, `drafts`, each with the number of its repeat.

    Repeats count from 1 for each setting (a hash of the work) and count of GPUs, and go on from the `earlier` launches.
    """
    last_repeat: Counter[tuple[str, int]] = Counter()
    for spec in earlier:
        point = (setting_of(spec), spec.gpus)
        last_repeat[point] = max(last_repeat[point], spec.origin.repeat)
    specs = []
    for draft in drafts:
        point = (draft.origin.setting, draft.gpus)
        last_repeat[point] += 1
        specs.append(draft.but(repeat=last_repeat[point]))
    return specs


def present_software() -> dict[str, str]:
    """Return the software that ranks have in this process's own environment."""
    return software_of(importlib.metadata.version("torch"))


def software_of(torch_version: str) -> dict[str, str]:
    """Return a version of torch, without a suffix such as +cu126, and this process's NCCL variables."""
    return {"torch": torch_version.partition("+")[0], **nccl_settings(os.environ)}


def is_up_to_date(run: Run, draft: Spec) -> bool:
    """Return whether a planned launch, `draft`, would have the software, code and settings files that `run` had."""
    rank = run.result.ranks[0]
    software = draft.origin.software  # A login node cannot always look into the ranks' container.
    if software and migrations.stored_software(run.spec, rank) != software:
        return False
    # For the very same model, hash the files that the run's ranks loaded. Otherwise go by the imports in the source.
    if run.spec.model == draft.model:
        present_hash = code_hash(draft.model, migrations.code_files(rank.workload, draft.model))
    else:
        present_hash = code_hash(draft.model, source_files(draft.model))
    read_files = _hashes_of_files_read(run)
    return present_hash == rank.workload.code_hash and _hashes_agree(read_files, file_hashes(read_files))


def by_work(runs: Iterable[Run]) -> list[WorkGroup]:
    """Sort launches that ended well into curves, and return those in the order of their first launches.

    A curve is a set of launches of the same work, at any counts of GPUs. Launches that differ only in their nodes'
    drivers stay together. Those that read different contents from a file, or that the user labelled differently, are
    kept apart, as are different layouts at one count.
    """
    groups = []
    for group in _join_mixed_nodes(_join_unlike_parameters(_by_equal_work(runs))):
        for version in _by_read_files(group):
            for labelled in _by_label(version):
                groups += _by_layout(labelled)
    return groups


def has_comparable_parameters(run: Run) -> bool:
    """Return whether a launch's number of parameters is known, and would be the same at any count.

    It need not be if each rank brings experts of its own.
    """
    layout = run.result.ranks[0].layout
    return layout.knows_parameters and layout.ep == 1


def _join_unlike_parameters(groups: list[WorkGroup]) -> list[WorkGroup]:
    """Return the groups, with those joined that are at different counts and differ only in incomparable parameters."""
    for first, second in itertools.combinations(groups, 2):
        runs = sorted(first.runs + second.runs, key=lambda run: run.spec.origin.created_unix_s)
        comparable = [group for group in (first, second) if any(map(has_comparable_parameters, group.runs))]
        is_same_otherwise = (first.work | {"parameters": None}) == (second.work | {"parameters": None})
        if len(comparable) < 2 and is_same_otherwise and _counts(first.runs).isdisjoint(_counts(second.runs)):
            smallest = min(comparable or (first, second), key=lambda group: min(_counts(group.runs)))
            joined = WorkGroup(smallest.work, runs)
            remaining = [joined if group is first else group for group in groups if group is not second]
            return _join_unlike_parameters(remaining)
    return groups


def _by_layout(group: WorkGroup) -> list[WorkGroup]:
    """Split a group of launches by their layouts, if some count has several. Add the layout to each group's work.

    Otherwise the script's layout is fixed or follows the count, and its launches are one curve.
    """
    runs_by_label = defaultdict(list)
    for run in group.runs:
        runs_by_label[run.result.ranks[0].layout.label].append(run)
    points = sum(len(_counts(runs)) for runs in runs_by_label.values())
    if points == len(_counts(group.runs)):
        return [_with_layout(group.work, group.runs)]
    return [_with_layout(group.work, runs) for runs in runs_by_label.values()]


def _with_layout(work: Work, runs: list[Run]) -> WorkGroup:
    """Return the launches of one curve with their layout in the work, unless that is plain data parallelism."""
    label = label_of([run.result.ranks[0].layout for run in runs])
    if label is None:
        return WorkGroup(work, runs)
    work = work | {"layout": label}
    replicas = {run.result.replicas for run in runs}
    if len(replicas) == 1 and len(_counts(runs)) > 1 and not work["global_batch_size"]:
        # More ranks divide the same batch, which is strong scaling.
        work["global_batch_size"] = work["batch_size"] * work["accumulation"] * replicas.pop()
    return WorkGroup(work, runs)


def _counts(runs: Sequence[Run]) -> set[int]:
    return {run.spec.gpus for run in runs}


def _by_equal_work(runs: Iterable[Run]) -> list[WorkGroup]:
    """Group the launches whose work is exactly the same."""
    groups: list[WorkGroup] = []
    for run in runs:
        work = work_of(run)
        group = next((group for group in groups if group.work == work), None)
        if group is None:
            groups.append(WorkGroup(work, [run]))
        else:
            group.runs.append(run)
    return groups


def _join_mixed_nodes(groups: list[WorkGroup]) -> list[WorkGroup]:
    """Return the groups, with those joined that differ only because a cluster's nodes have different drivers."""
    for first, second in itertools.combinations(groups, 2):
        if _only_nodes_differ(first, second):
            runs = sorted(first.runs + second.runs, key=lambda run: run.spec.origin.created_unix_s)
            joined = WorkGroup(first.work | {"driver": _joined(_drivers(runs))}, runs)
            remaining = [joined if group is first else group for group in groups if group is not second]
            return _join_mixed_nodes(remaining)  # The joined group may now match another.
    return groups


def _by_read_files(group: WorkGroup) -> list[WorkGroup]:
    """Split a group of launches wherever they read different contents from one file, such as a config.

    That counts as an edit of the code, so each later version gets a new `code_hash`. A file that only some of the
    launches read, such as one rank's list of shards, splits nothing.
    """
    versions: list[_CodeVersion] = []
    for run in group.runs:
        hashes = _hashes_of_files_read(run)
        matching = [version for version in versions if _hashes_agree(version.hashes, hashes)]
        if matching:
            matching[-1].hashes.update(hashes)
            matching[-1].runs.append(run)
        else:
            versions.append(_CodeVersion(hashes, [run]))
    groups = [WorkGroup(group.work, versions[0].runs)]
    for version in versions[1:]:
        edited_hash = digest([group.work["code_hash"], _hashes_of_files_read(version.runs[0])])
        groups.append(WorkGroup(group.work | {"code_hash": edited_hash}, version.runs))
    return groups


class _CodeVersion(NamedTuple):
    """Launches that agree on the contents of the files that they read."""

    hashes: dict[str, str]  # by path
    runs: list[Run]


def _hashes_of_files_read(run: Run) -> dict[str, str]:
    """Return the hash of each small text file that any rank of the launch read, by its path."""
    hashes: dict[str, str] = {}
    for rank in run.result.ranks:
        hashes |= rank.workload.read_files
    return hashes


def _hashes_agree(hashes: Mapping[str, str], others: Mapping[str, str]) -> bool:
    """Return whether each path that is in both mappings has the same hash in both."""
    return all(hashes[path] == others[path] for path in hashes.keys() & others.keys())


def _by_label(group: WorkGroup) -> list[WorkGroup]:
    """Split a group of launches by the labels that the user gave them, if there are two or more different labels.

    A single label is taken to name the whole group. Two say that the launches differ in something that we cannot see.
    """
    runs_by_label = defaultdict(list)
    for run in group.runs:
        runs_by_label[run.spec.origin.label].append(run)
    if len(runs_by_label.keys() - {None}) < 2:
        return [group]
    return [WorkGroup(group.work | {"label": label}, runs) for label, runs in runs_by_label.items()]


def drivers_by_host(runs: Sequence[Run]) -> dict[str, set[str | None]]:
    """Return the versions of the GPU driver that these launches saw on each host."""
    drivers = defaultdict(set)
    for run in runs:
        for rank in run.result.ranks:
            drivers[rank.environment.host].add(rank.environment.driver)
    return drivers


def _drivers(runs: Sequence[Run]) -> set[str | None]:
    """Return the versions of the GPU driver that these launches saw on any host."""
    return set().union(*drivers_by_host(runs).values())


def _only_nodes_differ(first: WorkGroup, second: WorkGroup) -> bool:
    """Return whether two groups of launches differ only because the cluster's nodes have different GPU drivers.

    Such groups belong on one curve. Return False if the driver seems to have been upgraded between them, since that
    makes a before and an after.
    """
    differ_beyond_driver = (first.work | {"driver": None}) != (second.work | {"driver": None})
    if differ_beyond_driver:
        return False
    first_drivers = drivers_by_host(first.runs)
    second_drivers = drivers_by_host(second.runs)
    common_hosts = first_drivers.keys() & second_drivers.keys()
    a_host_was_upgraded = any(first_drivers[host].isdisjoint(second_drivers[host]) for host in common_hosts)
    if a_host_was_upgraded:
        return False
    if _drivers(first.runs) & _drivers(second.runs):  # One driver was in use for both groups.
        return True
    # With no driver in common, measuring the same counts again suggests a test of an upgrade.
    first_counts = _counts(first.runs)
    second_counts = _counts(second.runs)
    is_measured_again = first_counts <= second_counts or second_counts <= first_counts
    return not is_measured_again


def _joined(values: Iterable[str | None]) -> str | None:
    """Return the distinct values, sorted and joined by " + ", leaving out None. Return None if none remain."""
    distinct = {value for value in values if value is not None}
    return " + ".join(sorted(distinct)) or None
