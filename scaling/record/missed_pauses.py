"""Launches whose windows lack the pauses that another launch of their curve has found."""

from collections.abc import Sequence

from scaling.record.pauses import MAX_PAUSE_RATIO, PauseCycle, PauseSearch, find_pauses
from scaling.record.store import Run
from scaling.record.work import by_work


def missed_pauses(runs: Sequence[Run]) -> dict[str, PauseCycle]:
    """Return the launches whose timed steps missed the script's pauses: the pattern that each missed, by its name.

    A pause is a rare, long step, such as a checkpoint. One launch of a curve (the same work at several counts) goes on
    for longer to search for them. A launch that timed too few of them would look too fast.
    """
    finished = [run for run in runs if run.result.status == "ok"]
    if last_search(finished) is None:  # Most studies have no search, and so need no sorting into curves.
        return {}
    missed: dict[str, PauseCycle] = {}
    for group in by_work(finished):
        search = last_search(group.runs)
        if search and search.cycle:
            missed |= {run.name: search.cycle for run in group.runs if not _timed_enough_pauses(run, search.cycle)}
    return missed


def last_search(runs: Sequence[Run]) -> PauseSearch | None:
    """Return the latest search for pauses (rare, long steps) among these launches, preferring one that found some."""
    searches = [search for run in runs if (search := run.result.ranks[0].pause_search)]
    successful = [search for search in searches if search.cycle]
    if successful:
        return successful[-1]
    return searches[-1] if searches else None


def _timed_enough_pauses(run: Run, cycle: PauseCycle) -> bool:
    """Return whether pauses are about as frequent in a launch's timed steps as they would be in a long run.

    A pause is a rare, long step, such as a checkpoint. `cycle` has their length and period, from another launch.
    """
    stopping = run.spec.timing.stopping
    steps = run.spec.timing.steps
    was_told_the_cycle = stopping.cycle is not None
    if was_told_the_cycle or steps % cycle.steps == 0:  # Either way, it timed whole cycles.
        return True
    # The same pauses may have another period here: at a larger count, an epoch has fewer steps.
    window = run.result.ranks[0].window
    seen = find_pauses(window.earlier_step_s, window.step_s)
    timed_whole_periods = seen.period and steps % seen.period == 0
    has_pauses_of_like_length = seen.longest_s > cycle.pause_s / MAX_PAUSE_RATIO
    if timed_whole_periods and has_pauses_of_like_length:
        return True
    # An incomplete last cycle puts the time out by one pause at most, which is negligible if many steps were timed.
    one_pause_is_negligible = cycle.pause_s < stopping.tolerance * window.window_s
    return steps > cycle.steps and one_pause_is_negligible
