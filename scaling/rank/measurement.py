"""Measuring a launch on one rank: the warm-up, the timed window, and the extra steps after it."""

import dataclasses
import gc

from scaling.rank import passes, stopping
from scaling.rank.balance import MAX_DELAY, WindowChoice, balanced
from scaling.rank.first_batches import RECORDER
from scaling.rank.loop import Loop, SourceEnded, Steps, StepTimes
from scaling.rank.pause_search import look_for_pauses
from scaling.rank.probes.code_watch import CodeWatch
from scaling.rank.probes.environment import describe_environment, with_nccl_transport
from scaling.rank.probes.memory import peak_memory
from scaling.rank.probes.neighbours import Neighbours
from scaling.rank.probes.nvml import GpuSampler
from scaling.rank.step_split import step_marks
from scaling.rank.warmup import START_UP_STEPS, WarmUp
from scaling.record.pauses import PauseSearch
from scaling.record.result import GpuReadings, RankResult, StepPlan, Window
from scaling.record.serial import save
from scaling.record.store import RunFiles

STORED_DIGITS = 7  # after the point, of the seconds of a warm-up step


class Measurement:
    """Decides which steps a rank takes and which of them are timed, and makes the rank's result from them."""

    def __init__(self, loop: Loop, files: RunFiles, code: CodeWatch) -> None:
        self.loop = loop
        self._files = files
        self._code = code
        self._source = loop.source
        self._timing = loop.spec.timing
        self._rule = loop.spec.timing.stopping
        self._environment = describe_environment(loop.source.device)
        self._warmup = WarmUp(loop)
        self._neighbours = Neighbours(files, self._environment)
        self.result: RankResult | None = None  # It is kept up to date, since a script may end at any step.

    def steps(self) -> Steps[None]:
        """Take all steps of the launch: the warm-up, the timed window, and those after it. They fill in `result`."""
        # A full collection over all that torch has imported takes as long as a step. Leave those objects out of it.
        gc.collect()  # Garbage that was frozen would keep its tensors, and count in the peak memory.
        gc.freeze()
        yield from self._warmup.steps()
        window_steps = self._initial_window_steps()
        if self._rule.auto_warmup and not self._rule.epochs:
            yield from self._take_lead_in(window_steps)
        window = self._place_window(window_steps)
        delay_times = yield from self.loop.take(window.delay)
        self._warmup.add(delay_times)
        yield from self._time_window(window.steps, may_grow=self._rule.auto_steps)
        yield from self._after_window()

    def min_total_steps(self) -> int:
        """Return the fewest steps, warm-up included, that a script must take for us to measure it.

        Under `warmup=auto` it is an estimate from the step times so far, or from 1 s a step if there are none.
        """
        min_warmup = 1
        if self._rule.auto_warmup:
            step_s = self._warmup.typical_step_s() or 1.0
            min_warmup = START_UP_STEPS + stopping.min_judged_steps(shapes=1, step_s=step_s)
        return max(self._timing.warmup, min_warmup) + self._timing.steps

    def _initial_window_steps(self) -> int:
        """Agree with the other ranks on how many steps to time at first.

        That is the steps of the epochs that were asked for, or under `steps=auto` a number that suits the step time, or
        else the spec's number.
        """
        steps = self._timing.steps
        if self._rule.epochs:
            steps = self._source.steps_for(self._rule.epochs)
        elif self._rule.auto_steps:
            step_s = self._warmup.typical_step_s()
            if step_s:
                steps = stopping.first_steps(step_s, self._rule.time_cap_s - self._warmup.charged_s)
        return self.loop.peers.maximum(steps)

    def _take_lead_in(self, window_steps: int) -> Steps[None]:
        """Lengthen the warm-up by a number of steps that differs by repeat, so that each times different steps.

        Those steps are timed like a window, in case a script ends before the real window does.
        """
        left_s = self._rule.time_cap_s / 2 - self._warmup.charged_s
        wanted = stopping.lead_in(self.loop.spec.origin.repeat, window_steps, self._warmup.typical_step_s(), left_s)
        steps = self.loop.peers.maximum(wanted)
        if steps:
            times = yield from self._time_window(steps, may_grow=False)
            self._warmup.add(times)

    def _place_window(self, steps: int) -> WindowChoice:
        """Return the untimed steps to take first (`delay`) and the steps to time, as agreed among the ranks.

        About `steps` are timed. If training pauses regularly, as for checkpoints, that is rounded up to whole periods.
        Under `warmup=auto` or `steps=auto`, the window is then adjusted so that its batches are of average size.
        """
        peers = self.loop.peers
        cycle = self._rule.cycle
        if cycle:
            earlier_launch_step_s = cycle.calm_s / cycle.steps
            step_s = self._warmup.typical_step_s() or earlier_launch_step_s
            steps = peers.maximum(stopping.in_whole_cycles(steps, step_s, cycle))
        choice = balanced(
            self._source.imbalance,
            self._source.position,
            done=0,
            wanted=steps,
            max_delay=MAX_DELAY if self._rule.auto_warmup else 0,
            free=self._rule.auto_steps,
        )
        return WindowChoice(peers.maximum(choice.delay), peers.maximum(choice.steps))

    def _time_window(self, steps: int, *, may_grow: bool) -> Steps[StepTimes]:
        """Time `steps` steps, make `result` from them, and return their times.

        With `may_grow`, add further parts for as long as any rank wants more. If the source ends early, the steps so
        far still become the result, provided that they are enough.
        """
        loop = self.loop
        source = self._source
        source.open_window()
        source.inputs.open_window()
        source.overflowed()  # The call resets the source's flag, so that the warm-up's overflows don't count.
        timed = StepTimes()
        parts = 0
        start = source.position
        sampler = GpuSampler(self._environment.device_uuid)
        loop.peers.gather()
        self._neighbours.start()
        sampler.start()
        try:
            while steps:
                done = len(timed.step_s)
                loop.heartbeat.expect(StepPlan(warmup=loop.steps_done - done, steps=done + steps))
                parts += 1
                timed += yield from loop.take(steps, marked=self._timing.diagnose)
                steps = self._steps_to_add(timed, start) if may_grow else 0
                steps = steps or source.steps_to_whole_periods(len(timed.step_s), timed.total_s)
        except SourceEnded as ended:
            timed += ended.completed
            if len(timed.step_s) >= self._min_steps_to_keep():
                self._set_result(timed, parts, start, sampler.stop())
            raise
        self._set_result(timed, parts, start, sampler.stop())
        return timed

    def _steps_to_add(self, timed: StepTimes, start: int) -> int:
        """Agree with the other ranks on how many steps to add to the window that began at batch position `start`."""
        left_s = self._rule.time_cap_s - self._warmup.charged_s - timed.total_s
        extension = stopping.extend_window(self._warmup.steady_s, timed.step_s, self._rule, left_s)
        choice = balanced(
            self._source.imbalance,
            start,
            done=len(timed.step_s),
            wanted=extension.steps,
            max_delay=0,
            free=not extension.is_exact,
        )
        return self.loop.peers.maximum(choice.steps)

    def _min_steps_to_keep(self) -> int:
        """Return how many timed steps are enough for a result, if a script ends before all of them were taken."""
        if self.result:  # The end of the warm-up was timed as a fallback. Replace that only with as many steps.
            return len(self.result.window.step_s)
        if self._rule.auto_steps:
            return stopping.MIN_TIMED_STEPS
        return self._timing.steps

    def _after_window(self) -> Steps[None]:
        """Take the extra steps that the spec asks for: diagnosis, FLOP count, trace and search for pauses."""
        assert self.result
        loop = self.loop
        self._save_interim_result()
        loop.peers.gather()  # Whatever happens to any rank from here on, the rate is saved.
        if self._timing.diagnose:
            diagnosis = yield from passes.diagnose(loop, self.result)
            self.result = dataclasses.replace(self.result, diagnosis=diagnosis)
            if self._source.step_to_count():
                self._save_interim_result()
                self.result = yield from passes.with_flops(loop, self.result)
        if self._timing.profile:
            yield from passes.trace(loop, self._files.trace(loop.peers.rank))
        if self._rule.looks_for_pauses:
            self._save_interim_result()
            yield from look_for_pauses(loop, self.result.window, self._set_pause_search)

    def _save_interim_result(self) -> None:
        """Write the result so far to the rank's window file, where it outlives a failure in later steps."""
        save(self._files.window(self.loop.peers.rank), self.result, durable=False)

    def _set_result(self, timed: StepTimes, parts: int, start: int, gpu: GpuReadings | None) -> None:
        """Set `result` from the timed steps that have just ended, and all that was counted during them.

        `parts` is 1 plus the number of times that the window was extended. `start` is the source's position in its
        data, in steps, when the window began.
        """
        source = self._source
        warmup = self._warmup
        steps = len(timed.step_s)
        core_wait_s = self._neighbours.core_wait_s()
        totals = source.totals({name for name, _ in timed.spans})
        uncertainty = None
        if self._rule.auto_steps and steps > 1:
            uncertainty = stopping.window_uncertainty(warmup.steady_s, timed.step_s)
        window = Window(
            started_unix_s=self._neighbours.started_unix_s,
            window_s=timed.total_s,
            step_s=timed.step_s,
            loss=totals.loss,
            samples=totals.samples,
            work=totals.work,
            peak_memory_bytes=peak_memory(source.device),
            gpu=gpu,
            input=totals.input,
            loss_scale_fell=source.overflowed(),
            warmup_steps=self.loop.steps_done - steps,
            warmup_s=warmup.total_s,
            settled=warmup.settled,
            windows=parts,
            uncertainty=uncertainty,
            imbalance=source.imbalance(start, steps) if source.imbalance else None,
            late_compilations=totals.late_compilations,
            earlier_step_s=[round(seconds, STORED_DIGITS) for seconds in warmup.steady_s],
            marks=step_marks(timed.spans, totals.unseen) if self._timing.diagnose else None,
            neighbours=self._neighbours.since_start(),
            core_wait_s=core_wait_s,
            input_sizes=source.inputs.sizes[:steps],
            batch_digests=source.inputs.digests,
        )
        facts = dataclasses.replace(
            totals.facts,
            code_hash=self._code.hash,
            code_files=self._code.files,
            read_files=self._code.read_files,
            first_batches=RECORDER.records(),
        )
        startup_s = self.loop.heartbeat.startup_s
        environment = with_nccl_transport(self._environment, self._source.device)
        self.result = RankResult(self.loop.peers.rank, environment, facts, window, startup_s=startup_s)

    def _set_pause_search(self, search: PauseSearch) -> None:
        """Put what the search for pauses has found so far into the result."""
        assert self.result
        self.result = dataclasses.replace(self.result, pause_search=search)
