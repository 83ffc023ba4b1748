"""A script's warm-up and timed steps. The script drives: each `yield` waits for the end of its next step."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Generator

from scaling.rank import stopping
from scaling.rank.clock import StepClock, Stretch, drain
from scaling.rank.diagnosis import MOST_STEPS, PASS_SHARE, traced_steps
from scaling.rank.probes.environment import describe
from scaling.rank.probes.memory import peak_memory
from scaling.rank.probes.nvml import GpuSampler
from scaling.rank.sources.script import checks
from scaling.rank.sources.script.marks import watch_phases
from scaling.rank.sources.script.observer import UNSIZED, Observer, Step
from scaling.rank.sources.script.peers import Peers
from scaling.rank.warmup import SHARE_OF_CAP, WarmUp
from scaling.record.code import code_hash, source_files
from scaling.record.result import InputTotals, RankResult, ScriptFacts, StepPlan, Window, WorkloadFacts
from scaling.record.serial import save
from scaling.record.spec import Spec
from scaling.record.store import RunFiles


class ScriptTimer:
    def __init__(self, spec: Spec, files: RunFiles, rank: int, on_plan: Callable[[StepPlan], None]) -> None:
        self._spec, self._files, self._rank, self._on_plan = spec, files, rank, on_plan
        self._code_hash = code_hash(
            spec.model, source_files(spec.model)
        )  # now, in case the user edits the files meanwhile
        self._course: Generator[None, int, None] | None = None
        self._steps: list[Step] = []
        self.result: RankResult | None = None  # as it stands, from the end of the first timed window on

    @property
    def steps_done(self) -> int:
        return len(self._steps)

    def advance(self, observer: Observer, step: Step) -> bool:
        """Returns whether more steps are wanted."""
        self._steps.append(step)
        if self._course is None:
            checks.check_ranks(self._spec)
            self.peers = Peers(self._rank, self._spec.gpus)
            self._observer, self._device = observer, checks.device_of(observer, self.peers, self._spec)
            self._course = self._measure()
            next(self._course)
            return True
        if self.steps_done == checks.CHECKED_STEPS:
            self._check_start()
        try:
            self._course.send(self._samples(step))
        except StopIteration:
            return False
        return True

    def _check_start(self) -> str:
        checks.check_batches(self._steps[: checks.CHECKED_STEPS], self._spec)
        return checks.precision_of(self._observer, self._device, self._spec)

    def _samples(self, step: Step) -> int:
        spec = self._spec
        if UNSIZED not in step.batches:
            return sum(step.batches)
        return spec.training.micro_batch * (
            spec.training.accumulation if spec.training.global_batch_size else len(step.batches)
        )

    def _measure(self) -> Generator[None, int, None]:
        spec, warm = self._spec, (yield from self._warm_up())
        result = yield from self._time(warm)
        save(self._files.window(self._rank), result, durable=False)  # whatever happens from here on, the rate stands
        if spec.timing.diagnose:
            steps = max(1, min(MOST_STEPS, int(PASS_SHARE * self.steps_done)))
            yield  # this one paid for storing the result
            diagnosis = yield from watch_phases(self._observer, steps, self._device, spec.gpus)
            self.result = dataclasses.replace(result, diagnosis=diagnosis)
        if spec.timing.profile:
            for _ in traced_steps(self._files.trace(self._rank), self._device):
                yield

    def _warm_up(self) -> Generator[None, int, WarmUp]:
        """The first step has been taken. As shapes are not known, only the step times tell when it is enough."""
        rule = self._spec.timing.stopping
        start = yield from self._stretch(
            max(self._spec.timing.warmup, checks.CHECKED_STEPS if rule.auto_warmup else 1) - 1
        )
        if not rule.auto_warmup:
            return WarmUp(self.steps_done, start.total_s, 0.0, start.step_s[-1] if start.step_s else None, None)
        times: list[float] = []
        late_s, wanted = 0.0, 1
        while wanted:
            times += (yield from self._stretch(wanted)).step_s
            late_s, left_s = statistics.fmean(times[len(times) // 2 :]), SHARE_OF_CAP * rule.time_cap_s - sum(times)
            wanted = self.peers.most(stopping.more_warmup(times, 0, late_s, rule.tolerance, left_s))
        charged_s, settled = min(sum(times), rule.time_cap_s / 2), stopping.has_settled(times, rule.tolerance)
        return WarmUp(self.steps_done, start.total_s + sum(times), charged_s, late_s, settled)

    def _time(self, warm: WarmUp) -> Generator[None, int, RankResult]:
        spec, rule, observer = self._spec, self._spec.timing.stopping, self._observer
        environment, left_s = describe(self._device), rule.time_cap_s - warm.charged_s
        sampler = GpuSampler(environment.device_uuid)
        upcoming = stopping.first_steps(warm.step_s, left_s) if rule.auto_steps and warm.step_s else spec.timing.steps
        upcoming, windows, started_unix_s = self.peers.most(upcoming), list[Stretch](), time.time()
        observer.reset_totals()
        sampler.start()
        while True:
            self._on_plan(StepPlan(warm.steps, self.steps_done - warm.steps + upcoming))
            windows.append((yield from self._stretch(upcoming)))
            steps, step_s = self._steps[warm.steps :], [time_s for window in windows for time_s in window.step_s]
            window_s = sum(window.total_s for window in windows)
            upcoming = stopping.more_steps(step_s, rule.tolerance, left_s - window_s) if rule.auto_steps else 0
            upcoming = self.peers.most(upcoming)
            waits = InputTotals(observer.wait_s, observer.restarts, observer.prefetch_batches)
            window = Window(
                started_unix_s=started_unix_s,
                window_s=window_s,
                step_s=step_s,
                loss=[],
                samples=sum(map(self._samples, steps)),
                work={},
                peak_memory_bytes=peak_memory(self._device),
                gpu=None if upcoming else sampler.stop(),
                input=waits if observer.loaded else None,
                loss_scale_fell=any(step.skipped for step in steps),
                warmup_steps=warm.steps,
                warmup_s=warm.total_s,
                settled=warm.settled,
                windows=len(windows),
                uncertainty=stopping.uncertainty(step_s) if rule.auto_steps else None,
            )
            checks.check_weights(observer, self.peers, spec)
            self.result = RankResult(self._rank, environment, self._facts(steps), window)
            if not upcoming:
                return self.result

    def _stretch(self, steps: int) -> Generator[None, int, Stretch]:
        clock = StepClock(self._device, steps)
        drain(self._device)
        self.peers.gather(None)  # the ranks start together
        start = time.perf_counter()
        clock.tick()
        for _ in range(steps):
            yield
            clock.tick()
        drain(self._device)
        return Stretch(time.perf_counter() - start, clock.step_s(), [])

    def _facts(self, steps: list[Step]) -> WorkloadFacts:
        observer = self._observer
        if (
            self._spec.training.global_batch_size and len(steps) >= checks.CHECKED_STEPS
        ):  # it may have changed since the start
            checks.check_batches(steps, self._spec)
        accumulation = statistics.median_high(len(step.batches) for step in steps)
        script = ScriptFacts(
            precision=self._check_start(),
            micro_batch=max(max(step.batches) for step in steps) or self._spec.training.micro_batch,
            accumulation=accumulation,
            uses_ddp=observer.uses_ddp,
            calls_per_batch=observer.calls_per_batch,
            evaluations=observer.evaluations,
            sharded=observer.is_sharded,
        )
        return WorkloadFacts(
            parameters=sum(parameter.numel() for parameter in observer.parameters),
            code_hash=self._code_hash,
            optimizer=" and ".join(sorted({type(optimizer).__name__ for optimizer in observer.optimizers})),
            dtypes=observer.dtypes,
            synthetic=False,
            samples_per_epoch=None,
            script=script,
        )
