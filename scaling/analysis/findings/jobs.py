"""The findings that one watched job gives by itself. Each is in shares of its step, since it needs no baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scaling.analysis.curves.breakdown import breakdown, collective_waits_s
from scaling.analysis.findings.input import adding_workers, keeping_workers
from scaling.analysis.findings.job_lags import Lag, calm_columns, slow_rank_of
from scaling.analysis.findings.remedies import (
    ACCUMULATION_FACTOR,
    MAX_SAVED_SHARE,
    ByCount,
    gain_from_larger_steps,
    remedies,
)
from scaling.analysis.phrases import joined, up_to, with_remedies
from scaling.analysis.remarks import Cause, Finding, Remedy
from scaling.analysis.units import duration, size
from scaling.record.spec import count_of
from scaling.record.store import Run
from scaling.record.strategies import traits_of
from scaling.record.watched.facts import MemoryCreep, PauseKind

MIN_SHARE = 0.1  # of a step, from which a wait gets a finding
MIN_PAUSE_SHARE = 0.05  # of the time
MAX_RANKS_NAMED = 8
PHASE_WORDS = {
    "forward": "its forward pass",
    "backward": "its backward pass",
    "forward and backward": "its forward and backward passes",
    "optimizer": "the optimizer, or the script's own code between steps",
}
PAUSE_ADVICE = {
    "checkpoint": "Write it in the background, or less often",
    "evaluation": "Evaluate less often, or on fewer samples",
    "new epoch": "Give the DataLoader persistent_workers=True",
    "input stall": "Look at the storage, or copy the data to a local disk",
}


@dataclass(frozen=True)
class JobFinding(Cause):
    """A finding on the newest watched job at one count."""

    gpus: int
    device: str

    @property
    def where(self) -> str:
        return f"On {count_of(self.gpus, self.device)}"


@dataclass(frozen=True)
class SlowLoader(JobFinding):
    """One rank waits for its input, and the others for that rank."""

    code = "input_bound"

    lag: Lag

    def cause(self) -> str:
        return (
            f"{self.where}, the others wait for {_rank_words(self.lag)}, which waits {duration(self.lag.lag_s)} longer "
            f"for its input in each step of {duration(self.lag.step_s)}.{_others_words(self.lag)}"
        )

    def remedy(self) -> str:
        gain = _gain_words(self.lag.lag_s / self.lag.step_s)
        return f"Look at its part of the data, its storage and its loader's cores ({gain})."


@dataclass(frozen=True)
class SlowWork(JobFinding):
    """One rank takes longer over its own work, and the others wait for it."""

    code = "slow_rank"

    lag: Lag

    def cause(self) -> str:
        lag = self.lag
        text = (
            f"{self.where}, the others wait for {_rank_words(lag)}, which takes {duration(lag.lag_s)} longer in each "
            f"step of {duration(lag.step_s)}, mostly in {PHASE_WORDS[lag.phase]}.{_others_words(lag)}"
        )
        if lag.size_ratio:
            text += f" Its inputs are {lag.size_ratio:.2f} times as large."
        return text

    def remedy(self) -> str:
        lag = self.lag
        advice = "Check what else runs there, and try another node"
        if lag.size_ratio:
            advice = "Give every rank batches of the same size"
        elif lag.phase == "optimizer":
            advice = "Look for work that only that rank does, such as logging"
        return f"{advice} ({_gain_words(lag.lag_s / lag.step_s)})."


@dataclass(frozen=True)
class AllWaitForInput(JobFinding):
    """The ranks wait for their input, and none stands out."""

    code = "input_bound"

    share: float
    workers: int

    def cause(self) -> str:
        return f"{self.where}, {self.share:.0%} of a step goes to waiting for input, with num_workers={self.workers}."

    def remedy(self) -> str:
        return _with_gain("Give the DataLoader more workers, and cores for them", self.share, self.remedies)


@dataclass(frozen=True)
class RanksTakeTurns(JobFinding):
    """In each step another rank is the slow one."""

    code = "uneven_steps"

    share: float

    def cause(self) -> str:
        return (
            f"{self.where}, {self.share:.0%} of a step goes to waiting for whichever rank is slowest, and none always "
            "is."
        )

    def remedy(self) -> str:
        return f"Give all ranks batches of similar length in the same step ({_gain_words(self.share)})."


@dataclass(frozen=True)
class MuchCommunication(JobFinding):
    """Even the last rank to arrive waits long for the collectives."""

    code = "communication_bound"

    share: float
    exchanges: int
    shards_weights: bool
    larger_steps_gain: float  # From accumulating or, if the weights are sharded, from twice the batch.

    def cause(self) -> str:
        return f"{self.where}, {self.share:.0%} of a step goes to communication that computing does not hide."

    def remedy(self) -> str:
        if self.exchanges > 1:
            advice = f"It exchanges {self.exchanges} times a step, and once would do: accumulate under no_sync"
            return _with_gain(advice, self.share, self.remedies)
        larger_steps = "accumulate four times the batches under no_sync"
        if self.shards_weights:
            larger_steps = "give each rank twice the batch"
        advice = f"Check the link, or {larger_steps}"
        if self.remedies:
            return with_remedies(f"{advice}.", self.remedies)
        return f"{advice} ({up_to(self.larger_steps_gain)})."


@dataclass(frozen=True)
class CostlyPauses(JobFinding):
    """One kind of pause takes much of the time."""

    code = "pauses"

    kind: PauseKind
    share: float

    def cause(self) -> str:
        return f"{self.where}, {self.share:.0%} of the time goes to pauses ({pause_words(self.kind)})."

    def remedy(self) -> str:
        first_cause, *_ = self.kind.cause.split(" and ")
        advice = PAUSE_ADVICE.get(first_cause, "Look for what the script does then")
        return _with_gain(advice, self.share, self.remedies)


@dataclass(frozen=True)
class MemoryCreeps(JobFinding):
    """A rank holds more and more memory."""

    code = "memory_creep"

    creep: MemoryCreep

    def cause(self) -> str:
        creep = self.creep
        text = (
            f"{self.where}, the {creep.memory} memory of rank {creep.rank} grows by {size(creep.bytes_per_step)} a "
            f"step, and is at {size(creep.held_bytes)}."
        )
        if creep.steps_left is not None:
            text += f" At that rate the GPU is full in {creep.steps_left:,} more steps."
        return text

    def remedy(self) -> str:
        return "Look for tensors that are kept, such as a loss that is stored without .item()."


def pause_words(kind: PauseKind) -> str:
    """Return a kind of pause in words, such as "checkpoint: 4.00 s every 500 steps, on rank 0"."""
    cause = "cause unknown" if kind.cause == "unknown" else kind.cause
    text = f"{cause}: {duration(kind.pause_s)}"
    if kind.period:
        text += f" every {kind.period:,} steps"
    else:
        text += ", once" if kind.count == 1 else f", {kind.count:,} times at no regular period"
    return text if kind.rank is None else f"{text}, on rank {kind.rank}"


def job_findings(by_count: ByCount, causes: Sequence[Finding]) -> list[Finding]:
    """Return the findings on a curve's newest job at its largest count, the costliest first, if that was watched.

    One with the code of one of the `causes` is left out, unless it alone names the rank whose loader is slow.
    """
    run = by_count[max(by_count)][-1]
    if not run.job:
        return []
    costs = [*_waits(run), *_pauses(run)]
    findings = [finding for _, finding in sorted(costs, key=lambda cost: cost[0], reverse=True)]
    if run.job.creep:
        findings.append(MemoryCreeps(run.spec.gpus, run.spec.device, run.job.creep))
    findings = [_with_flags(finding, by_count) for finding in findings]
    explained_codes = {cause.code for cause in causes}
    return [finding for finding in findings if finding.code not in explained_codes or isinstance(finding, SlowLoader)]


def _with_flags(finding: Finding, by_count: ByCount) -> Finding:
    """Return the finding with the script's own flags that would help as its remedies, where it has any."""
    if isinstance(finding, AllWaitForInput):
        saved_share = min(finding.share, 1 / 2) if finding.workers else finding.share  # The remedy doubles them.
        return replace(finding, remedies=adding_workers(by_count, finding.workers, _gain(saved_share)))
    if isinstance(finding, CostlyPauses) and finding.kind.cause == "new epoch":
        return replace(finding, remedies=keeping_workers(by_count, _gain(finding.share)))
    if isinstance(finding, MuchCommunication) and finding.exchanges == 1:
        training = by_count[finding.gpus][-1].spec.training
        less_often = {"accumulation": ACCUMULATION_FACTOR * training.accumulation}
        if finding.shards_weights:  # It then sends as much for each batch, however many a step has.
            less_often = {"batch_size": 2 * training.batch_size}
        return replace(finding, remedies=remedies(by_count, less_often, gain=finding.larger_steps_gain))
    return finding


