"""Watching the trainings of one process, from when it makes its first optimizer."""

import atexit
import contextlib
import multiprocessing
import multiprocessing.util
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.optim import Optimizer

from scaling.errors import one_line
from scaling.rank import shield
from scaling.rank.opened_files import OpenedFiles
from scaling.rank.patching import wrap
from scaling.rank.probes import process
from scaling.rank.sources.script.audio import count_clips
from scaling.rank.sources.script.observer import Observer
from scaling.rank.sources.script.step import UNSIZED, Step
from scaling.rank.watching.identity import identify, present_group_id
from scaling.rank.watching.program import ProgramWatch
from scaling.rank.watching.recording import Recording
from scaling.record.secrets import clean_text
from scaling.record.serial import load
from scaling.record.watched.log import (
    ID_VARIABLE,
    NO_ID,
    SETTINGS_FILE,
    WATCHED,
    Event,
    WatchSettings,
    trace_path,
)

STEPS_TO_FIND_BATCH_DIM = 2  # They are part of warm-up, so their samples do not count.


def watch(hook_folder: str, opened: OpenedFiles) -> None:
    """Record every training of this process in the study that the hook's folder belongs to."""
    folder = Path(hook_folder)
    shield.put_up(lambda error: watcher.give_up(error))  # first, since making the watcher already hooks the loaders
    try:
        watcher = Watcher(folder.parent.parent, load(folder / SETTINGS_FILE, WatchSettings), opened)
        watcher.install()
    except Exception:
        shield.switch_hooks_off()
        raise


