"""Launches whose windows lack the pauses that another launch of their curve has found."""

from collections.abc import Sequence

from scaling.record.pauses import PauseCycle, PauseSearch, find_pauses
from scaling.record.store import Run
from scaling.record.work import by_work


def missed_pauses(runs: Sequence[Run]) -> dict[str, PauseCycle]:
    """Return the names of those launches, each with the pauses that it missed."""
    finished = [run for run in runs if run.result.status == "ok"]
    if last_search(finished) is None:  # Only a script's study has one, so most need not be sorted into curves.
        return {}
    missed: dict[str, PauseCycle] = {}
    for _, curve in by_work(finished):
        search = last_search(curve)
        if search and search.cycle:
            missed |= {run.name: search.cycle for run in curve if not _holds(run, search.cycle)}
    return missed


def last_search(runs: Sequence[Run]) -> PauseSearch | None:
    """Return the latest search for pauses that these launches made, preferring one that found some."""
    searches = [run.result.ranks[0].pause_search for run in reversed(runs)]
    made = [search for search in searches if search]
    return max(made, key=lambda search: search.cycle is not None, default=None)


def _holds(run: Run, cycle: PauseCycle) -> bool:
    """Return whether the window has its share of those pauses. At a larger count, an epoch has fewer steps."""
    stopping, steps = run.spec.timing.stopping, run.spec.timing.steps
    if stopping.cycle or steps % cycle.steps == 0:
        return True
    window = run.result.ranks[0].window
    own = find_pauses(window.earlier_step_s, window.step_s)
    if own.period and steps % own.period == 0 and own.longest_s > cycle.pause_s / 3:
        return True
    # A part of a cycle moves the rate by one pause at most.
    return steps > cycle.steps and cycle.pause_s < stopping.tolerance * window.window_s
