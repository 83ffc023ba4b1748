"""Findings for a point whose launches were not as alike as averaging them assumes."""

from collections import defaultdict
from collections.abc import Iterator

from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.intervals import ratio_interval, typical
from scaling.analysis.findings.codes import Finding, Remark
from scaling.analysis.findings.remedies import EXCLUSIVE, ByCount, remedies
from scaling.record.work import drivers_by_host

DIFFERENT = 1.02  # and beyond the interval
DIFFERENT_WITHOUT_INTERVAL = 1.1


def pooling_findings(by_count: ByCount) -> list[Remark]:
    return [*_overlapped(by_count), *_mixed_layouts(by_count), *_mixed_drivers(by_count), *_baselines_differ(by_count)]


def _overlapped(by_count: ByCount) -> Iterator[Remark]:
    """Any launch that is known to have been slowed is left out. These are CPU ranks whose cores went unrecorded."""
    runs = [run for runs in by_count.values() for run in runs]
    met = {}
    for run in runs:
        for window in (rank.window for rank in run.result.ranks):
            if window.neighbours and window.core_wait_s is None:
                met[run.name] = window.neighbours[0]
    if met:
        yield Finding.OVERLAPPED(count=len(met), launches=len(runs), other=min(met.values()))


def _mixed_layouts(by_count: ByCount) -> Iterator[Remark]:
    for gpus, runs in sorted(by_count.items()):
        if len(layouts := sorted({"+".join(map(str, run.spec.layout)) for run in runs})) > 1:
            yield Finding.MIXED_LAYOUTS(gpus=gpus, layouts=layouts)


def _mixed_drivers(by_count: ByCount) -> Iterator[Remark]:
    hosts = defaultdict(list)
    for host, drivers in sorted(drivers_by_host([run for runs in by_count.values() for run in runs]).items()):
        for driver in filter(None, drivers):
            hosts[driver].append(host)
    if len(hosts) > 1:
        yield Finding.MIXED_DRIVERS(hosts=dict(sorted(hosts.items())))


def _baselines_differ(by_count: ByCount) -> Iterator[Remark]:
    rates = defaultdict(list)
    for run in by_count[min(by_count)]:
        if run.spec.place.slurm_job_id:
            rates[run.spec.place.slurm_job_id].append(samples_per_s(run.result))
    if len(rates) < 2:
        return
    slow, *_, fast = sorted(rates, key=lambda job: typical(rates[job]))
    ratio, interval = typical(rates[fast]) / typical(rates[slow]), ratio_interval(rates[fast], rates[slow])
    if (ratio >= DIFFERENT and interval[0] > 1) if interval else ratio >= DIFFERENT_WITHOUT_INTERVAL:
        yield Finding.BASELINES_DIFFER(remedies(by_count, EXCLUSIVE), gain=ratio - 1, fast=fast, slow=slow)
