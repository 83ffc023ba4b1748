"""A user's script as a source of steps: it takes them by itself, and the observer reports each."""

import time
from collections.abc import Hashable

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from scaling.rank import marks
from scaling.rank.peers import Peers
from scaling.rank.sources.script import checks, facts
from scaling.rank.sources.script.audio import ClipCounter
from scaling.rank.sources.script.observer import Observer
from scaling.rank.sources.script.step import UNSIZED, Step
from scaling.rank.sources.source import StepSource, StepWork, WindowTotals
from scaling.rank.stale_weights import GatheredWeights
from scaling.record.audio import audio_work
from scaling.record.result import Traffic, unseen_shares
from scaling.record.spec import Spec

# Ranks that train together end a step at about the same time. One waits for the others this long, plus a few steps.
MIN_PEER_TIMEOUT_S = 15.0
PEER_TIMEOUT_STEPS = 5


class ScriptSource(StepSource):
    """Keeps and checks the steps that the observer reports. It is made once the script has taken its first step."""

    def __init__(self, observer: Observer, spec: Spec, peers: Peers, clips: ClipCounter | None = None) -> None:
        self._clips = clips
        self._observer = observer
        self._spec = spec
        self._peers = peers
        self.inputs = observer.inputs
        self.device = checks.checked_device(observer, peers, spec)
        checks.check_replicas(observer, spec.gpus)
        if observer.is_sharded:
            marks.watch_streams(self.device)
        self._gathered_weights = GatheredWeights(nn.Module() if observer.model is None else observer.model)
        self._steps: list[Step] = []
        self._state_bytes: int | None = None
        self._steps_before_window = 0
        self._steps_checked_for_overflow = 0
        self._last_step_end = time.perf_counter()
        self._longest_step_s = 0.0

    def add_step(self, step: Step) -> None:
        """Keep a training step that has just ended, and check the script during its first few steps.

        Also set how long this rank will wait for the others, from the longest step so far.
        """
        self._steps.append(step)
        if len(self._steps) <= checks.CHECKED_STEPS:
            self._note_state_bytes()
        if len(self._steps) == checks.CHECKED_STEPS:
            self._check_first_steps()
            self._gathered_weights.check()
        if len(self._steps) > 1:  # The first step began before this object was made, so its length is unknown.
            self._longest_step_s = max(self._longest_step_s, time.perf_counter() - self._last_step_end)
            self._peers.timeout_s = MIN_PEER_TIMEOUT_S + PEER_TIMEOUT_STEPS * self._longest_step_s
        self._last_step_end = time.perf_counter()

    @property
    def parameters(self) -> list[torch.Tensor]:
        return self._observer.parameters

    @property
    def ddp(self) -> DistributedDataParallel | None:
        return self._observer.ddp

    def traffic(self) -> Traffic | None:
        """Return what a step sends beside DDP's buckets under ZeRO-1. For a script's other strategies, return None."""
        return facts.traffic_of(self._observer)

    def new_shapes(self) -> list[Hashable]:
        """Return the shape of the model's latest input, as a list of one."""
        return [self._observer.input_shape]

    def overflowed(self) -> bool:
        """Return whether a GradScaler has skipped an update since the last call."""
        new_steps = self._steps[self._steps_checked_for_overflow :]
        self._steps_checked_for_overflow = len(self._steps)
        return any(step.skipped for step in new_steps)

    def empty_loaders(self) -> int:
        """Set the loader's prefetched batches aside, and return how many steps may then wait for it to refill."""
        self._observer.loaders.hold_ahead()
        return 1 + self._observer.loaders.workers

    def open_window(self) -> None:
        """Reset the totals, because the timed steps begin."""
        self._steps_before_window = len(self._steps)
        self._observer.reset_totals()
        if self._clips:
            self._clips.reset()

    def totals(self, mark_names: set[str]) -> WindowTotals:
        """Return the totals of the window that has just ended. Raise UsageError if its figures would mislead."""
        loaders = self._observer.loaders
        steps = self._steps[self._steps_before_window :]
        checks.check_weights(self._observer, self._peers, self._spec)
        if self._spec.training.global_batch_size and len(steps) >= checks.CHECKED_STEPS:
            checks.check_batches(steps, self._spec)  # The batch may have changed since the first steps.
        work = {}
        if all(step.tokens for step in steps):
            work["tokens"] = float(sum(step.tokens for step in steps))
        if self._clips:
            work |= audio_work(self._clips.totals, sum(self._samples_in(step) for step in steps))
        spec = self._spec
        precision = self._check_first_steps()
        script = facts.script_facts(self._observer, steps, self.device, precision, spec.training.micro_batch)
        has_loader = bool(loaders.batches_loaded)
        saw_communication = marks.COLLECTIVES in mark_names or (script.uses_ddp and marks.EXCHANGE in mark_names)
        return WindowTotals(
            facts=facts.workload_facts(self._observer, script, spec.gpus, self._state_bytes),
            samples=sum(self._samples_in(step) for step in steps),
            input=loaders.totals() if has_loader else None,
            work=work,
            unseen=unseen_shares(spec.gpus, has_loader=has_loader, saw_communication=saw_communication),
        )

    def step_to_count(self) -> StepWork | None:
        """Return the last step's samples and tokens, to scale a count of its FLOPs by, or None if no count is needed.

        No count is needed if the user has stated the FLOPs, or if there is no peak rate to compare them with.
        """
        timing = self._spec.timing
        has_peak = self.device.type == "cuda" or timing.peak_flops_per_s or timing.measure_peak
        if "flops" in self._spec.model.per_sample or not has_peak:
            return None
        last_step = self._steps[-1]
        return StepWork(self._samples_in(last_step), last_step.tokens)

    def _note_state_bytes(self) -> None:
        """Keep the largest size so far of this rank's weights, gradients and optimizer state."""
        held_bytes = facts.held_state_bytes(self._observer)
        if held_bytes is not None:
            self._state_bytes = max(self._state_bytes or 0, held_bytes)

    def _check_first_steps(self) -> str:
        """Raise UsageError if the first steps' batches or the precision are not as stated. Return the precision."""
        checks.check_batches(self._steps[: checks.CHECKED_STEPS], self._spec)
        return checks.checked_precision(self._observer, self.device, self._spec)

    def _samples_in(self, step: Step) -> int:
        """Return this rank's samples in a step: as they were seen or, if a batch's size was not, as the spec states."""
        training = self._spec.training
        if UNSIZED not in step.batches:
            return sum(step.batches)
        if training.global_batch_size:
            return training.micro_batch * training.accumulation
        return training.micro_batch * len(step.batches)
