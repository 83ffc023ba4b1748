"""Running a submitted job's launches, or its search, on the nodes that it was given."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.execution.place import Place
from scaling.execution.schedulers.slurm.job import run_job
from scaling.record.jobs import JobFiles
from scaling.record.searches import load_searches
from scaling.record.spec import Spec
from scaling.run.api import report_on

if TYPE_CHECKING:
    from scaling.interface.results import Show


def job(folder: Path, show: "Show") -> int:
    """Returns how many of its launches failed."""
    files, start = JobFiles(folder), time.time()

    def search(original: Spec, place: Place) -> None:
        from scaling.tune.api import search_in

        assert original.origin.trial
        (asked,) = (one for one in load_searches(files.study_dir) if one.id == original.origin.trial.tuning)
        show(search_in(place, asked, original.but(slot=""), files.study_dir, start))

    submitted, runs = run_job(files, search)
    if submitted.launches[0].origin.trial:
        return 0
    report_on(files.study_dir, show, mlflow=any(spec.origin.config["mlflow"]["enabled"] for spec in submitted.launches))
    return sum(run.result.status != "ok" for run in runs)
