"""Running a helper process that imports the user's code: the probe of a machine, or the sizing of a model."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from scaling.errors import Interrupted, UsageError
from scaling.execution.cleanup import scratch_in
from scaling.execution.guarding import guard_settings, refusal_in
from scaling.execution.process_tree import ProcessTree
from scaling.execution.signals import stop_on_signals
from scaling.record.spec import GuardSpec, ModelSpec

POLL_S = 0.02
# A user's module may read torchrun's variables on import.
AS_ONE_RANK = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1"}


def run_helper(
    command: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    models: Sequence[ModelSpec],
    guard: GuardSpec,
    timeout_s: float,
) -> int:
    """Run the command under the guard, with its output in `folder`/log, and return its exit code.

    It leaves no process behind. Raise TimeoutError if it takes too long, and Interrupted after a signal.
    """
    scratch = scratch_in(folder)
    assert scratch
    environment = {**environment, **AS_ONE_RANK}
    if not all(model.is_built_in for model in models):
        environment = guard_settings(scratch, models, guard, None).added_to(environment)
    deadline = time.monotonic() + timeout_s
    with stop_on_signals() as stop, (folder / "log").open("wb") as log:
        # The helper ends when its standard input does, which is even so after a SIGKILL here.
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
        tree = ProcessTree(process.pid)
        try:
            while process.poll() is None and not stop.requested():
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(POLL_S)
        finally:
            tree.end()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # those whose parent has gone
            process.communicate()
    if stop.signal_number:
        raise Interrupted(stop.signal_number)
    if refusal := refusal_in(scratch):
        raise UsageError(refusal)
    return process.returncode
