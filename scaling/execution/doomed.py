"""The launches that would only repeat a failure."""

from collections.abc import Sequence

from scaling.record.result import ALWAYS
from scaling.record.spec import Spec
from scaling.record.store import Run
from scaling.record.work import setting_of


def is_doomed(spec: Spec, last: Run, earlier: Sequence[Run]) -> bool:
    """Return whether a launch would fail as the last one did. `earlier` are the command's launches before that."""
    if last.result.status != "failed" or last.result.killed or setting_of(spec) != setting_of(last.spec):
        return False
    alike = [run for run in earlier if setting_of(run.spec) == setting_of(spec)]
    if last.result.recurs == ALWAYS and not any(run.result.status == "ok" for run in alike):
        return True
    at_this_count = [run.result for run in alike if run.spec.gpus == last.spec.gpus]
    if spec.gpus != last.spec.gpus or any(result.status == "ok" for result in at_this_count):
        return False
    return bool(last.result.recurs) or any(result.reason == last.result.reason for result in at_this_count)
