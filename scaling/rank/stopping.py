"""How many more steps `warmup=auto` and `steps=auto` want, from one rank's step times. Zero means enough.

The timed steps go on for as long as their spread asks, and never because of how fast they were. None is thrown away.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence

from scaling.record.pauses import PauseCycle, find_pauses
from scaling.record.spec import Stopping

FEWEST_JUDGED, SHORTEST_JUDGED_S = 9, 1.0  # of warm-up, after the last new shape
FEWEST_NOISY = 30  # in fewer steps, noise can hide a steep trend
FEWEST_TIMED, SHORTEST_TIMED_S = 10, 3.0  # the latter is long enough for a GPU's energy counter
USUAL_TIMED, USUAL_TIMED_S = 100, 8.0  # however steady the first steps are, a stall may come only now and then
FEWEST_TIMED_PAST_CAP = 3
MOST_JUDGED, MOST_TIMED = 2_000, 10_000  # each timed step is stored
BATCHES = 10
PHASES = (0, 0.47, 1, 0.23, 0.71, 0.11, 0.59, 0.87)  # by repeat: how much of the longest lead-in it takes
T_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)  # Student's t, from 1 degree of freedom


def without_shapes(step_s: Sequence[float], shapes: Sequence[Hashable]) -> list[float]:
    """Each time over the mean of its shape, so that a longer batch is not taken for a slower machine."""
    by_shape = defaultdict(list)
    for shape, time_s in zip(shapes, step_s, strict=True):
        by_shape[shape].append(time_s)
    means = {shape: statistics.fmean(times) for shape, times in by_shape.items()}
    return [time_s / means[shape] for shape, time_s in zip(shapes, step_s, strict=True)]


def has_settled(times: Sequence[float], tolerance: float, fewest_noisy: int = FEWEST_JUDGED) -> bool:
    """Whether the last third is like the third before it, within the tolerance or the noise."""
    if len(times) < 2:
        return False
    third = max(1, len(times) // 3)
    before, after = statistics.fmean(times[-2 * third : -third]), statistics.fmean(times[-third:])
    # From neighbours' differences, which a trend hardly enters.
    jumps = [(a - b) ** 2 for a, b in itertools.pairwise(times[-2 * third :])]
    noise = math.sqrt(statistics.fmean(jumps) / third) if len(times) >= fewest_noisy else 0.0
    return abs(before - after) <= max(tolerance * after, 2 * noise)


def fewest_judged(shapes: int, step_s: float) -> int:
    return min(MOST_JUDGED, max(FEWEST_JUDGED, 3 * shapes, math.ceil(SHORTEST_JUDGED_S / step_s)))


def more_warmup(times: Sequence[float], shapes: int, step_s: float, tolerance: float, left_s: float) -> int:
    """`times` are of the steps since the last first-time cost, in any unit."""
    fewest = fewest_judged(shapes, step_s)
    if len(times) >= fewest and has_settled(times, tolerance, FEWEST_NOISY):
        return 0
    wanted = fewest - len(times) if len(times) < fewest else len(times) // 2
    return max(0, min(wanted, int(left_s / step_s)))


def uncertainty(step_s: Sequence[float]) -> float:
    """Half of the mean's 95% interval, as a share of it. From batch means, since neighbouring steps are correlated."""
    batches = min(BATCHES, len(step_s))
    if batches < 2:
        return math.inf
    edges = [len(step_s) * batch // batches for batch in range(batches + 1)]
    means = [statistics.fmean(step_s[start:end]) for start, end in itertools.pairwise(edges)]
    return T_95[batches - 2] * statistics.stdev(means) / math.sqrt(batches) / statistics.fmean(step_s)


def first_steps(step_s: float, left_s: float) -> int:
    usual = min(USUAL_TIMED, math.ceil(USUAL_TIMED_S / step_s))
    wanted = min(MOST_TIMED, max(FEWEST_TIMED, usual, math.ceil(SHORTEST_TIMED_S / step_s)))
    return max(FEWEST_TIMED_PAST_CAP, min(wanted, int(left_s / step_s)))


def in_whole_cycles(steps: int, step_s: float, cycle: PauseCycle) -> int:
    """Return at least that many steps, in a whole number of cycles.

    They also last about as long as the cycle did where it was found, in case its pauses go by the clock.
    """
    by_the_clock = min(round(cycle.calm_s / (cycle.steps * step_s)), MOST_TIMED // cycle.steps)
    return cycle.steps * max(math.ceil(steps / cycle.steps), by_the_clock)


def more_steps(step_s: Sequence[float], tolerance: float, left_s: float) -> int:
    """Each further window adds at least half again, so that there are few chances to stop on a lucky estimate."""
    done, excess = len(step_s), uncertainty(step_s) / tolerance
    if excess <= 1:
        return 0
    wanted = math.ceil(done * min(max(1.2 * excess**2 - 1, 0.5), 3))
    steps = min(wanted, MOST_TIMED - done, int(left_s / statistics.fmean(step_s)))
    return steps if steps > done / 10 else 0


def lead_in(repeat: int, first: int, step_s: float, left_s: float) -> int:
    """More untimed steps, so that each repeat times another part of training, and they don't all miss one pause."""
    return max(0, round(PHASES[(repeat - 1) % len(PHASES)] * min(2 * first, left_s / step_s)))


def go_on(earlier_s: Sequence[float], step_s: Sequence[float], rule: Stopping, left_s: float) -> tuple[int, bool]:
    """More steps, and whether it must be exactly those. Pauses that matter may take as long again as the cap allows."""
    pauses, done, window_s = find_pauses(earlier_s, step_s), len(step_s), sum(step_s)
    if rule.cycle and not pauses.period:  # It holds whole cycles already.
        return 0, True
    calm_s, mean_s = pauses.calm_s[len(earlier_s) :], statistics.fmean([*earlier_s, *step_s])
    if done < (usual := first_steps(statistics.median(step_s), left_s + window_s)) // 2:  # a pause misled warm-up
        return usual - done, False
    if pauses.longest_s <= rule.tolerance * window_s:
        return more_steps(step_s, rule.tolerance, left_s), False
    room = max(0, min(MOST_TIMED - done, int((left_s + rule.time_cap_s) / mean_s)))
    if not (period := pauses.period):
        return (min(room, math.ceil(done / 2)) if room > done / 10 else 0), False
    # A whole number of periods holds its fair share of pauses, wherever it began.
    wanted = done + more_steps(calm_s, rule.tolerance, left_s * statistics.fmean(calm_s) / mean_s)
    return max(0, period * min(math.ceil(wanted / period), (done + room) // period) - done), True


def doubt(earlier_s: Sequence[float], step_s: Sequence[float]) -> float:
    """As `uncertainty`. Pauses that come in step with the window add none."""
    pauses = find_pauses(earlier_s, step_s)
    in_step = pauses.period and len(step_s) % pauses.period == 0
    return uncertainty(pauses.calm_s[len(earlier_s) :] if in_step else step_s)
