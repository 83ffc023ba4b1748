"""Whether a watched job still runs and, if it has stopped stepping, where its ranks are."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from scaling.record.watched.facts import RankPlace, Stall
from scaling.record.watched.log import RankLog, StepRow, rows_of, trace_path

MISSED_WRITES = 3  # A rank that has missed this many writes, and some seconds more, is silent.
FROZEN_S = 3.0  # by the other ranks' clocks
GONE_S = 60.0  # by ours. A shared file system may show a file this late
MIN_STALL_S = 5.0
STALL_STEPS = 10  # A stall is this many times as long as a usual step,
STALL_PAUSES = 2  # and this many times as long as the longest pause so far.


def state_of(logs: Sequence[RankLog], study_dir: Path, stall: Stall | None) -> tuple[str, str | None]:
    """Return a job's state, and the reason if it failed or its recording ended early."""
    if any(_is_alive(log, study_dir) for log in logs):
        return ("stalled" if stall else "running"), None
    for ending in ("failed", "unrecorded"):
        ended_so = [log for log in logs if log.ending == ending]
        if ended_so:
            first = min(ended_so, key=lambda log: log.written_unix_s)  # The others follow from losing a peer.
            return ending, f"rank {first.rank}: {first.ending_reason}"
    if all(log.ending for log in logs):
        return "ended", None
    with contextlib.suppress(OSError):  # It could not write its own file any more.
        return "unrecorded", trace_path(study_dir, logs[0].watch_id, "stopped").read_text(errors="replace") or None
    return "killed", None


def stall_of(logs: Sequence[RankLog]) -> Stall | None:
    """Return where the ranks are if, when they last reported, they had taken no step for unusually long."""
    unfinished = [log for log in logs if not log.ending]
    if not unfinished:
        return None
    newest = max(unfinished, key=lambda log: log.written_unix_s)
    if newest.position.quiet_s < _longest_plausible_step_s(newest):
        return None

    furthest = max(_progress(log) for log in logs)
    by_place: dict[tuple[int, str | None, bool, bool], list[RankLog]] = defaultdict(list)
    for log in logs:
        is_silent = not log.ending and newest.written_unix_s - log.written_unix_s > _silence_s(log, FROZEN_S)
        location = "the end of its process" if log.ending else log.position.location
        by_place[log.position.steps_done, location, is_silent or _progress(log) < furthest, is_silent].append(log)
    places = [
        RankPlace(
            ranks=[log.rank for log in together],
            hosts=sorted({log.training.environment.host for log in together}),
            steps_done=steps_done,
            location=None if is_silent else location,
            is_behind=is_behind,
            is_silent=is_silent,
        )
        for (steps_done, location, is_behind, is_silent), together in by_place.items()
    ]
    places.sort(key=lambda place: (not place.is_behind, len(place.ranks)))
    return Stall(quiet_s=newest.position.quiet_s, places=places)


def _progress(log: RankLog) -> tuple[int, bool, int]:
    """Return how far a rank has got, in a form that compares. One that waits for others has done its part of a step."""
    position = log.position
    if position.is_waiting and not log.ending:
        return position.steps_done, True, 0
    return position.steps_done, False, position.marks_made


def _longest_plausible_step_s(log: RankLog) -> float:
    """Return the time without a step from which a job counts as stalled."""
    times_s = sorted(row.step_s for row in rows_of(log.steps, StepRow))
    pauses_s = [row.step_s for row in rows_of(log.notable_steps, StepRow)]
    if not times_s:  # Only the first step has ended.
        return max(MIN_STALL_S, STALL_PAUSES * (log.startup_s or 0.0))
    usual_s = times_s[len(times_s) // 2]
    return max(MIN_STALL_S, STALL_STEPS * usual_s, STALL_PAUSES * max(pauses_s, default=0.0))


def _is_alive(log: RankLog, study_dir: Path) -> bool:
    """Return whether a rank has reported lately, and `scaling.watch` has not seen its command exit since."""
    if log.ending or time.time() - log.written_unix_s > _silence_s(log, GONE_S):
        return False
    try:
        exited_unix_s = float(trace_path(study_dir, log.watch_id, "exited").read_text())
    except (OSError, ValueError):
        return True
    return log.written_unix_s > exited_unix_s  # The command left it running in the background.


def _silence_s(log: RankLog, allowance_s: float) -> float:
    return MISSED_WRITES * log.interval_s + allowance_s
