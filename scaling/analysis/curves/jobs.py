"""The figures of each watched job on its own."""

import dataclasses

from scaling.analysis.curves.breakdown import breakdown
from scaling.analysis.curves.figures import launch_figures, work_per_sample
from scaling.analysis.curves.points import startup_s
from scaling.analysis.curves.summary import WatchedJob
from scaling.analysis.findings.job_lags import slow_rank_of
from scaling.analysis.findings.stability import drift_of
from scaling.record.store import Run, Study


def watched_jobs(study: Study) -> list[WatchedJob]:
    """Return the state and the figures of each of a study's watched jobs, the oldest first."""
    return [_watched_job(run) for run in study.runs if run.job]


def _watched_job(run: Run) -> WatchedJob:
    """Return a watched job's state and, if it counts, its figures."""
    facts = run.job
    assert facts
    spec = run.spec
    job = WatchedJob(
        name=run.name,
        label=spec.origin.label,
        gpus=spec.gpus,
        nodes=spec.place.nodes,
        device=spec.device,
        state=facts.state,
        reason=facts.reason,
        steps=facts.steps_done,
        stall=facts.stall,
    )
    if run.result.status != "ok":
        return job
    figures = launch_figures(run.result)
    tokens_per_sample = work_per_sample([run], spec.model.per_sample).get("tokens")
    step = breakdown(run)
    assert step  # Every watched step has its marks.
    slow = slow_rank_of(run)
    return dataclasses.replace(
        job,
        samples_per_s=figures.samples_per_s,
        tokens_per_s=tokens_per_sample * figures.samples_per_s if tokens_per_sample else None,
        step_s=figures.step_s,
        startup_s=startup_s(run),
        parts_s={part: share * step.step_s for part, share in step.shares().items()},
        phases_s=step.phases_s,
        slow_rank=slow.rank if slow else None,
        slow_host=slow.host if slow else None,
        drift=drift_of(run) - 1,
        pauses=facts.pauses,
        creep=facts.creep,
    )
