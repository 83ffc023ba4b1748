"""The recording of one training on one rank, from the end of its first step."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from scaling.rank import marks
from scaling.rank.clock import Span
from scaling.rank.probes import process
from scaling.rank.probes.memory import peak_memory, resident_bytes
from scaling.rank.sources.script.audio import ClipCounter
from scaling.rank.sources.script.observer import Observer
from scaling.rank.sources.script.step import UNSIZED, Step
from scaling.rank.step_split import StepSplitter
from scaling.rank.watching.description import Description
from scaling.rank.watching.history import History
from scaling.rank.watching.identity import Identity
from scaling.rank.watching.location import location_of
from scaling.rank.watching.step_clock import StepClock
from scaling.rank.watching.writer import Writer
from scaling.record.audio import ClipTotals
from scaling.record.watched.log import (
    ID_VARIABLE,
    NO_ID,
    Event,
    MemoryRow,
    Position,
    Program,
    RankLog,
    StepRow,
    Totals,
    WatchSettings,
)

FIRST_MEMORY_INTERVAL_S = 0.25  # It doubles whenever the table of readings is full.
REPLAYS_STEPS = "It replays its steps from a CUDA graph, where they cannot be counted."
# A step leaves none of our code in the processor's caches, so recording several steps together is far cheaper.
STEPS_PER_RECORDING = 16
MAX_UNRECORDED_S = 1.0
FIRST_STEPS = 32  # Each of these is recorded at once, so that a job that soon fails still has a rate.
PHASES = (marks.INPUT, marks.FORWARD, marks.BACKWARD, marks.OPTIMIZER, *marks.WAITS)  # in the order of `Totals`


class _Counts(NamedTuple):
    """What the host has counted up to the end of a step. The first fields are those of `Totals` after its time."""

    samples: int
    tokens: int
    unsized_batches: int
    calls: int
    evaluations: int
    loader_wait_s: float
    loader_restart_s: float
    loader_restarts: int


class _EndedStep(NamedTuple):
    """What is known of a step before the device has finished it."""

    number: int
    counts: _Counts
    input_size: int
    events: int


class Recording:
    """Records the steps that the observer reports, and has them written to the rank's file."""

    def __init__(
        self,
        observer: Observer,
        first_step: Step,
        identity: Identity,
        settings: WatchSettings,
        startup_s: float | None,
        clips: ClipCounter | None = None,
    ) -> None:
        self._clips = clips
        self._clip_totals: ClipTotals | None = None
        self._observer = observer
        self._identity = identity
        self._settings = settings
        self._startup_s = startup_s
        self._began_unix_s = time.time()
        self._training_thread = threading.get_ident()
        self._description = Description(observer, identity.world_size, settings.ranks_per_replica)
        self._description.add_step(first_step)
        self._device = self._description.device
        self._history = History(identity.world_size)
        self._splitter = StepSplitter()
        self.steps_done = 1
        self.events = 0  # the `Event` flags of the present step
        self._counts = self._counted(_Counts(0, 0, 0, 0, 0, 0.0, 0.0, 0), Step([], skipped=False))
        self._time_s = 0.0
        self._last_step_s = time.monotonic()
        self._last_recording_s = self._last_step_s
        self._steps_at_last_write = 0
        self._memory_interval_s = FIRST_MEMORY_INTERVAL_S
        self._next_memory_s = 0.0
        self._peak_memory_bytes: int | None = None
        self._first_core_wait = (time.monotonic(), process.core_wait_s())
        self._core_wait_share: float | None = None
        self._ending: tuple[str | None, str | None] = (None, None)
        self._writer: Writer | None = None
        if observer.is_sharded:
            marks.watch_streams(self._device)
        self._history.add_totals(self._totals(1, self._counts))
        observer.inputs.sizes.clear()
        self._clock = StepClock[_EndedStep](self._device)

    def start_writing(
        self, folder: Path, program: Callable[[], Program], on_error: Callable[[Exception], None]
    ) -> None:
        """Have the rank's file kept in its job's subfolder of `folder`. Only rank 0 asks for the `program`."""
        identity = self._identity

        def snapshot(interval_s: float) -> RankLog:
            return self._snapshot(interval_s, program() if identity.rank == 0 else None)

        path = folder / identity.job_name / f"{identity.rank}.json"
        self._writer = Writer(path, identity.world_size, snapshot, on_error)

    def add_step(self, step: Step) -> None:
        """Note a step that the host has just ended. Now and then, record all steps that the device has finished."""
        earlier = self._counts
        self._counts = counts = self._counted(earlier, step)
        events = self.events
        self.events = 0
        if counts.evaluations > earlier.evaluations:
            events |= Event.EVALUATION
        if counts.loader_restarts > earlier.loader_restarts:
            events |= Event.NEW_EPOCH
        self.steps_done += 1
        self._clock.end_step(_EndedStep(self.steps_done, counts, self._observer.inputs.sizes.pop(), events))
        self._last_step_s = time.monotonic()
        self._description.add_step(step)
        if not self._is_time_to_record():
            return
        self._last_recording_s = self._last_step_s
        self._record_finished_steps()
        if self._last_step_s >= self._next_memory_s:
            self._read_memory()

    def finish(self, ending: str, reason: str | None = None, *, wait: bool) -> None:
        """Stop marking, and have the file written a last time with that ending. With `wait`, wait for that."""
        marks.record_on(None)
        if self._ending == (None, None):
            self._ending = (ending, reason)
        if self._writer:
            self._writer.finish(wait=wait)

    def record_last_steps(self) -> None:
        """Record the steps that the device has finished and that are not yet recorded, and read the memory's peak."""
        self._record_finished_steps()
        self._peak_memory_bytes = max(self._peak_memory_bytes or 0, peak_memory(self._device) or 0) or None

    def _counted(self, earlier: _Counts, step: Step) -> _Counts:
        """Return the counts after one more step."""
        observer = self._observer
        loaded = observer.loaders.totals()
        return _Counts(
            earlier.samples + sum(step.batches),
            earlier.tokens + step.tokens,
            earlier.unsized_batches + step.batches.count(UNSIZED),
            observer.calls,
            observer.evaluations,
            loaded.wait_s,
            loaded.restart_s,
            loaded.restarts,
        )

    def _is_time_to_record(self) -> bool:
        if self.steps_done <= FIRST_STEPS or self.steps_done % STEPS_PER_RECORDING == 0:
            return True
        return self._last_step_s - self._last_recording_s >= MAX_UNRECORDED_S

    def _record_finished_steps(self) -> None:
        for spans, step in self._clock.finished_steps():
            self._record(spans, step)
        if self._clips:  # The counter may serve another training by the time that the file is last written.
            self._clip_totals = self._clips.totals

    def _record(self, spans: list[Span], step: _EndedStep) -> None:
        """Add a finished step to the history."""
        step_s = sum([seconds for _, seconds in spans])
        split = self._splitter.split(spans)
        self._time_s += step_s
        transfer_s = split.transfer_s or 0  # Most jobs have none, and an integer is shorter in the file.
        row = StepRow(
            step.number, step_s, split.input_s, split.own_s, split.wait_s, step.input_size, 0.0, 0, transfer_s
        )
        self._history.add_step(row, step.events)
        self._history.add_totals(self._totals(step.number, step.counts))

    def _totals(self, step: int, counts: _Counts) -> Totals:
        """Return the sums up to that step, which is the latest that was recorded."""
        phases_s = self._splitter.totals_s
        return Totals._make((step, self._time_s, *counts, *[phases_s[phase] for phase in PHASES]))

    def _read_memory(self) -> None:
        """Note the memory that the rank holds between two steps, its peak, and how long it has waited for a core."""
        device_bytes = 0
        peak_bytes = None
        if self._device.type == "cuda":
            allocated = torch.cuda.memory_stats_as_nested_dict(self._device)["allocated_bytes"]["all"]
            device_bytes = allocated["current"]
            peak_bytes = allocated["peak"]
        host_bytes = resident_bytes() or 0
        self._peak_memory_bytes = max(self._peak_memory_bytes or 0, peak_bytes or host_bytes) or None
        if self._history.add_memory(MemoryRow(self.steps_done, host_bytes, device_bytes)):
            self._memory_interval_s *= 2
        self._next_memory_s = self._last_step_s + self._memory_interval_s

        first_s, first_wait_s = self._first_core_wait
        wait_s = process.core_wait_s()
        if wait_s is not None and first_wait_s is not None:
            self._core_wait_share = (wait_s - first_wait_s) / (time.monotonic() - first_s)

    def _snapshot(self, interval_s: float, program: Program | None) -> RankLog:
        """Return the rank's file as it should be now. This runs on the writer's thread, and leaves the device alone."""
        ending, reason = self._ending
        tables: dict[str, Any] = self._history.tables()
        return RankLog(
            rank=self._identity.rank,
            world_size=self._identity.world_size,
            watch_id=os.environ.get(ID_VARIABLE, NO_ID),
            settings=self._settings,
            slurm_job_id=os.environ.get("SLURM_JOB_ID"),
            began_unix_s=self._began_unix_s,
            written_unix_s=time.time(),
            interval_s=interval_s,
            startup_s=self._startup_s,
            position=self._position(),
            training=self._description.training,
            program=program,
            ending=ending,
            ending_reason=reason,
            problem=REPLAYS_STEPS if self._clock.has_captured_a_step else self._description.problem,
            exchange_period=self._description.layout.exchange_period,
            peak_memory_bytes=self._peak_memory_bytes,
            core_wait_share=self._core_wait_share,
            clips=self._clip_totals,
            **tables,
        )

    def _position(self) -> Position:
        """Return where training is. The line of code is looked up only if no step has ended since the last call."""
        steps = self.steps_done
        location = None
        if steps == self._steps_at_last_write and self._ending == (None, None):
            location = location_of(self._training_thread)
        self._steps_at_last_write = steps
        timeline = self._clock.timeline
        return Position(
            steps_done=steps,
            marks_made=timeline.marks_made,
            is_waiting=timeline.last_name in (marks.OWN, marks.BACKWARD),  # Each is made just before a wait.
            quiet_s=time.monotonic() - self._last_step_s,
            location=location,
        )
