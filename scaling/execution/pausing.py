"""Which launch of a script looks for pauses, and what the others are told of them.

A script may pause every so many steps, to evaluate or to save a checkpoint. One launch runs on after its timed window
to find how often. The others then time whole periods, so that each count pays the same share of pauses.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from scaling.console import say
from scaling.record.missed_pauses import last_search, missed_pauses
from scaling.record.spec import Spec
from scaling.record.store import Run, load_runs
from scaling.record.work import is_up_to_date, setting_of


def with_known_pauses(spec: Spec, waiting: Sequence[Spec], study_dir: Path) -> Spec:
    """Return a launch's spec, set up for its script's periodic pauses, such as those for a checkpoint.

    If an earlier launch in the study has looked for pauses, the spec gets the cycle that it found. Otherwise this
    launch is told to look, unless the `waiting` launches have the same setting on fewer GPUs, where that costs less.
    """
    if not _chooses_its_window(spec):
        return spec
    setting = setting_of(spec)
    ok_runs = [run for run in load_runs(study_dir).runs if run.result.status == "ok"]
    comparable_runs = [run for run in ok_runs if setting_of(run.spec) == setting and is_up_to_date(run, spec)]
    search = last_search(comparable_runs)
    if search:
        return spec.but(stopping=dataclasses.replace(spec.timing.stopping, cycle=search.cycle))
    smaller_count_follows = any(other.gpus < spec.gpus and setting_of(other) == setting for other in waiting)
    if smaller_count_follows:
        return spec
    say(f"The next launch goes on after its window, to look for rare pauses in {spec.model.name}.")
    return spec.but(stopping=dataclasses.replace(spec.timing.stopping, looks_for_pauses=True))


def runs_that_missed_pauses(runs: Sequence[Run], study_dir: Path) -> list[Run]:
    """Return those of these runs whose timed window missed their script's periodic pauses, and should be repeated.

    A run with a fixed number of steps is never returned, since its repeat would miss them again.
    """
    candidates = [run for run in runs if _chooses_its_window(run.spec)]
    if not candidates:
        return []
    missed = missed_pauses(load_runs(study_dir).runs)
    return [run for run in candidates if run.name in missed]


def _chooses_its_window(spec: Spec) -> bool:
    """Return whether a launch measures a script with `steps=auto`, so that it decides how many steps to time."""
    is_point_of_curve = spec.subfolder == "runs"  # and not, say, a trial of scaling.tune
    return is_point_of_curve and spec.model.kind.may_pause and spec.timing.stopping.auto_steps
