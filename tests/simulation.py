"""Studies of 1 and 4 ranks whose true figures are known. The product's own rules choose each launch's window."""

import dataclasses
import itertools
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from scaling.analysis.curves.build import summarize_study
from scaling.rank import pause_search, stopping
from scaling.record.pauses import find_pauses
from scaling.record.result import RankResult, Result, StepMarks, Window
from scaling.record.spec import Stopping
from scaling.record.store import Run, RunFiles, Study
from tests.support import ENVIRONMENT, FACTS, SPEC

RANKS = 4
STEPS = 700
RULE = Stopping(auto_warmup=True, auto_steps=True)
PARTS = ("input", "compute", "straggler", "communication")


@dataclass(frozen=True)
class Scene:
    """A made-up training: its step time, its kinds of noise, its link and its pauses."""

    step_s: float = 0.3
    jitter: float = 0.02  # of a rank's own work, from step to step
    drift: float = 0.0  # that wanders over some twenty steps
    levels: float = 0.01  # from launch to launch
    link: float = 0.02  # of a step, on several ranks
    pause: float = 0.0  # in steps, on rank 0 of several
    every: int = 0
    at_random: bool = False
    alone_too: bool = False  # a single rank pauses as well

    def times(self, random, ranks, steps=STEPS):
        """Return random seconds of input and of own work by rank and step, and of the all-reduce by step."""
        # An autoregressive series of variance 1. Its first 60 values, in which it builds up, are dropped.
        wander = lfilter([0.312], [1, -0.95], random.standard_normal(steps + 60))[60:]
        noise = self.jitter * random.standard_normal((ranks, steps)) + self.drift * wander
        own_s = self.step_s * np.exp(noise + self.levels * random.standard_normal())
        if self.pause and (ranks > 1 or self.alone_too):
            regular = np.arange(steps) % self.every == self.every - 1
            is_paused = random.random(steps) < 1 / self.every if self.at_random else regular
            own_s[0, is_paused] += self.pause * self.step_s
        input_s = 0.01 * self.step_s * random.exponential(size=(ranks, steps))
        usual_link_s = self.link * self.step_s if ranks > 1 else 0.0
        link_s = usual_link_s * random.lognormal(5 * self.levels * random.standard_normal(), 0.2, steps)
        return input_s, own_s, link_s

    def truth(self, random):
        """Return the true speedup and shares of lost efficiency, from a very long run with no noise in its level."""

        def parts_s(ranks, ideal_s=np.inf):
            input_s, own_s, link_s = dataclasses.replace(self, levels=0).times(random, ranks, 400_000)
            critical = (input_s + own_s).argmax(axis=0), np.arange(len(link_s))
            reference_s = min(max(ideal_s, own_s.min(axis=0).mean()), own_s.mean())
            straggler_s = own_s[critical].mean() - reference_s
            return np.array([input_s[critical].mean(), reference_s, straggler_s, link_s.mean()])

        then = parts_s(1)
        now = parts_s(RANKS, ideal_s=then[1])
        return {"speedup": RANKS * then.sum() / now.sum(), **dict(zip(PARTS, (now - then) / now.sum(), strict=True))}


def window_in(step_s, repeat=1, rule=RULE):
    """Return the steps at which warm-up begins to be judged, and at which the timed window starts and ends."""
    judged = start = 3
    while True:
        calm_s = find_pauses(step_s[judged:start]).calm_s
        late_s = statistics.fmean(calm_s[len(calm_s) // 2 :] or step_s[:judged])
        more = stopping.more_warmup(calm_s, 1, late_s, rule.tolerance, rule.time_cap_s / 3 - sum(step_s[:start]))
        if not more:
            break
        start += more
    more = stopping.first_steps(late_s, rule.time_cap_s - min(sum(step_s[:start]), rule.time_cap_s / 2))
    end = start = start + stopping.lead_in(repeat, more, late_s, rule.time_cap_s / 2 - sum(step_s[:start]))
    if rule.cycle:
        more = stopping.in_whole_cycles(more, late_s, rule.cycle)
    while more:
        end += more
        left_s = rule.time_cap_s - min(sum(step_s[:start]), rule.time_cap_s / 2) - sum(step_s[start:end])
        more, _ = stopping.extend_window(step_s[judged:start], step_s[start:end], rule, left_s)
    return judged, start, end


def searched_rule(scene, random):
    """Return the stopping rule of a study whose first launch has looked for pauses on one rank."""
    input_s, own_s, _ = scene.times(random, 1)
    step_s = (input_s + own_s)[0]
    _, start, end = window_in(step_s.tolist())
    seen_s = step_s[np.cumsum(step_s) < pause_search.TIME_CAPS * RULE.time_cap_s].tolist()
    return dataclasses.replace(RULE, cycle=pause_search.find_cycle(seen_s, 0, end - start, RULE.tolerance))


def launch(scene, random, gpus, repeat, rule=RULE):
    """Return one simulated launch of the scene on that many ranks."""
    input_s, own_s, link_s = scene.times(random, gpus)
    step_s = (input_s + own_s).max(axis=0) + link_s
    times = step_s.tolist()
    judged, start, end = window_in(times, repeat, rule)
    ranks = []
    for rank in range(gpus):
        columns = (input_s[rank], own_s[rank], step_s - input_s[rank] - own_s[rank])
        marks = StepMarks(*(column[start:end].tolist() for column in columns), {}, [])
        timed = times[start:end]
        earlier = times[judged:start]
        window = Window(0, sum(timed), timed, [], 10 * len(timed), {}, None, earlier_step_s=earlier, marks=marks)
        ranks.append(RankResult(rank, ENVIRONMENT, FACTS, window))
    spec = SPEC.but(gpus=gpus, warmup=start, steps=end - start, stopping=rule, repeat=repeat)
    return Run(RunFiles(Path(f"study/runs/{gpus}-{repeat}")), spec, Result("ok", None, 0, ranks))


def simulate(scene, studies, seed=0):
    """Simulate studies of the scene, and return the fraction in which each interval held, and each finding came.

    An interval also counts as held in a study whose window was called too short.
    """
    random = np.random.default_rng(seed)
    counts = Counter()
    truth = scene.truth(random)
    for _ in range(studies):
        rule = searched_rule(scene, random) if scene.alone_too else RULE
        turns = itertools.product((1, 2, 3), (1, RANKS))
        runs = [launch(scene, random, gpus, repeat, rule) for repeat, gpus in turns]
        (curve,) = summarize_study(Study(Path("study"), runs, {})).curves
        codes = {finding.code for finding in curve.findings}
        intervals = {"speedup": curve.points[1].speedup_ci, **curve.points[1].lost_ci}
        held = [name for name, value in truth.items() if intervals[name][0] <= value <= intervals[name][1]]
        if "short_window" in codes:  # The user was told not to trust the intervals.
            held = list(truth)
        counts.update([*held, *codes])
        if codes:
            counts["any finding"] += 1
    return {name: counts[name] / studies for name in (*truth, "any finding", *counts)}
