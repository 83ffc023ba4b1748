"""A user's script as a source of steps: it takes them by itself, and the observer reports each."""

import dataclasses
import time
from collections.abc import Hashable

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from scaling.rank import marks
from scaling.rank.pause_search import TIME_CAPS
from scaling.rank.peers import Peers
from scaling.rank.sources.script import checks, facts
from scaling.rank.sources.script.audio import ClipCounter
from scaling.rank.sources.script.observer import Observer
from scaling.rank.sources.script.step import UNSIZED, Step
from scaling.rank.sources.source import StepSource, StepWork, WindowTotals
from scaling.rank.stale_weights import GatheredWeights
from scaling.record.audio import audio_work
from scaling.record.layout import DATA_PARALLEL, Layout
from scaling.record.layout_evidence import Evidence, Settled, settle
from scaling.record.result import Traffic, unseen_shares
from scaling.record.serial import from_json
from scaling.record.spec import Spec

# Ranks that train together end a step at about the same time. One waits for the others this long, plus a few steps.
MIN_PEER_TIMEOUT_S = 15.0
PEER_TIMEOUT_STEPS = 5
MAX_STEPS_TO_FIRST_EXCHANGE = 1100  # DiLoCo's replicas average their weights every 500 steps, or 1,000.


class ScriptSource(StepSource):
    """Keeps and checks the steps that the observer reports. It is made once the script has taken its first step."""

    def __init__(self, observer: Observer, spec: Spec, peers: Peers, clips: ClipCounter | None = None) -> None:
        self._clips = clips
        self._observer = observer
        self._spec = spec
        self._peers = peers
        self.inputs = observer.inputs
        self.device = checks.checked_device(observer, peers, spec)
        if observer.is_sharded:
            marks.watch_streams(self.device)
        self._gathered_weights = GatheredWeights(nn.Module() if observer.model is None else observer.model)
        self._steps: list[Step] = []
        self._state_bytes: int | None = None
        self._steps_before_window = 0
        self._window_has_opened = False
        self._settled: Settled | None = None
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
            self._check_early()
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
        self._window_has_opened = True
        self._steps_before_window = len(self._steps)
        self._observer.reset_totals()
        if self._clips:
            self._clips.reset()

    def steps_to_whole_periods(self, timed_steps: int, timed_s: float) -> int:
        """Return the steps that the window lacks, if the replicas average their weights only now and then.

        Until two such exchanges have shown their period, the window doubles, within limits.
        """
        if self._spec.gpus == 1 or self._settle().is_synchronised:
            return 0
        period = self._exchange_period()
        if period:
            return -timed_steps % period
        if checks.replicas_agree(self._observer, self._peers, self._replicas) and not self._last_exchange():
            return 0  # They exchange their gradients in a way that we do not see.
        rule = self._spec.timing.stopping
        budget_s = rule.time_cap_s * (TIME_CAPS if rule.auto_steps else 1)
        wanted = min(timed_steps, MAX_STEPS_TO_FIRST_EXCHANGE - len(self._steps))
        wanted = min(wanted, int((budget_s - timed_s) * timed_steps / timed_s))
        if last_exchange := self._last_exchange():  # The second is due after as many steps again.
            wanted = 2 * last_exchange - len(self._steps)
        return self._peers.maximum(max(0, wanted))

    def totals(self, mark_names: set[str]) -> WindowTotals:
        """Return the totals of the window that has just ended. Raise UsageError if its figures would mislead."""
        loaders = self._observer.loaders
        steps = self._steps[self._steps_before_window :]
        settled, averages_every = self.check_training()
        if self._spec.training.global_batch_size and len(steps) >= checks.CHECKED_STEPS:
            checks.check_batches(steps, self._spec, self.layout)  # It may have changed since the first steps.
        work = {}
        if all(step.tokens for step in steps):
            work["tokens"] = float(sum(step.tokens for step in steps))
        if self._clips:
            work |= audio_work(self._clips.totals, sum(self._samples_in(step) for step in steps))
        spec = self._spec
        precision = self._check_first_steps()
        script = facts.script_facts(self._observer, steps, self.device, precision, spec.training.micro_batch)
        has_loader = bool(loaders.batches_loaded)
        saw_own_communication = marks.COLLECTIVES in mark_names or marks.TRANSFERS in mark_names
        saw_communication = saw_own_communication or (script.uses_ddp and marks.EXCHANGE in mark_names)
        workload = facts.workload_facts(self._observer, script, self._replicas, self._state_bytes)
        return WindowTotals(
            facts=settled.applied_to(workload, self._peers.rank, averages_every),
            samples=sum(self._samples_in(step) for step in steps),
            input=loaders.totals() if has_loader else None,
            work=work,
            unseen=unseen_shares(spec.gpus, has_loader=has_loader, saw_communication=saw_communication),
        )

    def check_training(self) -> tuple[Settled, int | None]:
        """Raise UsageError if the weights are not finite, or the replicas have trained independently.

        Return the layout, and every how many steps the replicas average their weights if not in each.
        """
        settled = self._settle()
        checks.check_weights(self._observer)
        return settled, None if settled.is_synchronised else self._checked_averaging()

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

    @property
    def layout(self) -> Layout:
        """Return the launch's layout and this rank's place in it, or plain data parallelism until that is settled."""
        return self._settled.layouts[self._peers.rank] if self._settled else DATA_PARALLEL

    @property
    def _replicas(self) -> int:
        return self._spec.gpus // self.layout.ranks_per_replica

    def _evidence(self) -> Evidence:
        return self._observer.layout.evidence(self._observer.trained(), self.inputs.digests)

    def _settle(self) -> Settled:
        """Agree with the other ranks on the layout, and return it. Raise UsageError if it cannot be known."""
        gathered = self._peers.gather(dataclasses.asdict(self._evidence()))
        evidence = [from_json(Evidence, fields) for fields in gathered]
        self._settled = settle(evidence, self._spec.model.ranks_per_replica, checks.RANKS_PER_REPLICA)
        checks.check_placeholders(self._spec, self.layout)
        return self._settled

    def _exchange_period(self) -> int:
        """Agree with the other ranks on every how many steps the script itself exchanges weights. 0 if not seen."""
        return self._peers.maximum(self._observer.layout.exchange_period or 0)

    def _last_exchange(self) -> int:
        """Agree with the other ranks on the last step in which the script itself exchanged weights. 0 if none did."""
        collectives = self._observer.layout.collectives
        return self._peers.maximum(max(collectives.exchange_steps, default=0) if collectives else 0)

    def _checked_averaging(self) -> int | None:
        """Return every how many steps the replicas average their weights, or None if they exchange in every step.

        Raise UsageError if they have trained independently.
        """
        period = self._exchange_period()
        if period > 1:
            return period
        has_own_experts = period == 1 and self.layout.ep > 1  # Those weights rightly differ.
        if not has_own_experts and not checks.replicas_agree(self._observer, self._peers, self._replicas):
            raise checks.independent_copies(len(self._steps))
        return None

    def _check_early(self) -> None:
        """Check the first steps, as far as can be done without making the ranks wait for each other in a timed step."""
        if not self._window_has_opened:
            self._settle()
        elif not self._settled:
            evidence = self._evidence()
            if not evidence.is_plain or evidence.micro_batches or self._spec.ranks_per_replica > 1:
                return
        self._check_first_steps()

    def _note_state_bytes(self) -> None:
        """Keep the largest size so far of this rank's weights, gradients and optimizer state."""
        held_bytes = facts.held_state_bytes(self._observer)
        if held_bytes is not None:
            self._state_bytes = max(self._state_bytes or 0, held_bytes)

    def _check_first_steps(self) -> str:
        """Raise UsageError if the first steps' batches or the precision are not as stated. Return the precision."""
        checks.check_batches(self._steps[: checks.CHECKED_STEPS], self._spec, self.layout)
        return checks.checked_precision(self._observer, self.device, self._spec)

    def _samples_in(self, step: Step) -> int:
        """Return this rank's samples in a step: as they were seen or, if a batch's size was not, as the spec states."""
        training = self._spec.training
        if UNSIZED not in step.batches:
            return sum(step.batches)
        if training.global_batch_size:
            return training.micro_batch * training.accumulation
        return training.micro_batch * len(step.batches)