class Watcher:
    """Begins a recording at the first step of each training, and ends it when the training or the process ends."""

    def __init__(self, study_dir: Path, settings: WatchSettings, opened: OpenedFiles) -> None:
        self._study_dir = study_dir
        self._settings = settings
        self._opened = opened
        self._program = ProgramWatch(started_unix_s=time.time() - (process.age_s() or 0.0))
        self._observer = Observer(settings.batch_dim or 0, self._on_step, on_new_training=self._end_recording)
        self._clips = count_clips(self._observer, settings.sample_rate)
        self._recording: Recording | None = None
        self._group_id: int | None = None  # of the process group that the recording began in
        self._inherited: Recording | None = None
        self._has_trained = False
        self._batches_loaded = 0
        self._has_given_up = False

    def install(self) -> None:
        """Hook into torch, and into the end of the process."""
        self._observer.install()
        wrap(torch, "save", self._around_saving)
        wrap(Optimizer, "state_dict", self._around_saving)  # for checkpoints that other code writes
        atexit.register(self._at_exit)
        os.register_at_fork(after_in_child=shield.callback(self._forget_recording))
        self._leave_trace("optimizer")

    def give_up(self, error: Exception) -> None:
        """End the recording for good after a fault, and say so in one line for the whole job, as far as can be."""
        shield.switch_hooks_off()
        if self._has_given_up:
            return
        self._has_given_up = True
        reason = _reason_for(error)
        try:
            with trace_path(self._study_dir, _watch_id(), "stopped").open("x") as trace:
                trace.write(reason)
            is_first_to_say = True
        except FileExistsError:
            is_first_to_say = _watch_id() == NO_ID and _leads_its_node()
        except OSError:
            is_first_to_say = _leads_its_node()
        if is_first_to_say:
            with contextlib.suppress(OSError):
                os.write(2, f"scaling.watch: the recording has ended, and the job goes on. {reason}\n".encode())
        with contextlib.suppress(Exception):  # The fault may be in there.
            self._opened.stop()
            if self._recording:
                self._recording.finish("unrecorded", reason, wait=False)

    def _on_step(self, step: Step) -> None:
        """Record a step that has just ended. The first of a training only begins its recording."""
        has_another_group = present_group_id() != self._group_id
        if has_another_group:
            self._end_recording()
        recording = self._recording
        batches_loaded = self._observer.loaders.batches_loaded - self._batches_loaded  # in this step
        self._batches_loaded += batches_loaded
        if recording is None or recording.steps_done < STEPS_TO_FIND_BATCH_DIM:
            self._look_for_batch_dim(step, batches_loaded)
            if self._clips:  # The first batches are often the longest, to show early whether the memory is enough.
                self._clips.reset()
        if UNSIZED in step.batches:
            step = self._with_known_sizes(step, batches_loaded)
        if recording:
            recording.add_step(step)
        else:
            self._begin_recording(step)

    def _begin_recording(self, first_step: Step) -> None:
        self._opened.stop()
        self._group_id = present_group_id()
        startup_s = None if self._has_trained else process.age_s()  # A later training's own start-up is not known.
        self._has_trained = True
        self._leave_trace("step")
        self._recording = Recording(self._observer, first_step, identify(), self._settings, startup_s, self._clips)
        opened = set(self._opened.paths)
        self._recording.start_writing(self._study_dir / WATCHED, lambda: self._program.describe(opened), self.give_up)
        if multiprocessing.parent_process():  # A forked rank ends without running the handlers of `atexit`.
            multiprocessing.util.Finalize(None, self._at_exit, exitpriority=0)

    def _end_recording(self) -> None:
        """End the present recording, if there is one, because another training begins."""
        if self._recording:
            self._recording.record_last_steps()
            self._recording.finish("ended", wait=False)
            self._recording = None

    def _forget_recording(self) -> None:
        """In a forked child, set the parent's recording aside. Freeing its CUDA events there would abort the child."""
        self._inherited = self._recording or self._inherited
        self._recording = None

    def _at_exit(self) -> None:
        """Write the last steps, and how the process ended."""
        recording = self._recording
        if recording is None:
            return
        error = getattr(sys, "last_value", None)  # Python sets it for an exception that nothing caught.
        with contextlib.suppress(Exception):  # as after a CUDA error
            if not self._has_given_up:
                recording.record_last_steps()
        try:
            if isinstance(error, BaseException):
                recording.finish("failed", clean_text(one_line(error))[:300], wait=True)
            else:
                recording.finish("ended", wait=True)
        except Exception as fault:
            self.give_up(fault)

    def _look_for_batch_dim(self, step: Step, batches_loaded: int) -> None:
        """Count samples along the input's second dimension if only that one has the loader's batch size.

        That is so where time comes first, as is the default of torch's recurrent layers and transformers.
        """
        observer = self._observer
        shape = observer.input_shape
        batch_size = observer.loaders.batch_size
        if self._settings.batch_dim is not None or not isinstance(shape, torch.Size) or len(shape) < 2:
            return
        is_one_batch_a_pass = batches_loaded >= len(step.batches)  # Otherwise the script cuts its batches up.
        if observer.is_scheduled:  # So does a pipeline, always along the first dimension.
            return
        is_images = len(shape) > 3
        if is_one_batch_a_pass and not is_images and shape[0] != batch_size and shape[1] == batch_size:
            observer.batch_dim = 1
            observer.sample_shapes.clear()

    def _with_known_sizes(self, step: Step, batches_loaded: int) -> Step:
        """Return the step with a size for each batch that was not seen: the stated one, or its part of those loaded."""
        samples_loaded = batches_loaded * (self._observer.loaders.batch_size or 0)
        size = self._settings.batch_size or samples_loaded // len(step.batches) or UNSIZED
        return Step([size if seen == UNSIZED else seen for seen in step.batches], step.skipped, step.tokens)

    def _around_saving(self, save: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run a function that a checkpoint needs, and note that the present step holds one."""
        if self._recording:
            self._recording.events |= Event.CHECKPOINT
        return save(*args, **kwargs)

    def _leave_trace(self, event: str) -> None:
        with contextlib.suppress(OSError):
            trace_path(self._study_dir, _watch_id(), event).touch()


def _watch_id() -> str:
    return os.environ.get(ID_VARIABLE, NO_ID)


def _leads_its_node() -> bool:
    return os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0")) == "0"


def _reason_for(error: Exception) -> str:
    """Return a fault in one short sentence."""
    if isinstance(error, OSError) and error.strerror:
        return f"The study's folder cannot be written: {error.strerror}."
    return clean_text(f"It met a fault of its own: {one_line(error)}")[:300]
