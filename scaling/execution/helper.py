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
from scaling.execution.guarding import guard_settings, refusal_in, secrets_in
from scaling.execution.process_tree import ProcessTree
from scaling.execution.signals import stop_on_signals
from scaling.hook.folder import install_launch_hook
from scaling.rank.tether import send_variables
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
    hook: Path | None = None,
) -> int:
    """Run a command that imports these models, with its output in `folder`/log, and return its exit code.

    `folder` comes from `helper_folder`. If any model is the user's own, the guard diverts the command's writes into
    the scratch folder there. Raise TimeoutError if the command takes too long, Interrupted after a signal, and
    UsageError if the guard had to stop it. `hook` is the hook's folder, if the caller has made one already.
    """
    scratch = scratch_in(folder)
    assert scratch
    variables = AS_ONE_RANK | secrets_in(environment)
    runs_users_code = not all(model.is_built_in for model in models)
    if runs_users_code:
        hook = hook or install_launch_hook(folder, with_package=False)
        variables |= guard_settings(scratch, hook, models, guard, run=None).variable()
    exit_code = _run_to_end(command, environment, variables, folder / "log", timeout_s)
    if refusal := refusal_in(scratch):
        raise UsageError(refusal)
    return exit_code


def _run_to_end(
    command: Sequence[str],
    environment: Mapping[str, str],
    variables: Mapping[str, str],
    log_path: Path,
    timeout_s: float,
) -> int:
    """Run a command with its output in a log, and return its exit code. Leave none of its processes behind.

    It is sent `variables` on its standard input. Raise TimeoutError if it takes too long, and Interrupted after a
    signal.
    """
    deadline = time.monotonic() + timeout_s
    with stop_on_signals() as stop, log_path.open("wb") as log:
        # A helper exits when its standard input is closed. So it does not outlive us, even if we get a SIGKILL.
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
        tree = ProcessTree(process.pid)
        try:
            assert process.stdin
            send_variables(process.stdin, variables)
            while process.poll() is None and not stop.requested():
                if time.monotonic() > deadline:
                    raise TimeoutError
                time.sleep(POLL_S)
        finally:
            tree.end()
            # A process whose parent has exited is no longer in the tree, but is still in the process group.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
    if stop.signal_number:
        raise Interrupted(stop.signal_number)
    return process.returncode
