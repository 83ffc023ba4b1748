"""One launch: start the ranks on each of its nodes, watch them, and leave none of them running."""

import contextlib
import dataclasses
import os
import shlex
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from scaling.console import always_shown, say
from scaling.execution.checkpoints import largest_checkpoint_bytes
from scaling.execution.cleanup import clean_up, create_scratch, folders_of_writes
from scaling.execution.guarding import refusal_in, secrets_in
from scaling.execution.node_command import hook_for, keeping_task_variables, node_command
from scaling.execution.outcome import describe_stall, judge, read_nodes, read_reports
from scaling.execution.place import Place
from scaling.execution.process_tree import ProcessTree
from scaling.rank.tether import send_variables
from scaling.record import secrets
from scaling.record.result import ALWAYS, RankReport, Result
from scaling.record.spec import Spec
from scaling.record.store import RunFiles

POLL_S = 0.25
MAX_LINE_BYTES = 1 << 20  # of the ranks' output, that are searched for secrets at once
FAILURE_REPORT_WAIT_S = 3.0  # after one rank's failure, for the others to report theirs
STOP_S = 5.0  # for the nodes to end their ranks, before we do
SIGNAL_DELAY_S = 1.0  # A job's cancellation or time limit reaches the ranks up to this long before it reaches us.


def launch(
    files: RunFiles,
    spec: Spec,
    place: Place,
    stopped: Callable[[], bool],
    on_progress: Callable[[int], None],
    on_report: Callable[[RankReport], None] = lambda report: None,
) -> Result:
    """Run a launch to its end, clean up after it, and return its result.

    It ends early once `stopped` returns True. While it runs, `on_progress` is given the number of finished steps, and
    `on_report` a rank's latest report. The user's own code runs under the guard, which keeps it from changing their
    files, and may stop the launch to do so.
    """
    if spec.model.is_built_in:
        return _launch(files, spec, place, stopped, on_progress, on_report)
    known_secrets = secrets.known_values()
    try:
        scratch = create_scratch(files.folder, private=bool(known_secrets))

        def stopped_or_refused() -> bool:
            """Return whether a stop was requested, or the guard has written a reason to stop the launch."""
            return stopped() or bool(refusal_in(scratch))

        result = _launch(files, spec, place, stopped_or_refused, on_progress, on_report)
        refusal = refusal_in(scratch)
        result = _with_checkpoint_size(result, scratch)
    finally:
        clean_up(files, known_secrets)
    if refusal and result.status != "ok":
        return Result("failed", refusal, time.time(), recurs=ALWAYS)
    return result


def _with_checkpoint_size(result: Result, scratch: Path) -> Result:
    """Return the result with the size of the largest checkpoint that the launch wrote while it trained."""
    if not result.ranks:
        return result
    window = result.ranks[0].window
    training_began_unix_s = window.started_unix_s - (window.warmup_s or 0.0)
    size = largest_checkpoint_bytes(folders_of_writes(scratch), training_began_unix_s)
    return dataclasses.replace(result, checkpoint_bytes=size)


def _launch(
    files: RunFiles,
    spec: Spec,
    place: Place,
    stopped: Callable[[], bool],
    on_progress: Callable[[int], None],
    on_report: Callable[[RankReport], None],
) -> Result:
    """Start the launch's nodes, watch them until they end or must be ended, and return the result."""
    runtime = spec.place.runtime
    hook = hook_for([spec.model], runtime, files.study_dir)
    arguments = [str(files.folder)]
    if hook:
        arguments.append(f"--hook={hook}")
    command = node_command("scaling.node", arguments, runtime, hook)
    starter = place.starter(spec)
    flags = ["--tethered"]
    if not starter.prefix:  # No scheduler numbers the nodes: this one is the first, and the user starts any others.
        flags.append("--node=0")
        _say_how_to_start_other_nodes(command, spec)
    with _log(files) as log:
        process = subprocess.Popen(
            [*starter.prefix, *keeping_task_variables([*command, *flags], runtime)],
            bufsize=0,
            env=starter.environment,
            stdin=subprocess.PIPE,  # The nodes end when this is written to or closed.
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C comes to us alone, and we end the ranks
        )
        tree = ProcessTree(process.pid)
        try:
            assert process.stdin
            send_variables(process.stdin, secrets_in(starter.environment))
            cut_short = _watch(process, tree, files, spec, stopped, on_progress, on_report)
        finally:
            _stop_nodes(process, tree)
    result = judge(files, spec, process.returncode, cut_short)
    if result.status == "failed" and place.allocation:
        time.sleep(SIGNAL_DELAY_S)  # The ranks may have died of a signal that has yet to reach us.
    if result.status == "failed" and stopped():
        return Result("interrupted", "stopped by a signal", time.time())
    return result


