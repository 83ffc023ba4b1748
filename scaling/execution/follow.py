"""`cluster.wait=true`: following submitted jobs until they have ended."""

import time
from collections.abc import Sequence
from pathlib import Path

from scaling.console import say
from scaling.errors import Interrupted
from scaling.execution.progress import outcome_line
from scaling.execution.schedulers.protocol import Queue
from scaling.execution.signals import Stop, stop_on_signals
from scaling.record.jobs import Job, JobState
from scaling.record.store import load_runs

# The scheduler is asked less often as the wait grows.
PAUSE_SHARE = 1 / 30  # of the wait so far
MIN_PAUSE_S = 2.0
MAX_PAUSE_S = 30.0
SIGNAL_POLL_S = 0.2


def follow(queue: Queue, study_dir: Path, jobs: Sequence[Job]) -> None:
    """Wait until the jobs have ended, and print each change of state and each launch as it ends.

    After a signal, raise Interrupted and leave the jobs running.
    """
    slots = {spec.origin.slot for job in jobs for spec in job.launches}  # the ids of the jobs' launches
    shown_runs: set[str] = set()
    shown_states: dict[str, JobState] = {}
    start = time.monotonic()
    with stop_on_signals() as stop:
        while jobs and not stop.requested():
            states = queue.job_states(jobs)  # empty while the controller is away
            for run in load_runs(study_dir).launches:
                has_ended = run.spec.origin.slot in slots and run.result.status != "running"
                if has_ended and run.name not in shown_runs:
                    shown_runs.add(run.name)
                    say(f"[{len(shown_runs)}/{len(slots)}] {run.spec.title}: {outcome_line(run)}")
            for job in jobs:
                state = states.get(job.name)
                if state and state != shown_states.get(job.name):
                    shown_states[job.name] = state
                    say(f"Job {job.slurm_id}: {state.text}")
            if states and not any(state.alive for state in states.values()):
                break
            _pause(time.monotonic() - start, stop)
    if stop.signal_number:
        raise Interrupted(stop.signal_number)


def _pause(waited_s: float, stop: Stop) -> None:
    """Sleep until it is time to ask the scheduler again, or until a signal comes. A longer wait has longer pauses."""
    pause_s = min(MAX_PAUSE_S, max(MIN_PAUSE_S, PAUSE_SHARE * waited_s))
    wake_time = time.monotonic() + pause_s
    while time.monotonic() < wake_time and not stop.requested():
        time.sleep(SIGNAL_POLL_S)
