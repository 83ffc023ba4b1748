"""Findings for a point whose launches were not as alike as averaging them assumes."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.intervals import geometric_mean, ratio_interval
from scaling.analysis.findings.remedies import EXCLUSIVE, ByCount, remedies
from scaling.analysis.phrases import either_of, joined
from scaling.analysis.remarks import Finding
from scaling.record.store import Run
from scaling.record.work import drivers_by_host

# The ratio of two jobs' rates from which they are said to differ.
MIN_RATIO = 1.02  # It must also be beyond the noise.
MIN_RATIO_WITHOUT_INTERVAL = 1.1


@dataclass(frozen=True)
class Overlapped(Finding):
    """Launches ran beside another one, and may have shared their cores with it."""

    code = "overlapped"

    overlapped: int
    launches: int
    neighbour: str

    def text(self) -> str:
        return (
            f"{self.overlapped} of {self.launches} launches ran beside another launch, such as {self.neighbour}, and "
            "it is not on record whether there were cores for both. Measure again in a new study."
        )


@dataclass(frozen=True)
class MixedLayouts(Finding):
    """The launches of one count were spread over nodes in different ways."""

    code = "mixed_layouts"

    gpus: int
    layouts: Sequence[str]

    def text(self) -> str:
        return (
            f"The launches of gpus={self.gpus} were spread over nodes in different ways "
            f"({joined(self.layouts, ' and ')}), and the point averages them. Keep each layout in a study of its own."
        )


@dataclass(frozen=True)
class MixedDrivers(Finding):
    """The nodes of one curve have different GPU drivers."""

    code = "mixed_drivers"

    hosts_by_driver: Mapping[str, Sequence[str]]

    def text(self) -> str:
        drivers = "; ".join(f"{driver} on {joined(hosts)}" for driver, hosts in self.hosts_by_driver.items())
        return (
            f"The nodes have different drivers ({drivers}), so a part of the speedup may be the driver's. Tell the "
            "admin, or keep to one kind of node."
        )


@dataclass(frozen=True)
class BaselinesDiffer(Finding):
    """The baseline's rate differs between two SLURM jobs."""

    code = "baselines_differ"

    faster_by: float
    fast_job: str
    slow_job: str

    def text(self) -> str:
        text = (
            f"The baseline was {self.faster_by:.0%} faster in job {self.fast_job} than in job {self.slow_job}, and "
            "every speedup rests on their mean. The nodes differ, or one was busy:"
        )
        if self.remedies:
            text += f" try {either_of(self.remedies)}, or"
        return f"{text} measure all counts in one allocation."


def pooling_findings(by_count: ByCount) -> list[Finding]:
    """Return a finding for each way in which the launches of a curve were unlike each other."""
    runs = list(itertools.chain.from_iterable(by_count.values()))
    return [*_overlapped(runs), *_mixed_layouts(by_count), *_mixed_drivers(runs), *_baselines_differ(by_count)]


def _overlapped(runs: Sequence[Run]) -> Iterator[Finding]:
    """Yield a finding if launches ran at the same time as another launch, and may have competed with it for CPU cores.

    That is the case where their time spent waiting for a core was not recorded. A launch that is known to have been
    slowed does not get here, since it is left out of the curve.
    """
    neighbour_by_launch = {}
    for run in runs:
        for rank in run.result.ranks:
            if rank.window.neighbours and rank.window.core_wait_s is None:
                neighbour_by_launch[run.name] = rank.window.neighbours[0]
    if neighbour_by_launch:
        yield Overlapped(len(neighbour_by_launch), launches=len(runs), neighbour=min(neighbour_by_launch.values()))


def _mixed_layouts(by_count: ByCount) -> Iterator[Finding]:
    """Yield a finding for each count whose launches were spread over nodes in different ways."""
    for gpus, runs in sorted(by_count.items()):
        layouts = sorted({joined(run.spec.layout, "+") for run in runs})
        if len(layouts) > 1:
            yield MixedLayouts(gpus, layouts)


def _mixed_drivers(runs: Sequence[Run]) -> Iterator[Finding]:
    """Yield a finding if the launches ran under more than one GPU driver."""
    hosts_by_driver = defaultdict(list)
    for host, drivers in sorted(drivers_by_host(runs).items()):
        for driver in drivers:
            if driver:
                hosts_by_driver[driver].append(host)
    if len(hosts_by_driver) > 1:
        yield MixedDrivers(dict(sorted(hosts_by_driver.items())))


def _baselines_differ(by_count: ByCount) -> Iterator[Finding]:
    """Yield a finding if the baseline was clearly faster in one SLURM job than in another."""
    rates_by_job = defaultdict(list)
    for run in by_count[min(by_count)]:
        if run.spec.place.slurm_job_id:
            rates_by_job[run.spec.place.slurm_job_id].append(samples_per_s(run.result))
    if len(rates_by_job) < 2:
        return
    slow_job, *_, fast_job = sorted(rates_by_job, key=lambda job: geometric_mean(rates_by_job[job]))
    ratio = geometric_mean(rates_by_job[fast_job]) / geometric_mean(rates_by_job[slow_job])
    interval = ratio_interval(rates_by_job[fast_job], rates_by_job[slow_job])
    if interval:
        low, _high = interval
        differ = ratio >= MIN_RATIO and low > 1
    else:
        differ = ratio >= MIN_RATIO_WITHOUT_INTERVAL
    if differ:
        yield BaselinesDiffer(ratio - 1, fast_job, slow_job, remedies=remedies(by_count, EXCLUSIVE))
