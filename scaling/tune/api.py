"""`tune`: a search here, or in one submitted job."""

import dataclasses
import functools
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from scaling.analysis.forecast.target import with_work_uncertainty
from scaling.config.amounts import read_duration
from scaling.config.flags import read_flag, words_in
from scaling.config.hardware import Shape, shape_in
from scaling.config.request import Request, read_requests
from scaling.config.secrets import shown_words
from scaling.config.specs import StudyPlan, open_study, plan_studies
from scaling.console import say, tell
from scaling.dispatch.destination import choose_destination
from scaling.dispatch.reporting import report_on
from scaling.dispatch.submission import Submission
from scaling.errors import LaunchError, UsageError
from scaling.execution.guarding import say_what_was_discarded
from scaling.execution.launcher import open_launcher
from scaling.execution.place import Place
from scaling.execution.schedulers.protocol import Queue
from scaling.interface.calls import api_call
from scaling.interface.results import Result
from scaling.interface.sources import Location, path_of
from scaling.plan.inputs import read_target
from scaling.record.code import code_hash, source_files
from scaling.record.searches import Search, load_searches, save_search
from scaling.record.serial import digest, write_atomically
from scaling.record.spec import Spec, Trial
from scaling.report.exports import worded
from scaling.report.sections import as_markdown
from scaling.tune import changes
from scaling.tune import search as searching
from scaling.tune.notes import NotStarted
from scaling.tune.outcome import outcome_of
from scaling.tune.summary import Tuned
from scaling.tune.text import tune_sections
from scaling.tune.trials import Trials, seen_batch
from scaling.tune.try_flag import read_also

DEFAULT_BUDGET_S = 1200.0
JOB_SLACK = 1.25  # of the budget, which a job's time limit must cover
TO_RESUME = "The trials are kept: run the same command to go on."


@api_call()
def tune(
    overrides: Sequence[str] | str = (),
    *,
    budget: str | None = None,
    allow: Iterable[str] | str | None = None,
    also: Iterable[str] | Mapping[str, Any] | None = None,
    convergence: Location | None = None,
) -> Result:
    """Try remedies at the largest count, and prove the gain. `also` is the flag --try."""
    start = time.time()
    words = words_in(overrides)
    request = _read_single_request(words)
    asked = Search(
        id=uuid.uuid4().hex[:8],
        key="",
        started_unix_s=start,
        words=shown_words(words),
        budget_s=read_flag("budget", budget, read_duration) or DEFAULT_BUDGET_S,
        allowed=read_flag("allow", allow, changes.read_kinds) or [],
        also=read_also(also, request.spec.origin.config),
        convergence=str(path_of(convergence).absolute()) if convergence else None,
    )
    if asked.convergence:
        read_target(Path(asked.convergence))
    destination = choose_destination([request], "search")
    place = destination.place
    if destination.queue:
        return _submit(request, asked, destination.queue, place)
    place.check()
    plan = _plan(request, functools.partial(shape_in, place))
    original, search = _open_search(plan, asked, request)
    if request.dry_run:
        return _result(Tuned(message=NotStarted()))
    return search_in(place, search, original, plan.folder, start)


def search_in(place: Place, search: Search, original: Spec, folder: Path, start_unix_s: float) -> Result:
    """Run a search on the machines at hand, store its outcome in the study `folder`, and return it."""
    law = read_target(Path(search.convergence)).law if search.convergence else None
    say(f"Tuning {original.title}, for at most {search.budget_s / 60:.3g} min.")
    with open_launcher(folder, place, TO_RESUME) as launcher:
        trials = Trials(search, original, launcher, law)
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
        winner_batch = seen_batch(trials.of(found.values)[0])
        work_ratio = law.ratio(winner_batch, seen_batch(trials.first))
        found.gain_ci = with_work_uncertainty(found.gain, found.gain_ci, work_ratio)
    tuned = outcome_of(found, trials, search, original, folder)
    save_search(folder, dataclasses.replace(search, outcome=worded(tuned)))
    write_atomically(folder / "tuning" / f"{search.id}.md", as_markdown(tune_sections(worded(tuned))))
    if original.origin.config["mlflow"]["enabled"]:
        report_on(folder, None, mlflow=True)
    return _result(tuned)