def _waits(run: Run) -> Iterator[tuple[float, Finding]]:
    """Yield each finding on what a job's ordinary steps wait for, with the share of a step that it costs."""
    step = breakdown(run)
    assert step
    gpus = run.spec.gpus
    device = run.spec.device
    ranks = run.result.ranks
    input_s = calm_columns(run, step.input_s)
    own_s = calm_columns(run, step.own_s)
    marks = [rank.window.marks for rank in ranks if rank.window.marks]
    wait_s = calm_columns(run, np.array([of_rank.wait_s for of_rank in marks]))
    step_s = float((input_s + own_s + wait_s).mean())

    lag = slow_rank_of(run)
    if lag:
        kind = SlowLoader if lag.phase == "input" else SlowWork
        yield lag.lag_s / lag.step_s, kind(gpus, device, lag)
    first_stage = step.stages[0]  # It has all ranks, unless they form a pipeline.
    input_share = float(np.median(input_s[first_stage].mean(axis=1))) / step_s
    loader = ranks[first_stage[0]].window.input
    is_one_ranks_loader = lag is not None and lag.phase == "input"
    if loader and input_share >= MIN_SHARE and not is_one_ranks_loader:
        yield input_share, AllWaitForInput(gpus, device, input_share, loader.workers or 0)
    if gpus == 1 or "communication" not in step.parts_s:
        return

    turns_s = max((own_s[peers].max(axis=0) - own_s[peers].mean(axis=0)).mean() for peers in step.stages)
    turns_share = float(turns_s) / step_s
    if turns_share >= MIN_SHARE and not lag:
        yield turns_share, RanksTakeTurns(gpus, device, turns_share)
    collectives_s = calm_columns(run, collective_waits_s(marks, is_pipeline=step.is_pipeline))
    communication_share = float(collectives_s.min(axis=0).mean()) / step_s
    if communication_share >= MIN_SHARE:
        exchanges = ranks[0].diagnosis.exchanges if ranks[0].diagnosis else 1
        shards_weights = traits_of(run.spec.training.strategy).shards_weights
        factor = 2 if shards_weights else ACCUMULATION_FACTOR
        gain = gain_from_larger_steps(step, communication_share * step.step_s, factor)
        yield communication_share, MuchCommunication(gpus, device, communication_share, exchanges, shards_weights, gain)


