"""Running a script as `python` would, and ending it once it has been timed."""

import contextlib
import dataclasses
import gc
import os
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch.distributed as dist

from scaling.errors import UsageError, one_line
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.loop import Course, Ended, Loop
from scaling.rank.measurement import Measurement
from scaling.rank.patching import wrap
from scaling.rank.peers import Peers
from scaling.rank.probes.code_watch import CodeWatch
from scaling.rank.probes.memory import is_out_of_memory
from scaling.rank.probes.peak import matmul_flops_per_s
from scaling.rank.recurrence import ScriptError
from scaling.rank.sources.script import checks
from scaling.rank.sources.script.observer import Observer, Step
from scaling.rank.sources.script.source import ScriptSource
from scaling.record.code import source_files
from scaling.record.script import arguments_of, ended_early
from scaling.record.secrets import clean_text
from scaling.record.spec import Spec
from scaling.record.store import RunFiles, log_says

LOG_DELAY_S = 0.3  # for its last words to pass srun and the launcher
CLEAN_UP_S = 20.0  # for the script's `finally` blocks and exit handlers

Fail = Callable[[BaseException], NoReturn]


def run_script(spec: Spec, files: RunFiles, heartbeat: Heartbeat, code: CodeWatch, fail: Fail) -> None:
    """`fail` ends the process, since the script might catch an error of ours and train on."""
    finished = threading.Event()
    timing: tuple[ScriptSource, Measurement, Course[None]] | None = None

    def begin() -> tuple[ScriptSource, Measurement, Course[None]]:
        checks.check_ranks(spec)
        peers = Peers(int(os.environ["RANK"]), spec.gpus)
        source = ScriptSource(observer, spec, peers)
        code.finish(source_files(spec.model), peers)
        measurement = Measurement(Loop(source, spec, peers, heartbeat, steps_done=1), files, code)
        heartbeat.count_step()
        return source, measurement, measurement.course()

    def finish(measurement: Measurement) -> None:
        result = measurement.result
        if spec.timing.measure_peak and result and (script := result.workload.script):
            peak = matmul_flops_per_s(measurement.loop.source.device, script.fastest_precision)
            result = dataclasses.replace(result, peak_flops_per_s=peak)
        heartbeat.finish(result=result)
        finished.set()
        watchdog = threading.Timer(CLEAN_UP_S, _leave)
        watchdog.daemon = True
        watchdog.start()
        with contextlib.suppress(OSError, RuntimeError, UsageError):
            files.window(measurement.loop.peers.rank).unlink(missing_ok=True)
            measurement.loop.peers.gather()  # torchrun ends every rank when one trips on its way out

    def on_step(step: Step) -> None:
        nonlocal timing
        if finished.is_set():  # it caught our exit
            _leave()
        try:
            source, measurement, course = timing = timing or begin()
            source.stepped(step)
            with contextlib.suppress(StopIteration):
                return next(course)
            finish(measurement)
        except Exception as error:
            fail(error)
        raise SystemExit(0)

    def refuse_spawn(*args: Any, **kwargs: Any) -> None:
        fail(UsageError("The script starts ranks of its own. Make it one rank that reads RANK, as torchrun expects."))

    observer = Observer(spec.model.args["batch_dim"], on_step, has_peers=spec.gpus > 1)
    observer.install()
    wrap(sys.modules["torch.multiprocessing.spawn"], "start_processes", refuse_spawn)
    problem = _run(spec, files)
    if not finished.is_set():
        if timing and not problem:
            with contextlib.suppress(Ended):
                timing[2].throw(Ended())
        if problem or timing is None or timing[1].result is None:
            needed = timing[1].fewest_steps() if timing else 0
            fail(problem or UsageError(ended_early(spec, heartbeat.steps_done, needed)))
        finish(timing[1])
    gc.collect()  # frees the DDP model, or gloo now and then aborts at exit
    if dist.is_initialized():
        dist.destroy_process_group()


def _run(spec: Spec, files: RunFiles) -> BaseException | None:
    """Returns what it died of."""
    target = spec.model.factory.rpartition(":")[0]
    sys.argv = [target, *arguments_of(spec, files.folder)]
    try:
        if target.endswith(".py"):
            sys.path[0] = str(Path(target).parent)
            runpy.run_path(target, run_name="__main__")
        else:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if stop.code:
            time.sleep(LOG_DELAY_S)
            said = log_says(files.log) if isinstance(stop.code, int) else ""
            return ScriptError(f"The script exited with {clean_text(repr(stop.code)):.200}. {said}".strip(), stop)
    except Exception as error:
        traceback.print_exc()
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == target]
        where = f" at line {frames[-1].lineno}" if frames else ""
        return error if is_out_of_memory(error) else ScriptError(f"The script failed{where}: {one_line(error)}", error)
    return None


def _leave() -> NoReturn:
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)
