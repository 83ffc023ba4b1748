"""From single training runs to the work at each batch size."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from scaling.importers.convergence import TrainingRun

WILD = math.log(2)  # from the others, and then only if that is beyond their own scatter


class Level(NamedTuple):
    batch: int
    log_work: float  # of the typical run. Where most did not reach the target, a lower bound
    reached: bool
    runs: int
    squares: float  # of their logarithms about it
    wild: int  # runs that were left out
    lr: str


def levels_of(runs: Sequence[TrainingRun]) -> list[Level]:
    """By batch size, each at its best learning rate. A run that was given up at an unknown point is taken to have gone
    as far as the longest that arrived.
    """
    longest = max((run.work or 0.0 for run in runs if run.reached), default=0.0)
    groups = defaultdict[tuple[int, str], list[TrainingRun]](list)
    for run in runs:
        groups[run.batch, run.lr].append(run)
    levels = [_level(own, longest) for own in groups.values()]
    levels.sort(key=lambda one: (one.batch, one.reached, -one.log_work if one.reached else one.log_work))
    return list({level.batch: level for level in levels}.values())


def lone_wild(levels: Sequence[Level]) -> list[Level]:
    """Those of one or two runs that lie far to one side of both neighbours."""
    return [
        level
        for before, level, after in zip(levels, levels[1:], levels[2:], strict=False)
        if level.runs < 3 and len(levels) > 3
        if level.log_work > max(before.log_work, after.log_work) + WILD
        or level.log_work < min(before.log_work, after.log_work) - WILD
    ]


def _level(runs: Sequence[TrainingRun], longest: float) -> Level:
    logs = [math.log(run.work) for run in runs if run.reached and run.work]
    bounds = [math.log(run.work or longest or 1.0) for run in runs if not run.reached]
    if len(logs) <= len(bounds):
        least = statistics.median([*logs, *(max([bound, *logs]) for bound in bounds)])
        return Level(runs[0].batch, least, False, len(runs), 0.0, 0, runs[0].lr)
    middle = statistics.median(logs)
    reach = max(WILD, 6 * statistics.median(abs(one - middle) for one in logs)) if len(logs) > 2 else math.inf
    kept = [one for one in logs if abs(one - middle) <= reach]
    wild = len(logs) - len(kept)
    kept += [min(middle + WILD, max(bound, *kept)) for bound in bounds]
    mean = statistics.fmean(kept)
    return Level(runs[0].batch, mean, True, len(kept), sum((one - mean) ** 2 for one in kept), wild, runs[0].lr)
