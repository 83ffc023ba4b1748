"""Which of the launches that a command asks for its study already has, so that they need not run again."""

from collections import Counter

from scaling.console import say
from scaling.record.missed_pauses import missed_pauses
from scaling.record.spec import Goal, Spec
from scaling.record.store import Run, Study
from scaling.record.superseded import superseded
from scaling.record.work import by_work, is_up_to_date, setting_of

SEED_RANGE = 2**32
MIN_WIDENING = 1.1  # of the limits that cut a training short, for it to be tried again


def launches_by_count(study: Study, draft: Spec) -> Counter[int]:
    """Return how many launches of the draft's work the study already has at each count of GPUs, for `resume`.

    A draft is the spec of a launch that has not started. Counted are the finished launches with the same keys, code and
    software, and those that a submitted job is running or will run.
    """
    setting = draft.origin.setting  # a hash of the work that the user asked for
    # These do not count: a smaller batch has replaced them, or their timed steps missed the script's pauses.
    replaced = {*superseded(study.runs), *missed_pauses(study.runs)}
    runs = [run for run in study.runs if setting_of(run.spec) == setting and run.name not in replaced]
    specs = [run.spec for run in _curve_to_join(runs, draft)]
    specs += [run.spec for run in runs if _is_running_in_job(run)]
    specs += [spec for spec in _queued_specs(study) if setting_of(spec) == setting]
    return Counter(spec.gpus for spec in specs)


def seeds_to_train(study: Study, draft: Spec, repeats: int, *, resume: bool) -> list[int]:
    """Return the seeds with which `scaling.converge` is to train at the draft's batch size.

    A draft is the spec of a launch that has not started. With `resume`, return those of the first `repeats` seeds that
    the study lacks. Otherwise return `repeats` new ones.
    """
    assert draft.timing.goal
    # A seed is taken if a launch with the same setting (a hash of the work) has its result, or will have.
    specs = [run.spec for run in study.learning if not _needs_training_again(run, draft.timing.goal)]
    specs += _queued_specs(study)
    taken = {spec.training.seed for spec in specs if setting_of(spec) == draft.origin.setting}
    first = draft.training.seed
    # For new seeds, look far enough that `repeats` remain once the taken ones are left out.
    seeds_to_try = repeats if resume else repeats + len(taken)
    free = [seed % SEED_RANGE for seed in range(first, first + seeds_to_try) if seed not in taken]
    return free[:repeats]


def _curve_to_join(runs: list[Run], draft: Spec) -> list[Run]:
    """Return the finished runs that had the same code and software as the planned launch, `draft`, will have.

    If there are finished runs and none matches, tell the user that a new curve starts, and return an empty list.
    """
    curves = [group.runs for group in by_work(run for run in runs if run.result.status == "ok")]
    up_to_date = [curve for curve in curves if is_up_to_date(curve[-1], draft)]
    if up_to_date:
        # There are several after a change that only a launch can see, such as a driver. The newest is the likeliest.
        return max(up_to_date, key=lambda curve: curve[-1].spec.origin.created_unix_s)
    if curves:
        say(f"The code of {draft.model.name}, torch or an NCCL variable has changed, so this starts a new curve.")
    return []


def _needs_training_again(run: Run, goal: Goal) -> bool:
    """Return whether the seed of a run of `scaling.converge` must be trained again for the present `goal`.

    It must if the run has no result, unless a submitted job is still running it. It also must if the run was stopped by
    its limits on time and steps, and `goal` allows over a tenth more of either.
    """
    learning = run.result.learning
    if not learning:  # It has failed, or has not ended yet.
        return not _is_running_in_job(run)
    earlier = run.spec.timing.goal
    assert earlier
    allows_more = goal.time_s > MIN_WIDENING * earlier.time_s or goal.max_steps > MIN_WIDENING * earlier.max_steps
    was_cut_short = any(attempt.ending == "unfinished" for attempt in learning.attempts)
    return was_cut_short and allows_more and not learning.script_ended


def _is_running_in_job(run: Run) -> bool:
    """Return whether the run is going on now, as a launch of a submitted job."""
    return run.result.status == "running" and bool(run.spec.origin.slot)


def _queued_specs(study: Study) -> list[Spec]:
    """Return the specs of the launches that wait in the study's submitted jobs."""
    return [launch.spec for launch in study.unstarted if launch.status == "queued"]
