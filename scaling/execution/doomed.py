"""Telling which planned launches would only repeat a failure, so that they can be skipped."""

from collections.abc import Sequence

from scaling.record.result import ALWAYS
from scaling.record.spec import Spec
from scaling.record.store import Run
from scaling.record.work import problem_of, setting_of


def is_doomed(spec: Spec, last: Run, earlier: Sequence[Run]) -> bool:
    """Return whether a planned launch is sure to fail as the `last` launch did, and so can be skipped.

    `earlier` are the command's launches before `last`. Only launches with the same setting are compared, which means
    that they differ in nothing but their count of GPUs or their repeat number. Training runs to one target are
    also compared across batch sizes and learning rates, for a failure that would come in any launch.
    """
    failure = last.result
    if failure.status != "failed" or failure.killed:  # A SIGKILL came from outside, and may not come again.
        return False
    if failure.recurs == ALWAYS and spec.timing.goal and last.spec.timing.goal:
        has_trained = any(run.result.learning for run in earlier)
        return problem_of(spec) == problem_of(last.spec) and not has_trained
    setting = setting_of(spec)
    if setting != setting_of(last.spec):
        return False

    # The failure says that it would come at any count. That is believed unless the setting has worked before.
    same_setting = [run for run in earlier if setting_of(run.spec) == setting]
    has_worked = any(run.result.status == "ok" for run in same_setting)
    if failure.recurs == ALWAYS and not has_worked:
        return True

    # Otherwise it can only tell about its own count, and only if that count has never worked.
    if spec.gpus != last.spec.gpus:
        return False
    results_at_count = [run.result for run in same_setting if run.spec.gpus == spec.gpus]
    if any(result.status == "ok" for result in results_at_count):
        return False
    is_known_to_recur = bool(failure.recurs)
    has_recurred = any(result.reason == failure.reason for result in results_at_count)
    return is_known_to_recur or has_recurred
