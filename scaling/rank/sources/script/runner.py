"""One rank of a script: running the script as `python` would, and ending it once it has been timed or trained."""

import contextlib
import dataclasses
import gc
import os
import runpy
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch.distributed as dist

from scaling.errors import UsageError, one_line
from scaling.rank.failure import fail
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.loop import Loop, SourceEnded, Steps
from scaling.rank.measurement import Measurement
from scaling.rank.patching import wrap
from scaling.rank.peers import Peers
from scaling.rank.preparing import prepare_rank
from scaling.rank.probes.code_watch import CodeWatch
from scaling.rank.probes.memory import is_out_of_memory
from scaling.rank.probes.peak import matmul_flops_per_s
from scaling.rank.recurrence import ScriptError
from scaling.rank.sources.script import checks
from scaling.rank.sources.script.audio import count_clips
from scaling.rank.sources.script.observer import Observer
from scaling.rank.sources.script.source import ScriptSource
from scaling.rank.sources.script.step import Step
from scaling.rank.sources.script.to_target.training import ScriptTraining
from scaling.record.code import source_files
from scaling.record.result import Learning
from scaling.record.script import ended_early, launcher_in
from scaling.record.secrets import clean_text, reveal_secrets
from scaling.record.serial import load
from scaling.record.spec import Spec
from scaling.record.store import RunFiles, quote_log

LOG_DELAY_S = 0.3  # for a script's last output to pass through srun and the launcher into the log
CLEAN_UP_S = 20.0  # for the script's `finally` blocks and exit handlers


def run_rank(run_dir: Path) -> None:
    """Run the script of the launch in `run_dir` in this process, time or train it, and write the rank's result."""
    files = RunFiles(run_dir)
    rank = int(os.environ.get("RANK", 0))  # `accelerate launch` gives a lone process no number.
    heartbeat = Heartbeat(files.rank(rank), rank, os.getppid())
    # A forked loader worker would abort if its garbage collector freed an inherited CUDA event or pinned tensor.
    os.register_at_fork(after_in_child=gc.freeze)
    try:
        spec = load(files.spec, Spec)
        _check_world_size(spec)
        prepare_rank(spec)
        _ScriptRun(spec, files, rank, heartbeat).run()
        gc.collect()  # This frees the DDP model. Otherwise gloo now and then aborts at exit.
        if dist.is_initialized():
            dist.destroy_process_group()
    except (Exception, SystemExit) as error:
        fail(heartbeat, error)


def _check_world_size(spec: Spec) -> None:
    """Raise UsageError if the user's launcher has started other ranks than the launch asks for, in all or on a node."""
    launcher = launcher_in(spec.model)
    if launcher is None:
        return
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    if world_size != spec.gpus:
        raise UsageError(
            f"{launcher.name} started a job of {world_size} rank(s), and gpus={spec.gpus}. {launcher.count_advice}"
        )
    on_node = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)  # The second is DeepSpeed's.
    if on_node not in spec.layout:
        raise UsageError(
            f"{launcher.name} started {on_node} rank(s) on one node, and the launch has {spec.place.nodes} node(s) of "
            f"up to {spec.layout[0]}. {launcher.count_advice}"
        )


class _Progress(NamedTuple):
    """A measurement that is under way."""

    source: ScriptSource
    measurement: Measurement
    steps: Steps[None]


