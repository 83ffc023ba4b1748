"""A launch on one rank: warm-up, the window, and the passes after it."""

import dataclasses
import gc

from scaling.rank import marks, passes, stopping
from scaling.rank.balance import MOST_DELAY, balanced
from scaling.rank.first_batches import RECORDER
from scaling.rank.loop import Course, Ended, Loop, Stretch
from scaling.rank.pause_search import look_for_pauses
from scaling.rank.probes.code_watch import CodeWatch
from scaling.rank.probes.environment import describe
from scaling.rank.probes.memory import peak_memory
from scaling.rank.probes.neighbours import Neighbours
from scaling.rank.probes.nvml import GpuSampler
from scaling.rank.warmup import START_UP_STEPS, WarmUp
from scaling.record.pauses import PauseSearch
from scaling.record.result import GpuReadings, RankResult, StepPlan, Window
from scaling.record.serial import save
from scaling.record.store import RunFiles


class Measurement:
    def __init__(self, loop: Loop, files: RunFiles, code: CodeWatch) -> None:
        self.loop, self._files, self._code = loop, files, code
        self._source, self._timing, self._rule = loop.source, loop.spec.timing, loop.spec.timing.stopping
        self._environment, self._warm = describe(loop.source.device), WarmUp(loop)
        self._neighbours = Neighbours(files, self._environment)
        self.result: RankResult | None = None  # as it stands, for a script that ends before we do

    def course(self) -> Course[None]:
        # A full collection over all that torch has imported takes as long as a step. Leave those objects out of it.
        gc.collect()  # Garbage that was frozen would keep its tensors, and count in the peak memory.
        gc.freeze()
        yield from self._warm.course()
        steps, peers = self._first_steps(), self.loop.peers
        if self._rule.auto_warmup and not self._rule.epochs:
            left_s = self._rule.time_cap_s / 2 - self._warm.charged_s
            lead_in = peers.most(stopping.lead_in(self.loop.spec.origin.repeat, steps, self._warm.step_s(), left_s))
            if lead_in:  # timed like a window, in case a script ends before the real one does
                self._warm.add((yield from self._window(lead_in, may_grow=False)))
        if self._rule.cycle:
            step_s = self._warm.step_s() or self._rule.cycle.calm_s / self._rule.cycle.steps
            steps = peers.most(stopping.in_whole_cycles(steps, step_s, self._rule.cycle))
        most_delay, source = MOST_DELAY if self._rule.auto_warmup else 0, self._source
        delay, steps = balanced(source.imbalance, source.position, 0, steps, most_delay, self._rule.auto_steps)
        delay, steps = peers.most(delay), peers.most(steps)
        self._warm.add((yield from self.loop.take(delay)))
        yield from self._window(steps, may_grow=self._rule.auto_steps)

        assert self.result
        save(self._files.window(peers.rank), self.result, durable=False)
        peers.gather()  # whatever happens to any rank from here on, the rate stands
        if self._timing.diagnose:
            self.result = dataclasses.replace(
                self.result, diagnosis=(yield from passes.diagnose(self.loop, self.result))
            )
        if self._timing.diagnose and source.uncounted_step():
            save(self._files.window(peers.rank), self.result, durable=False)
            self.result = yield from passes.with_flops(self.loop, self.result)
        if self._timing.profile:
            yield from passes.trace(self.loop, self._files.trace(peers.rank))
        if self._rule.looks_for_pauses:
            save(self._files.window(peers.rank), self.result, durable=False)
            yield from look_for_pauses(self.loop, self.result.window, self._keep_search)

    def fewest_steps(self) -> int:
        """In all, as far as is known by now."""
        warmup = stopping.fewest_judged(1, self._warm.step_s() or 1.0) if self._rule.auto_warmup else 0
        return max(self._timing.warmup, START_UP_STEPS + warmup if warmup else 1) + self._timing.steps

    def _first_steps(self) -> int:
        rule, steps = self._rule, self._timing.steps
        if rule.epochs:
            steps = self._source.steps_for(rule.epochs)
        elif rule.auto_steps and (step_s := self._warm.step_s()):
            steps = stopping.first_steps(step_s, rule.time_cap_s - self._warm.charged_s)
        return self.loop.peers.most(steps)

    def _window(self, upcoming: int, *, may_grow: bool) -> Course[Stretch]:
        """One stretch of steps or, if it may grow, a few, between which the ranks agree to go on."""
        loop, source, warm, rule = self.loop, self._source, self._warm, self._rule
        source.open_window()
        source.inputs.open_window()
        source.overflowed()
        timed, stretches, start = Stretch(0.0, [], []), 0, source.position
        sampler = GpuSampler(self._environment.device_uuid)
        loop.peers.gather()
        self._neighbours.start()
        sampler.start()
        try:
            while upcoming:
                loop.heartbeat.expect(StepPlan(loop.steps_done - len(timed.step_s), len(timed.step_s) + upcoming))
                stretches += 1
                timed, upcoming = timed + (yield from loop.take(upcoming, marked=self._timing.diagnose)), 0
                if may_grow:
                    left_s = rule.time_cap_s - warm.charged_s - timed.total_s
                    wanted, is_exact = stopping.go_on(warm.steady_s, timed.step_s, rule, left_s)
                    wanted = balanced(source.imbalance, start, len(timed.step_s), wanted, 0, not is_exact)[1]
                    upcoming = loop.peers.most(wanted)
        except Ended as ended:
            timed += ended.taken
            fewest = stopping.FEWEST_TIMED if rule.auto_steps else self._timing.steps
            if len(timed.step_s) >= (len(self.result.window.step_s) if self.result else fewest):
                self._keep(timed, stretches, start, sampler.stop())
            raise
        self._keep(timed, stretches, start, sampler.stop())
        return timed

    def _keep(self, timed: Stretch, stretches: int, start: int, gpu: GpuReadings | None) -> None:
        source, warm, steps = self._source, self._warm, len(timed.step_s)
        core_wait_s = self._neighbours.core_wait_s()
        totals = source.totals({name for name, _ in timed.spans})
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
            warmup_s=warm.total_s,
            settled=warm.settled,
            windows=stretches,
            uncertainty=stopping.doubt(warm.steady_s, timed.step_s) if self._rule.auto_steps and steps > 1 else None,
            imbalance=source.imbalance(start, steps) if source.imbalance else None,
            late_compilations=totals.late_compilations,
            earlier_step_s=[round(seconds, 7) for seconds in warm.steady_s],
            marks=marks.step_marks(timed.spans, totals.unseen) if self._timing.diagnose else None,
            neighbours=self._neighbours.since_start(),
            core_wait_s=core_wait_s,
            input_sizes=source.inputs.sizes[:steps],
            batch_digests=source.inputs.digests,
        )
        code = self._code
        facts = dataclasses.replace(
            totals.facts,
            code_hash=code.hash,
            code_files=code.files,
            read_files=code.read_files,
            first_batches=RECORDER.records(),
        )
        startup_s = self.loop.heartbeat.startup_s
        self.result = RankResult(self.loop.peers.rank, self._environment, facts, window, startup_s=startup_s)

    def _keep_search(self, search: PauseSearch) -> None:
        assert self.result
        self.result = dataclasses.replace(self.result, pause_search=search)
