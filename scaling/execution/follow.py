"""`cluster.wait=true`: following submitted jobs until they have ended."""

import time
from collections.abc import Sequence
from pathlib import Path

from scaling.console import say
from scaling.errors import Interrupted
from scaling.execution.schedulers.slurm import commands as slurm
from scaling.execution.signals import stop_on_signals
from scaling.execution.sweep import outcome_line
from scaling.record.jobs import Job, JobState
from scaling.record.store import load_runs

SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 2.0, 30.0  # squeue is asked less often as the wait grows


def follow(study_dir: Path, jobs: Sequence[Job]) -> None:
    """Prints each change of state and each launch as it ends."""
    slots = {spec.origin.slot for job in jobs for spec in job.launches}
    shown: set[str] = set()
    states: dict[str, JobState] = {}
    start = time.monotonic()
    with stop_on_signals() as stop:
        while jobs and not stop.requested():
            answer = slurm.job_states(jobs)  # empty while the controller is away
            for run in load_runs(study_dir).launches:
                if run.spec.origin.slot in slots and run.result.status != "running" and run.name not in shown:
                    shown.add(run.name)
                    say(f"[{len(shown)}/{len(slots)}] {run.spec.title}: {outcome_line(run)}")
            for job in jobs:
                if job.name in answer and answer[job.name] != states.get(job.name):
                    states[job.name] = answer[job.name]
                    say(f"Job {job.slurm_id}: {states[job.name].text}")
            if answer and not any(state.alive for state in answer.values()):
                break
            wake = time.monotonic() + min(LONGEST_PAUSE_S, max(SHORTEST_PAUSE_S, (time.monotonic() - start) / 30))
            while time.monotonic() < wake and not stop.requested():
                time.sleep(0.2)
    if stop.signal_number:
        raise Interrupted(stop.signal_number)
