"""Which launch of a script looks for pauses, and what the others are told of them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from scaling.console import say
from scaling.record.missed_pauses import last_search, missed_pauses
from scaling.record.spec import Spec
from scaling.record.store import Run, load_runs
from scaling.record.work import is_up_to_date, setting_of


def with_known_pauses(spec: Spec, waiting: Sequence[Spec], study_dir: Path) -> Spec:
    """Return the spec with the pauses that its study knows of. If nobody has looked, the smallest count does."""
    if not _chooses_its_window(spec):
        return spec
    setting = setting_of(spec)
    alike = [run for run in load_runs(study_dir).runs if run.result.status == "ok" and setting_of(run.spec) == setting]
    search = last_search([run for run in alike if is_up_to_date(run, spec)])
    if search:
        return spec.but(stopping=dataclasses.replace(spec.timing.stopping, cycle=search.cycle))
    if any(other.gpus < spec.gpus and setting_of(other) == setting for other in waiting):
        return spec
    say(f"The next launch goes on after its window, to look for rare pauses in {spec.model.name}.")
    return spec.but(stopping=dataclasses.replace(spec.timing.stopping, looks_for_pauses=True))


def too_short(runs: Sequence[Run], study_dir: Path) -> list[Run]:
    """Return those of these launches that missed pauses, and would hold them if they were done again."""
    candidates = [run for run in runs if _chooses_its_window(run.spec)]
    missed = missed_pauses(load_runs(study_dir).runs) if candidates else {}
    return [run for run in candidates if run.name in missed]


def _chooses_its_window(spec: Spec) -> bool:
    """Return whether a launch measures a script with `steps=auto`, so that it decides how many steps to time."""
    return spec.model.kind.may_pause and spec.timing.stopping.auto_steps and spec.subfolder == "runs"
