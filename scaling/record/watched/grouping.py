"""Which watched jobs form a curve together. Their batches say whether that is weak or strong scaling.

A job on one rank may be the baseline of several curves, and is then returned once for each.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from scaling.record.serial import digest
from scaling.record.store import Run
from scaling.record.work import has_comparable_parameters, work_of

BATCH_FIELDS = ("batch_size", "accumulation", "global_batch_size")
VARYING_TOLERANCE = 0.1  # Batches of varying size count as equal if their means differ by less than this share.


def as_curves_runs(runs: Sequence[Run]) -> list[Run]:
    """Return launches that ended well, with each watched job's spec set to that of every curve that it belongs to."""
    jobs = _with_lone_ranks_joined(_with_divided_cores_joined([run for run in runs if run.job]))
    arranged = [run for run in runs if not run.job]
    free = list(BATCH_FIELDS)
    if not all(has_comparable_parameters(job) for job in jobs):
        free.append("parameters")
    for family in _grouped(jobs, lambda job: _work_without(job, *free)):
        arranged += _weak_and_strong(family)
    return sorted(arranged, key=lambda run: run.spec.origin.created_unix_s)


def _with_divided_cores_joined(jobs: Sequence[Run]) -> list[Run]:
    """Return the jobs, with those that divide a node's cores among their ranks given the threads of the largest.

    Lightning does that by itself, so its threads differ at each count.
    """
    dividing = [job for job in jobs if _divides_the_cores(job)]
    joined = {}
    for alike in _grouped(dividing, lambda job: _work_without(job, "threads", *BATCH_FIELDS)):
        largest = max(alike, key=lambda job: max(job.spec.layout))
        for job in alike:
            if max(job.spec.layout) < max(largest.spec.layout):
                joined[job.name] = _with(job, threads=largest.spec.training.threads)
    return [joined.get(job.name, job) for job in jobs]


def _divides_the_cores(job: Run) -> bool:
    """Return whether each rank's threads are its equal part of the cores that the ranks of its node may use."""
    cores = job.result.ranks[0].environment.cores
    return job.spec.training.threads == max(1, cores // job.spec.layout[0])


def _with_lone_ranks_joined(jobs: Sequence[Run]) -> list[Run]:
    """Return the jobs, with each that has one rank on a node given the settings that only a launcher set apart.

    Many a script uses DDP or FSDP only from two replicas on, and torchrun limits the threads only from two ranks on.
    """
    joined = []
    for job in jobs:
        open_fields = _left_to_the_launcher(job)
        settings = []
        if open_fields:
            larger = [other for other in jobs if other.spec.gpus > job.spec.gpus]
            for other in larger:
                values = {name: getattr(other.spec.training, name) for name in open_fields}
                free = [*open_fields, *BATCH_FIELDS]
                if not has_comparable_parameters(other):
                    free.append("parameters")
                if values not in settings and _work_without(other, *free) == _work_without(job, *free):
                    settings.append(values)
        joined += [_with(job, **values) for values in settings] or [job]
    return joined


def _left_to_the_launcher(job: Run) -> list[str]:
    """Return those of the fields `strategy` and `threads` that a job had no say in."""
    rank = job.result.ranks[0]
    fields = []
    if job.spec.replicas == 1 and rank.workload.script and rank.workload.script.strategy is None:
        fields.append("strategy")
    if max(job.spec.layout) == 1 and "OMP_NUM_THREADS" not in rank.environment.variables:
        fields.append("threads")
    return fields


def _weak_and_strong(family: Sequence[Run]) -> list[Run]:
    """Return jobs that differ only in their counts and batches, as launches of weak and of strong scaling.

    Jobs at several counts with one global batch are strong scaling. A job is weak scaling if it is not that, or if a
    job with another number of replicas has the same batch on each.
    """
    arranged = []
    strong_names: set[str] = set()
    for same_total in _of_like_size(family, _global_batch):
        for curve in _strong_curves(same_total):
            largest = max(job.spec.training.micro_batch for job in curve)
            arranged += [_with(job, global_batch_size=_global_batch(curve[0]), batch_size=largest) for job in curve]
            strong_names.update(job.name for job in curve)
    for same_accumulation in _grouped(family, lambda job: job.spec.training.accumulation):
        for curve in _of_like_size(same_accumulation, lambda job: job.spec.training.micro_batch):
            adds_replicas = len({job.spec.replicas for job in curve}) > 1
            kept = curve if adds_replicas else [job for job in curve if job.name not in strong_names]
            arranged += [_with(job, batch_size=curve[0].spec.training.micro_batch) for job in kept]
    return arranged


def _strong_curves(jobs: list[Run]) -> list[list[Run]]:
    """Return the curves of strong scaling among jobs with one global batch.

    That is all of them, unless some at one count differ in how they split it. Then each curve keeps either its
    micro-batch, or its accumulation at 1.
    """
    splits = {(job.spec.gpus, job.spec.training.accumulation) for job in jobs}
    curves = [jobs]
    if len(splits) > len({gpus for gpus, _ in splits}):
        without_accumulation = [job for job in jobs if job.spec.training.accumulation == 1]
        curves = [without_accumulation, *_grouped(jobs, lambda job: job.spec.training.micro_batch)]
    return [curve for curve in curves if _has_several_counts(curve)]


def _of_like_size(jobs: Sequence[Run], size_of: Callable[[Run], int]) -> list[list[Run]]:
    """Group jobs by a number of samples, which must be equal or, where the batches vary, nearly so."""
    groups: list[list[Run]] = []
    for job in jobs:
        tolerance = VARYING_TOLERANCE if job.job and job.job.batches_vary else 0
        alike = [group for group in groups if abs(size_of(job) / size_of(group[0]) - 1) <= tolerance]
        if alike:
            alike[0].append(job)
        else:
            groups.append([job])
    return groups


def _grouped(jobs: Sequence[Run], key_of: Callable[[Run], object]) -> list[list[Run]]:
    groups: dict[object, list[Run]] = {}
    for job in jobs:
        groups.setdefault(key_of(job), []).append(job)
    return list(groups.values())


def _work_without(job: Run, *fields: str) -> str:
    """Return a hash of all that must be equal on one curve, apart from those fields. A cluster's drivers may differ."""
    work = work_of(job) | dict.fromkeys([*fields, "driver"])
    return digest(work)


def _global_batch(job: Run) -> int:
    training = job.spec.training
    return training.micro_batch * training.accumulation * job.spec.replicas


def _has_several_counts(jobs: Sequence[Run]) -> bool:
    return len({job.spec.gpus for job in jobs}) > 1


def _with(job: Run, **changes: Any) -> Run:
    return dataclasses.replace(job, spec=job.spec.but(**changes))
