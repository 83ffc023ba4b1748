"""Launches whose windows lack the pauses that another launch of their curve has found."""

from collections.abc import Sequence

from scaling.record.pauses import MAX_PAUSE_RATIO, PauseCycle, PauseSearch, find_pauses
from scaling.record.store import Run
from scaling.record.work import by_work


def missed_pauses(runs: Sequence[Run]) -> dict[str, PauseCycle]:
    """Return the launches whose windows lack their curve's pauses: the pauses that each missed, by its name."""
    finished = [run for run in runs if run.result.status == "ok"]
    if last_search(finished) is None:  # Only a script's study has one, so most need not be sorted into curves.
        return {}
    missed: dict[str, PauseCycle] = {}
    for group in by_work(finished):
        search = last_search(group.runs)
        if search and search.cycle:
            missed |= {run.name: search.cycle for run in group.runs if not _holds_pauses(run, search.cycle)}
    return missed


def last_search(runs: Sequence[Run]) -> PauseSearch | None:
    """Return the latest search for pauses that these launches made, preferring one that found some."""
    searches = [search for run in runs if (search := run.result.ranks[0].pause_search)]
    successful = [search for search in searches if search.cycle]
    if successful:
        return successful[-1]
    return searches[-1] if searches else None


def _holds_pauses(run: Run, cycle: PauseCycle) -> bool:
    """Return whether a launch's timed steps hold their fair share of the pauses that another launch has found."""
    stopping = run.spec.timing.stopping
    steps = run.spec.timing.steps
    if stopping.cycle or steps % cycle.steps == 0:
        return True
    # The same pauses may have another period here: at a larger count, an epoch has fewer steps.
    window = run.result.ranks[0].window
    seen = find_pauses(window.earlier_step_s, window.step_s)
    if seen.period and steps % seen.period == 0 and seen.longest_s > cycle.pause_s / MAX_PAUSE_RATIO:
        return True
    # A part of a cycle moves the rate by one pause at most, which a long window may tolerate.
    return steps > cycle.steps and cycle.pause_s < stopping.tolerance * window.window_s
