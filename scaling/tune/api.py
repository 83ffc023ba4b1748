"""`tune`: a search here, or in one submitted job."""

import dataclasses
import functools
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from scaling.analysis.forecast.target import with_the_works_doubt
from scaling.config.amounts import read_duration
from scaling.config.flags import read_flag, words_in
from scaling.config.hardware import shape_in, shape_on
from scaling.config.request import Request, read_requests
from scaling.config.secrets import shown_words
from scaling.config.specs import StudyPlan, open_study, plan_studies
from scaling.console import say, tell
from scaling.errors import LaunchError, UsageError
from scaling.execution import local
from scaling.execution.guarding import say_what_was_discarded
from scaling.execution.place import Place
from scaling.execution.signals import stop_on_signals
from scaling.execution.slurm import commands as slurm
from scaling.execution.slurm import submit
from scaling.execution.slurm.allocation import current_allocation
from scaling.execution.slurm.batch_script import hours
from scaling.execution.slurm.follow import follow
from scaling.interface.calls import api_call
from scaling.interface.results import Result
from scaling.interface.sources import Location, path_of
from scaling.plan.inputs import read_target
from scaling.record.code import code_hash, source_files
from scaling.record.machine import ProbeRequest
from scaling.record.searches import Search, load_searches, save_search
from scaling.record.serial import digest, write_atomically
from scaling.record.spec import Spec, Trial
from scaling.report.exports import worded
from scaling.report.sections import as_markdown
from scaling.run.api import no_gpu_found, report_on
from scaling.tune import changes
from scaling.tune import search as searching
from scaling.tune.answer import outcome_of
from scaling.tune.notes import NotStarted
from scaling.tune.summary import Tuned
from scaling.tune.text import tune_sections
from scaling.tune.trials import Trials, seen_batch
from scaling.tune.tried import read_also

USUAL_BUDGET_S = 1200.0
JOB_SLACK = 1.25  # of the budget, which a job's time limit must cover


@api_call()
def tune(
    overrides: Sequence[str] | str = (),
    *,
    budget: str | None = None,
    allow: Iterable[str] | str | None = None,
    also: Iterable[str] | Mapping[str, Any] | None = None,
    convergence: Location | None = None,
) -> Result:
    """Tries remedies at the largest count, and proves the gain. `also` is the flag --try."""
    start, words = time.time(), words_in(overrides)
    request = _the_request(words)
    asked = Search(
        id=uuid.uuid4().hex[:8],
        key="",
        started_unix_s=start,
        words=shown_words(words),
        budget_s=read_flag("budget", budget, read_duration) or USUAL_BUDGET_S,
        allowed=read_flag("allow", allow, changes.read_kinds) or [],
        also=read_also(also, request.spec.origin.config),
        convergence=str(path_of(convergence).absolute()) if convergence else None,
    )
    if asked.convergence:
        read_target(Path(asked.convergence))
    cluster, timeout_s = request.cluster, request.spec.timing.startup_timeout_s
    allocation = current_allocation() if cluster.name == "auto" else None
    model = ProbeRequest([request.spec.model], [], request.spec.training.guard)
    place = local.find_place(model, timeout_s, allocation, request.study_dir.parent)
    wants_gpus = request.spec.device == "cuda" or (request.spec.device == "auto" and request.gpus)
    lacks_gpus = cluster.name == "auto" and wants_gpus and not (allocation or place.machines[0].gpus)
    if cluster.name == "slurm" or (lacks_gpus and slurm.is_installed()):
        if lacks_gpus:
            say(f"{no_gpu_found(place.machines[0])}This machine has sbatch, so the search goes to SLURM.")
        return _submit(request, asked, place)
    place.check()
    (plan,) = plan_studies([request], functools.partial(shape_in, place))
    original, search = _opened(plan, asked, dry_run=request.dry_run)
    if request.dry_run:
        return _result(Tuned(message=NotStarted()))
    return search_in(place, search, original, plan.folder, start)


