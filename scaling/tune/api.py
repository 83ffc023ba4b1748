"""The function behind `tune`: it runs a search on the machines at hand, or submits the whole of it as one job."""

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
from scaling.errors import LaunchError, UsageError, suggest
from scaling.execution.launcher import open_launcher, say_what_was_discarded
from scaling.execution.place import Place
from scaling.execution.schedulers.protocol import Queue
from scaling.interface.calls import api_call
from scaling.interface.results import CommandResult
from scaling.interface.sources import Location, path_of
from scaling.plan.inputs import read_target
from scaling.record.code import code_hash, source_files
from scaling.record.durations import HOUR_S, MINUTE_S
from scaling.record.searches import Search, load_searches, save_search
from scaling.record.serial import digest, write_atomically
from scaling.record.spec import Spec, Trial
from scaling.report.exports import to_plain_data
from scaling.report.sections import as_markdown
from scaling.tune.changes import without_count
from scaling.tune.notes import NotStarted
from scaling.tune.outcome import SearchOutcome, conclude
from scaling.tune.run_facts import seen_batch
from scaling.tune.search import OPTIONAL_KINDS, find_winner
from scaling.tune.text import tune_sections
from scaling.tune.trials import Trials
from scaling.tune.try_flag import read_try_flag

DEFAULT_BUDGET_S = 1200.0
JOB_SLACK = 1.25  # A job's time limit must be this many times the budget, which one launch may overrun.
TO_RESUME = "The trials are kept: run the same command to go on."


@api_call()
def tune(
    overrides: Sequence[str] | str = (),
    *,
    budget: str | None = None,
    allow: Iterable[str] | str | None = None,
    also: Iterable[str] | Mapping[str, Any] | None = None,
    convergence: Location | None = None,
) -> CommandResult:
    """Search for faster settings at the largest count of GPUs, and prove the gain on fresh launches.

    `budget` is the wall time for all of it, as in "20min". `allow` names the kinds of change that may alter the
    mathematics: "batch" and "numerics". `also` is the flag --try, and gives values of your own. With `convergence`, a
    study or a table, settings are judged by their time to its target.
    """
    start = time.time()
    words = words_in(overrides)
    request = _read_single_request(words)
    asked = Search(
        id=uuid.uuid4().hex[:8],
        key="",  # It is set once the launch has been planned.
        started_unix_s=start,
        words=shown_words(words),
        budget_s=read_flag("budget", budget, read_duration) or DEFAULT_BUDGET_S,
        allowed=read_flag("allow", allow, _read_kinds) or [],
        also=read_try_flag(also, request.spec.requested.as_config()),
        convergence=str(path_of(convergence).absolute()) if convergence else None,
    )
    if asked.convergence:
        read_target(Path(asked.convergence))  # This refuses a bad one before anything is launched or submitted.
    destination = choose_destination([request], "search")
    place = destination.place
    if destination.queue:
        return _submit(request, asked, destination.queue, place)
    place.check()
    plan = _plan(request, functools.partial(shape_in, place))
    original, search = _open_search(plan, asked, request)
    if request.dry_run:
        return _result(SearchOutcome(message=NotStarted()))
    return search_in(place, search, original, plan.folder, start)


def search_in(place: Place, search: Search, original: Spec, folder: Path, start_unix_s: float) -> CommandResult:
    """Run a search on the machines at hand, store its outcome in the study `folder`, and return it.

    `original` is the launch to improve on, and the time budget counts from `start_unix_s`. Raise LaunchError if the
    original itself fails.
    """
    # Under --convergence, `law` gives the work that it takes to reach the training target at each global batch.
    law = read_target(Path(search.convergence)).law if search.convergence else None
    say(f"Tuning {original.title}, for at most {search.budget_s / MINUTE_S:.3g} min.")
    with open_launcher(folder, place, TO_RESUME) as launcher:
        trials = Trials(search, original, launcher, law, start_unix_s)
        winner = find_winner(trials)
    say_what_was_discarded(trials.runs)
    if winner is None:
        failed = trials.runs[-1]
        save_search(folder, dataclasses.replace(search, outcome={"failed": failed.result.reason}))
        raise LaunchError(
            f"The original must run before it can be tuned: {failed.result.reason} Log: {failed.files.log}"
        )
    # A measured gain over the original includes the law's ratio of work, whose uncertainty widens the gain's interval.
    if law and winner.kept and winner.gain:
        winner_batch = seen_batch(trials.runs_of(winner.changes)[0])
        work_ratio = law.ratio(winner_batch, seen_batch(trials.baseline))
        winner.gain_ci = with_work_uncertainty(winner.gain, winner.gain_ci, work_ratio)
    outcome = conclude(winner, trials, search, original, folder)
    save_search(folder, dataclasses.replace(search, outcome=to_plain_data(outcome)))
    write_atomically(folder / "tuning" / f"{search.id}.md", as_markdown(tune_sections(to_plain_data(outcome))))
    if original.requested.mlflow:
        report_on(folder, show=None, mlflow=True)
    return _result(outcome)