@always_shown()
def _say_how_to_start_other_nodes(command: list[str], spec: Spec) -> None:
    """Print the command that the user must run on each node but the first, under cluster=manual."""
    secret_variables = secrets.REFERENCE.findall(str(spec.model.args))
    for node in range(1, spec.place.nodes):
        say(f"Start node {node} with: cd {shlex.quote(str(Path.cwd()))} && {shlex.join(command)} --node {node}")
        if secret_variables:
            say(f"  First export there: {', '.join(secret_variables)}")


@contextlib.contextmanager
def _log(files: RunFiles) -> Iterator[IO[bytes]]:
    """Yield the file for the launch's output. Any secrets are taken out on the way, so the log never holds one."""
    with files.log.open("ab", buffering=0) as log:
        known_secrets = secrets.known_values()
        if not known_secrets:
            yield log
            return
        reading, writing = os.pipe()

        def copy() -> None:
            """Copy each line from the pipe to the log, without the secrets."""
            with os.fdopen(reading, "rb") as pipe:
                while line := pipe.readline(MAX_LINE_BYTES):
                    with contextlib.suppress(OSError, ValueError):  # on a full disk, the ranks must not block
                        log.write(secrets.clean_bytes(line, known_secrets))

        copier = threading.Thread(target=copy, daemon=True)
        copier.start()
        try:
            with os.fdopen(writing, "wb") as pipe:
                yield pipe
        finally:
            copier.join(STOP_S)


def _stop_nodes(process: subprocess.Popen[bytes], tree: ProcessTree) -> None:
    """Ask the nodes to end their ranks, wait a little, and then end whatever is left."""
    assert process.stdin is not None
    tree.refresh()
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        process.stdin.write(b"stop\n")
        process.wait(STOP_S)
    tree.end()
    process.wait()
    process.stdin.close()


def _watch(
    process: subprocess.Popen[bytes],
    tree: ProcessTree,
    files: RunFiles,
    spec: Spec,
    stopped: Callable[[], bool],
    on_progress: Callable[[int], None],
    on_report: Callable[[RankReport], None],
) -> Result | None:
    """Follow a running launch and report its progress, until its nodes exit or it must be ended.

    Return the launch's result if it is cut short, because `stopped` returns True or a step takes too long. Return None
    if the nodes exit or a rank fails: the result must then be read from their files.
    """
    steps_done = 0
    last_progress = time.monotonic()
    failed_at = None
    while process.poll() is None:
        time.sleep(POLL_S)
        now = time.monotonic()
        if stopped():
            return Result("interrupted", f"stopped by a signal after {steps_done} steps", time.time())
        with contextlib.suppress(OSError):
            os.utime(files.log)  # This tells a summary that is made meanwhile that the launch is alive.
        # All ranks and loaders exist by the end of the first step. A later scan for them would disturb the timing.
        if steps_done == 0:
            tree.refresh()
        reports = read_reports(files)
        nodes = read_nodes(files)
        rank_failed = any(report.failure for report in reports.values())
        node_failed = any(node.error or node.exit_codes for node in nodes.values())
        if rank_failed or node_failed:
            if failed_at is None:
                failed_at = now
            if now - failed_at > FAILURE_REPORT_WAIT_S:  # Ranks on other nodes may wait for the failed one for ever.
                return None
            continue
        # All ranks take each step together, so the highest count holds for all. A frozen rank may still report 0.
        latest = max((report.steps_done for report in reports.values()), default=0)
        if latest > steps_done:
            steps_done = latest
            last_progress = now
        if reports:  # The planned steps can only grow, so the report with the most has the latest plan.
            on_report(max(reports.values(), key=_planned_steps))
        on_progress(steps_done)
        limit_s = spec.timing.timeout_s if steps_done else spec.timing.startup_timeout_s
        if now - last_progress > limit_s:
            return _timeout_result(spec, steps_done, limit_s, describe_stall(spec, reports, nodes))
    return None


def _planned_steps(report: RankReport) -> int:
    """Return the number of steps that a rank has decided to time, or 0 if it has not decided yet."""
    return report.plan.steps if report.plan else 0


def _timeout_result(spec: Spec, steps_done: int, limit_s: float, stall: str) -> Result:
    """Return the result of a launch whose next step took too long. `stall` says where its ranks are."""
    key = "timeout_s" if steps_done else "startup_timeout_s"
    reason = f"step {steps_done + 1} did not finish within {limit_s:g} s: {stall}. If it is only slow, raise {key}."
    if spec.model.kind.has_own_loop and not steps_done:
        reason += " A script's step is a call of step() on a torch.optim optimizer."
    return Result("timeout", reason, time.time())