def search_in(place: Place, search: Search, original: Spec, folder: Path, start_unix_s: float) -> Result:
    law = read_target(Path(search.convergence)).law if search.convergence else None
    say(f"Tuning {original.title}, for at most {search.budget_s / 60:.3g} min.")
    with stop_on_signals() as stop:
        trials = Trials(search, original, folder, place, law, stop)
        trials.other_s = time.time() - start_unix_s
        found = searching.tune(trials)
    say_what_was_discarded(trials.runs)
    if found is None:
        failed = trials.runs[-1]
        save_search(folder, dataclasses.replace(search, outcome={"failed": failed.result.reason}))
        raise LaunchError(
            f"The original must run before it can be tuned: {failed.result.reason} Log: {failed.files.log}"
        )
    if law and found.gain and found.changes:
        work_ratio = law.ratio(*(seen_batch(trials.of(one)[0]) for one in (found.values, {})))
        found.gain_ci = with_the_works_doubt(found.gain, found.gain_ci, work_ratio)
    tuned = outcome_of(found, trials, search, original, folder)
    save_search(folder, dataclasses.replace(search, outcome=worded(tuned)))
    write_atomically(folder / "tuning" / f"{search.id}.md", as_markdown(tune_sections(worded(tuned))))
    if original.origin.config["mlflow"]["enabled"]:
        report_on(folder, None, mlflow=True)
    return _result(tuned)


def _the_request(words: Sequence[str]) -> Request:
    requests = read_requests(words, "tune")
    if not requests or len({digest(one.spec.origin.config | {"gpus": 0}) for one in requests}) > 1:
        raise UsageError("scaling.tune starts from one setting. For values of your own, use --try NAME=A,B.")
    request = max(requests, key=lambda one: one.gpus or [])
    if request.spec.says("batch_size", "max") or request.spec.origin.config.get("suite"):
        raise UsageError("scaling.tune needs one model, and a number for batch_size. --allow batch tries larger ones.")
    request.check()
    return dataclasses.replace(request, repeats=1, resume=False)


def _opened(plan: StudyPlan, asked: Search, *, dry_run: bool) -> tuple[Spec, Search]:
    """Goes on with the same command's last search if that has not ended, or under resume=true."""
    original = plan.drafts[-1]
    key = digest(
        [original.origin.setting, original.layout, asked.allowed, asked.also, asked.convergence, _code(original)]
    )
    earlier = [search for search in load_searches(plan.folder) if search.key == key][-1:]
    resumes = earlier and (
        not earlier[0].outcome or (original.origin.config["resume"] and "failed" not in earlier[0].outcome)
    )
    search = dataclasses.replace(asked, key=key, id=earlier[0].id if resumes else asked.id)
    open_study(plan, dry_run=dry_run)
    if not dry_run:
        save_search(plan.folder, search)
    return original.but(trial=Trial(search.id, {})), search


def _code(spec: Spec) -> str:
    return code_hash(spec.model, source_files(spec.model))


def _submit(request: Request, asked: Search, login_node: Place) -> Result:
    site = request.cluster.site
    if (hours(site.time) or 0) * 3600 < JOB_SLACK * asked.budget_s:
        raise UsageError(f"cluster.time={site.time} leaves no room for the budget. Make it a quarter longer than that.")
    submit.check_model(login_node, site)
    partition = submit.look_at_partition(site, dry_run=request.dry_run)
    (plan,) = plan_studies([request], functools.partial(shape_on, partition))
    submit.show_jobs(plan.folder, [plan.drafts[-1:]], partition, dry_run=request.dry_run)
    original, search = _opened(plan, asked, dry_run=request.dry_run)
    if request.dry_run:
        return _result(Tuned(message=NotStarted()))
    job = submit.submit_job(plan.folder, [original], partition)
    if not request.cluster.wait:
        tell(f"The result will be at the end of that log, and in {plan.folder / 'tuning' / search.id}.md")
        return _result(Tuned(message=NotStarted(job=job.slurm_id)))
    follow(plan.folder, [job])
    ended = next(one for one in load_searches(plan.folder) if one.id == search.id)
    if "message" not in ended.outcome:
        raise LaunchError(
            f"Job {job.slurm_id} ended without a result. See its log, and run the command again to go on."
        )
    return Result(ended.outcome, tune_sections(ended.outcome), ended.outcome["trials"])


def _result(tuned: Tuned) -> Result:
    return Result(tuned, tune_sections(worded(tuned)), worded(tuned.trials))