def _read_kinds(text: str) -> list[str]:
    """Return the kinds of change that a text such as "batch,numerics" names. Raise UsageError for an unknown one."""
    kinds = sorted({word.strip() for word in text.split(",") if word.strip()})
    for kind in kinds:
        if kind not in OPTIONAL_KINDS:
            raise UsageError(f"{kind!r:.40} is no kind of change. {suggest(kind, OPTIONAL_KINDS)}")
    return kinds


def _read_single_request(words: Sequence[str]) -> Request:
    """Return the request that the overrides describe, at its largest GPU count.

    Raise UsageError if they sweep over anything but the count, name a suite of models, or ask for batch_size=max.
    """
    requests = read_requests(words, "tune")
    settings = {digest(without_count(request.spec.requested.as_config())) for request in requests}
    if len(settings) != 1:
        raise UsageError("scaling.tune starts from one setting. For values of your own, use --try NAME=A,B.")
    request = max(requests, key=lambda request: request.gpus or [])
    if request.spec.requested.largest_batch or request.spec.requested.is_suite:
        raise UsageError("scaling.tune needs one model, and a number for batch_size. --allow batch tries larger ones.")
    request.check()
    return request


def _plan(request: Request, shape_of: Callable[[Request], Shape]) -> StudyPlan:
    """Return the plan of one launch at each of the request's counts, whatever the study already holds.

    `shape_of` gives the nodes and devices that a request would run on.
    """
    (plan,) = plan_studies([dataclasses.replace(request, repeats=1, resume=False)], shape_of)
    return plan


def _open_search(plan: StudyPlan, asked: Search, request: Request) -> tuple[Spec, Search]:
    """Open the study, store the search in it, and return the launch to improve on and the stored search.

    If the last search of the same command and code is to be resumed, this one takes over its id, and with that its
    finished trials. In a dry run the search is not stored.
    """
    original = plan.drafts[-1]  # It has the largest count.
    code = code_hash(original.model, source_files(original.model))
    # Two searches with the same key try the same things on the same code, whatever their budgets.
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


def _submit(request: Request, asked: Search, queue: Queue, login_node: Place) -> CommandResult:
    """Submit the search to the cluster as one job, and return its result.

    That is the search's outcome under cluster.wait, and otherwise only a message that names the job.
    """
    site = request.cluster.site
    if site.time_limit_h * HOUR_S < JOB_SLACK * asked.budget_s:
        raise UsageError(f"cluster.time={site.time} leaves no room for the budget. Make it a quarter longer than that.")
    submission = Submission(queue, login_node, request)
    plan = _plan(request, submission.shape_of)
    submission.preview(plan.folder, [plan.drafts[-1:]])  # One job, sized for the last launch, which is the largest.
    original, search = _open_search(plan, asked, request)
    if request.dry_run:
        return _result(SearchOutcome(message=NotStarted()))
    submission.submit({plan.folder: [[original]]})
    (job,) = submission.jobs[plan.folder]
    if not request.cluster.wait:
        tell(f"The result will be at the end of that log, and in {plan.folder / 'tuning' / search.id}.md")
        return _result(SearchOutcome(message=NotStarted(job=job.slurm_id)))
    submission.follow(plan.folder)
    ended = next(stored for stored in load_searches(plan.folder) if stored.id == search.id)
    if "message" not in ended.outcome:  # Only a search that came to its end has stored one.
        raise LaunchError(
            f"Job {job.slurm_id} ended without a result. See its log, and run the command again to go on."
        )
    return CommandResult(ended.outcome, tune_sections(ended.outcome), ended.outcome["trials"])


def _result(outcome: SearchOutcome) -> CommandResult:
    """Return the outcome as the API's result, which has its fields, its text, and a row for each trial."""
    return CommandResult(outcome, tune_sections(to_plain_data(outcome)), to_plain_data(outcome.trials))
