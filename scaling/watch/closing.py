"""What `scaling.watch` says when its command has exited: what was recorded, or why nothing was."""

import contextlib
from collections.abc import Sequence

from scaling.paths import summarize_command
from scaling.record.serial import RecordError, load
from scaling.record.spec import count_of
from scaling.record.watched.log import NO_ID, RankLog, job_folders, trace_path
from scaling.record.watched.nothing import why_nothing_was_recorded
from scaling.watch.session import Session


def closing_lines(session: Session, command: Sequence[str], started_unix_s: float) -> list[str]:
    """Return a line on the jobs that this command has run, or the reason and the way out if it recorded none."""
    logs = _first_logs(session, started_unix_s)
    if not logs:
        watch_id = _id_of_traces(session, started_unix_s)
        has_stopped_early = trace_path(session.study_dir, watch_id, "stopped").exists()
        if has_stopped_early or not session.hook.is_dir():  # A rank has said so, or the user has deleted the study.
            return []
        if trace_path(session.study_dir, watch_id, "step").exists():  # Rank 0 is under another srun task.
            return []
        return [why_nothing_was_recorded(session.study_dir, watch_id, session.hook, command)]
    jobs = [f"{log.position.steps_done:,} steps on {count_of(log.world_size, log.training.device)}" for log in logs]
    return [f"recorded {', and '.join(jobs)}. For the answer: {summarize_command(session.study_dir)}"]


def _id_of_traces(session: Session, started_unix_s: float) -> str:
    """Return the id in the names of this command's traces. A cleaned environment may have kept only PYTHONPATH."""
    with contextlib.suppress(OSError):
        if trace_path(session.study_dir, NO_ID, "torch").stat().st_mtime > started_unix_s:
            return NO_ID
    return session.watch_id


def _first_logs(session: Session, started_unix_s: float) -> list[RankLog]:
    """Return the file of rank 0 of each job that began under this command."""
    logs = []
    for folder in job_folders(session.study_dir):
        with contextlib.suppress(RecordError):
            log = load(folder / "0.json", RankLog)
            lost_its_id = log.watch_id == NO_ID and log.began_unix_s > started_unix_s  # as in a cleaned environment
            if log.watch_id == session.watch_id or lost_its_id:
                logs.append(log)
    return logs