def _read_single_request(words: Sequence[str]) -> Request:
    """Return the request to tune, at its largest count. Raise UsageError unless the overrides give one setting."""
    requests = read_requests(words, "tune")
    settings = {digest(request.spec.origin.config | {"gpus": 0}) for request in requests}  # whatever their counts
    if len(settings) != 1:
        raise UsageError("scaling.tune starts from one setting. For values of your own, use --try NAME=A,B.")
    request = max(requests, key=lambda request: request.gpus or [])
    if request.spec.says("batch_size", "max") or request.spec.origin.config.get("suite"):
        raise UsageError("scaling.tune needs one model, and a number for batch_size. --allow batch tries larger ones.")
    request.check()
    return request


def _plan(request: Request, shape_of: Callable[[Request], Shape]) -> StudyPlan:
    """Return the plan of one launch at each of the request's counts, whatever the study already holds."""
    (plan,) = plan_studies([dataclasses.replace(request, repeats=1, resume=False)], shape_of)
    return plan


def _open_search(plan: StudyPlan, asked: Search, request: Request) -> tuple[Spec, Search]:
    """Store the search in its study, and return the launch that it starts from and the search as stored.

    It takes the id of the same command's last search, and so its trials, if that one is to be resumed.
    """
    original = plan.drafts[-1]
    code = code_hash(original.model, source_files(original.model))
    key = digest([original.origin.setting, original.layout, asked.allowed, asked.also, asked.convergence, code])
    search = dataclasses.replace(asked, key=key)
    earlier = [stored for stored in load_searches(plan.folder) if stored.key == key]
    if earlier and _is_resumable(earlier[-1], resume=request.resume):
        search = dataclasses.replace(search, id=earlier[-1].id)
    open_study(plan, dry_run=request.dry_run)
    if not request.dry_run:
        save_search(plan.folder, search)
    return original.but(trial=Trial(search.id, {})), search


def _is_resumable(search: Search, *, resume: bool) -> bool:
    """Return whether to go on with a stored search: if it has not ended, or under resume=true unless it failed."""
    if not search.outcome:
        return True
    return resume and "failed" not in search.outcome


def _submit(request: Request, asked: Search, queue: Queue, login_node: Place) -> Result:
    """Submit the search as one job. Under cluster.wait, follow the job and return the search's result."""
    site = request.cluster.site
    if site.time_limit_h * 3600 < JOB_SLACK * asked.budget_s:
        raise UsageError(f"cluster.time={site.time} leaves no room for the budget. Make it a quarter longer than that.")
    submission = Submission(queue, login_node, request)
    plan = _plan(request, submission.shape_of)
    submission.preview(plan.folder, [plan.drafts[-1:]])
    original, search = _open_search(plan, asked, request)
    if request.dry_run:
        return _result(Tuned(message=NotStarted()))
    submission.submit({plan.folder: [[original]]})
    (job,) = submission.jobs[plan.folder]
    if not request.cluster.wait:
        tell(f"The result will be at the end of that log, and in {plan.folder / 'tuning' / search.id}.md")
        return _result(Tuned(message=NotStarted(job=job.slurm_id)))
    submission.follow(plan.folder)
    ended = next(stored for stored in load_searches(plan.folder) if stored.id == search.id)
    if "message" not in ended.outcome:
        raise LaunchError(
            f"Job {job.slurm_id} ended without a result. See its log, and run the command again to go on."
        )
    return Result(ended.outcome, tune_sections(ended.outcome), ended.outcome["trials"])


def _result(tuned: Tuned) -> Result:
    return Result(tuned, tune_sections(worded(tuned)), worded(tuned.trials))