def _pauses(run: Run) -> Iterator[tuple[float, Finding]]:
    """Yield a finding for each kind of pause that takes much of a job's time, with that share."""
    assert run.job
    for kind in run.job.pauses:
        share = kind.count * kind.pause_s / run.job.counted_s
        if share >= MIN_PAUSE_SHARE:
            yield share, CostlyPauses(run.spec.gpus, run.spec.device, kind, share)


def _rank_words(lag: Lag) -> str:
    place = f"{lag.host}, {lag.gpu}" if lag.gpu else lag.host
    return f"rank {lag.rank} ({place})"


def _others_words(lag: Lag) -> str:
    """Return a sentence, after a space, on the ranks that are nearly as slow as the slowest. "" if there are none."""
    ranks = lag.nearly_as_slow
    if not ranks:
        return ""
    if len(ranks) > MAX_RANKS_NAMED:
        return f" {len(ranks)} more ranks are nearly as slow."
    return f" Nearly as slow: rank {joined(ranks)}."


def _with_gain(advice: str, saved_share: float, flags: Sequence[Remedy]) -> str:
    """Return a text that ends in advice, followed by the script's flags for that or else by what it could gain."""
    if flags:
        return with_remedies(f"{advice}.", flags)
    return f"{advice} ({_gain_words(saved_share)})."


def _gain_words(saved_share: float) -> str:
    return up_to(_gain(saved_share))


def _gain(saved_share: float) -> float:
    return 1 / (1 - min(MAX_SAVED_SHARE, saved_share))
