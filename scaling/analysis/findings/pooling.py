"""Findings for a point whose launches were not as alike as averaging them assumes."""

from collections import defaultdict

from scaling.analysis.curves.figures import samples_per_s
from scaling.analysis.curves.intervals import ratio_interval, typical
from scaling.analysis.curves.labels import drivers_by_host
from scaling.analysis.curves.summary import Finding
from scaling.record.store import Run

DIFFERENT = 1.02  # and beyond the interval
DIFFERENT_WITHOUT_INTERVAL = 1.1


def pooling_findings(by_count: dict[int, list[Run]]) -> list[Finding]:
    return [*_mixed_layouts(by_count), *_mixed_drivers(by_count), *_baselines_differ(by_count[min(by_count)])]


def _mixed_layouts(by_count: dict[int, list[Run]]) -> list[Finding]:
    found = []
    for gpus, runs in sorted(by_count.items()):
        layouts = sorted({"+".join(map(str, run.spec.layout)) for run in runs})
        if len(layouts) > 1:
            message = (
                f"The launches of gpus={gpus} were spread over nodes in different ways ({' and '.join(layouts)}), and "
                "the point averages them. Keep each layout in a study of its own."
            )
            found.append(Finding("mixed_layouts", message))
    return found


def _mixed_drivers(by_count: dict[int, list[Run]]) -> list[Finding]:
    hosts = defaultdict(list)
    for host, drivers in sorted(drivers_by_host([run for runs in by_count.values() for run in runs]).items()):
        for driver in drivers - {None}:
            hosts[driver].append(host)
    if len(hosts) < 2:
        return []
    listed = "; ".join(f"{driver} on {', '.join(names)}" for driver, names in sorted(hosts.items()))
    message = (
        f"The nodes have different drivers ({listed}), so a part of the speedup may be the driver's. Tell the admin, "
        "or keep to one kind of node with cluster.constraint."
    )
    return [Finding("mixed_drivers", message)]


def _baselines_differ(baseline: list[Run]) -> list[Finding]:
    rates = defaultdict(list)
    for run in baseline:
        if run.spec.slurm_job_id:
            rates[run.spec.slurm_job_id].append(samples_per_s(run.result))
    if len(rates) < 2:
        return []
    slow, *_, fast = sorted(rates, key=lambda job: typical(rates[job]))
    ratio, interval = typical(rates[fast]) / typical(rates[slow]), ratio_interval(rates[fast], rates[slow])
    if ratio < (DIFFERENT if interval else DIFFERENT_WITHOUT_INTERVAL) or (interval and interval[0] <= 1):
        return []
    message = (
        f"The baseline was {ratio - 1:.0%} faster in job {fast} than in job {slow}, and every speedup rests on their "
        "mean. The nodes differ, or one was busy: try cluster.exclusive=true, or measure all counts in one allocation."
    )
    return [Finding("baselines_differ", message)]