class _ScriptRun:
    """Advances a measurement at each step that a script takes, and stops the script when the measurement is done.

    In a launch that has a target, the training to that target takes the place of the measurement.
    """

    def __init__(self, spec: Spec, files: RunFiles, rank: int, heartbeat: Heartbeat) -> None:
        self._spec = spec
        self._files = files
        self._heartbeat = heartbeat
        self._rank = rank
        self._code = CodeWatch(spec)
        self._observer = Observer(spec.model.args["batch_dim"], self._on_step, has_peers=spec.gpus > 1)
        self._clips = count_clips(self._observer, spec.model.args.get("sample_rate"))
        self._progress: _Progress | None = None  # It is None until the script's first step.
        self._training: ScriptTraining | None = None
        if spec.timing.goal:
            self._training = ScriptTraining(spec, files, self._observer, heartbeat, self._code)
        self._is_finished = False

    def run(self) -> None:
        """Run the script with our hooks in place, until we stop it or it ends by itself."""
        self._observer.install()
        if self._training:
            self._training.install()
        wrap(sys.modules["torch.multiprocessing.spawn"], "start_processes", self._refuse_spawn)
        error = _execute(self._spec, self._files)
        if self._is_finished:
            return
        if error:
            self._fail(error)
        if self._training:
            self._finish_training(self._training, self._training.after_script_ended())
        else:
            self._finish_early()

    def _on_step(self, step: Step) -> None:
        """Pass a step of the script on. Once no more are needed, stop the script with SystemExit."""
        if self._is_finished:  # The script caught our SystemExit, and trained on.
            _exit_now()
        try:
            if self._training:
                self._train(self._training, step)
            else:
                self._measure(step)
        except Exception as error:
            self._fail(error)
        if self._is_finished:
            raise SystemExit(0)

    def _measure(self, step: Step) -> None:
        """Give a step to the measurement, a generator that yields whenever it wants another, and finish at its end."""
        if self._progress is None:
            self._progress = self._begin_measuring()
        source, measurement, steps = self._progress
        source.add_step(step)
        try:
            next(steps)
        except StopIteration:
            self._finish(measurement)

    def _train(self, training: ScriptTraining, step: Step) -> None:
        """Give a step to the training to a target, and finish if it ends there."""
        if not self._heartbeat.steps_done:
            training.begin(*self._after_first_step())
        self._heartbeat.count_step()
        learning = training.add_step(step)
        if learning:
            self._finish_training(training, learning)

    def _after_first_step(self) -> tuple[ScriptSource, Peers]:
        """Check the script, which has taken its first step, and return it as a source of steps with its ranks."""
        spec = self._spec
        checks.check_ranks(spec)
        peers = Peers(self._rank, spec.gpus)
        source = ScriptSource(self._observer, spec, peers, self._clips)
        self._code.finish(source_files(spec.model), peers)
        return source, peers

    def _begin_measuring(self) -> _Progress:
        """Set up the measurement of the steps that follow the first."""
        source, peers = self._after_first_step()
        loop = Loop(source, self._spec, peers, self._heartbeat, steps_done=1)
        measurement = Measurement(loop, self._files, self._code)
        self._heartbeat.count_step()
        return _Progress(source, measurement, measurement.steps())

    def _finish_early(self) -> None:
        """Make a result from the steps of a script that ended too early. Fail if they are too few."""
        needed_steps = 0
        if self._progress:
            measurement = self._progress.measurement
            with contextlib.suppress(SourceEnded):
                self._progress.steps.throw(SourceEnded())
            if measurement.result is not None:
                self._finish(measurement)
                return
            needed_steps = measurement.min_total_steps()
        self._fail(UsageError(ended_early(self._spec, self._heartbeat.steps_done, needed_steps)))

    def _finish(self, measurement: Measurement) -> None:
        """Write the rank's result, and prepare for the script's end."""
        result = measurement.result
        if self._spec.timing.measure_peak and result and result.workload.script:
            peak = matmul_flops_per_s(measurement.loop.source.device, result.workload.script.fastest_precision)
            result = dataclasses.replace(result, peak_flops_per_s=peak)
        self._heartbeat.finish(result=result)
        self._prepare_to_end(measurement.loop.peers)

    def _finish_training(self, training: ScriptTraining, learning: Learning) -> None:
        """Write the rank's learning curve, and prepare for the script's end."""
        self._heartbeat.finish(learning=learning)
        self._prepare_to_end(training.peers)

    def _prepare_to_end(self, peers: Peers) -> None:
        """Limit the time that the script has to clean up, and wait for the other ranks."""
        self._is_finished = True

        watchdog = threading.Timer(CLEAN_UP_S, _exit_now)
        watchdog.daemon = True
        watchdog.start()

        with contextlib.suppress(OSError, RuntimeError, UsageError):
            self._files.window(peers.rank).unlink(missing_ok=True)
            # All results must be written first, since torchrun ends every rank when one fails on its way out.
            peers.gather()

    def _fail(self, error: BaseException) -> NoReturn:
        """Report an error and end the process. If we raised it, the script might catch it and train on."""
        fail(self._heartbeat, error)

    def _refuse_spawn(self, *args: Any, **kwargs: Any) -> None:
        """Stand in for torch.multiprocessing's `start_processes`, and fail the launch."""
        self._fail(
            UsageError("The script starts ranks of its own. Make it one rank that reads RANK, as torchrun expects.")
        )


def _execute(spec: Spec, files: RunFiles) -> BaseException | None:
    """Run the spec's script or module as `__main__`. Return the error that it died of, or None if it ended well."""
    target = spec.model.location
    sys.argv = [target, *reveal_secrets(sys.argv[1:])]
    try:
        if target.endswith(".py"):
            runpy.run_path(target, run_name="__main__")
        else:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
    except SystemExit as stop:
        if stop.code:
            return _exit_error(stop, files.log)
    except Exception as error:
        traceback.print_exc()
        if is_out_of_memory(error):
            return error
        return _crash_error(error, target)
    return None


def _exit_error(stop: SystemExit, log: Path) -> ScriptError:
    """Describe a script's exit with an error. If its code is only a number, add what the log says of the cause."""
    time.sleep(LOG_DELAY_S)
    cause = quote_log(log) if isinstance(stop.code, int) else ""
    return ScriptError(f"The script exited with {clean_text(repr(stop.code)):.200}. {cause}".strip(), stop)


def _crash_error(error: Exception, script_path: str) -> ScriptError:
    """Describe an exception of a script, with the innermost line of the script's own file that it passed through."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == script_path]
    where = f" at line {frames[-1].lineno}" if frames else ""
    return ScriptError(f"The script failed{where}: {one_line(error)}", error)


def _exit_now() -> NoReturn:
    """End the process with exit code 0, without running any more of the script's code."""
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)
