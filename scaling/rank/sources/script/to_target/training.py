"""A script's training run to a target: evaluating it now and then, and ending it on all ranks together."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from scaling.errors import UsageError, nearest_choice
from scaling.rank import learning_rules as rules
from scaling.rank.heartbeat import Heartbeat
from scaling.rank.learning_curve import Evaluation, LearningCurve, is_finite
from scaling.rank.peers import Peers
from scaling.rank.probes.code_watch import CodeWatch
from scaling.rank.probes.environment import in_gpu_sandbox
from scaling.rank.recurrence import RequestError
from scaling.rank.sources.script import checks
from scaling.rank.sources.script.observer import Observer
from scaling.rank.sources.script.source import ScriptSource
from scaling.rank.sources.script.step import UNSIZED, Step
from scaling.rank.sources.script.to_target.backward import BackwardLosses, StepLosses
from scaling.rank.sources.script.to_target.loss import Batching, LossScale, settle_scale
from scaling.rank.sources.script.to_target.reports import Reports
from scaling.record.first_loss import FirstLoss
from scaling.record.result import Attempt, Learning
from scaling.record.script import ended_early, learning_rate_of, lr_rule_of
from scaling.record.spec import Spec
from scaling.record.store import RunFiles, load_runs
from scaling.record.work import problem_of

MAX_BATCH_ERROR = 0.25  # by which the mean batch of a run may differ from the stated one
MAX_REPORT_GAP = 0.5  # of the steps so far. Across a wider gap between two reports, no crossing is interpolated.
MAX_NAMES_SHOWN = 30


class _RankNews(NamedTuple):
    """What a rank has seen since the last evaluation."""

    step: int
    elapsed_s: float
    samples: list[int]  # by step
    losses: list[float | None]  # by step, the sum of its backward passes. None for a step that is not whole
    reports: list[tuple[int, float]]  # of the metric, each with the steps that were done


class ScriptTraining:
    """Follows a script's loss, or the metric that it reports, until that reaches the target or the run must end.

    Nothing is evaluated until the first steps have been checked. Their evaluations are then made up for.
    """

    def __init__(self, spec: Spec, files: RunFiles, observer: Observer, heartbeat: Heartbeat, code: CodeWatch) -> None:
        assert spec.timing.goal and spec.training.global_batch_size
        self._spec = spec
        self._goal = spec.timing.goal
        self._global_batch = spec.training.global_batch_size
        self._files = files
        self._observer = observer
        self._heartbeat = heartbeat
        self._code = code
        self._backward = BackwardLosses(observer)
        self._reports = Reports(self._goal.metric or "")
        self._curve = LearningCurve()
        self._scale = LossScale(weight=1.0, first_loss=None)
        self._outrun_at = math.inf
        self._steps_done = 0
        self._next_evaluation = 1
        self._unread_steps: list[tuple[Step, StepLosses]] = []
        # These are of all ranks together.
        self._samples: list[float] = []  # by step
        self._losses: list[float] = []  # by step
        self._metric: dict[int, float] = {}  # by the steps that were done when it was reported

    def install(self) -> None:
        """Begin to record the script's losses and reports."""
        self._backward.install()
        if self._goal.metric:
            self._backward.reads_graphs = False
            self._reports.install()

    def begin(self, source: ScriptSource, peers: Peers) -> None:
        """Start the clock, at the end of the script's first step. Raise RequestError if its rate was scaled wrongly."""
        self._source = source
        self.peers = peers
        self._start = time.perf_counter()
        optimizer = self._observer.optimizers[0]
        group = optimizer.param_groups[0]
        self._lr = learning_rate_of(self._spec) or float(group.get("initial_lr", group.get("lr") or 0))
        is_sgd = isinstance(getattr(optimizer, "optim", optimizer), torch.optim.SGD)  # ZeRO keeps it in `optim`.
        if is_sgd and self._goal.lr_rule == "auto" and learning_rate_of(self._spec):
            raise RequestError(
                "The script trains with SGD, whose rate usually grows in proportion to the batch, and {lr} grew with "
                "its square root. Add converge.lr_rule=linear, or else sqrt or none."
            )

    def add_step(self, step: Step) -> Learning | None:
        """Take note of a step that has just ended. Return the launch's result if training ends here."""
        self._source.add_step(step)
        self._unread_steps.append((step, self._backward.end_step()))
        self._steps_done += 1
        self._reports.steps_done = self._steps_done
        if self._steps_done < checks.CHECKED_STEPS:
            return None
        if self._steps_done == checks.CHECKED_STEPS:
            self._read_first_steps()
        while self._next_evaluation <= self._steps_done:
            ending = self._evaluate(self._next_evaluation, reports_before=self._next_evaluation)
            if ending == "reached":
                self._source.check_training()
            if ending:
                return self._result(ending)
        return None

    def after_script_ended(self) -> Learning:
        """Return the launch's result for a script that has ended by itself. Raise UsageError if it hardly trained."""
        if self._steps_done < checks.CHECKED_STEPS:
            raise UsageError(ended_early(self._spec, self._steps_done))
        self.peers.timeout_s = None  # One rank may evaluate or save for long after the others have ended.
        ending = self._evaluate(self._steps_done, reports_before=math.inf)
        return self._result(ending or "unfinished", script_ended=not ending)

    def _read_first_steps(self) -> None:
        """Learn what a whole step is, how the loss is scaled, and what the study's earlier runs have set as limits."""
        # A loop that accumulates may take its first step early, and an epoch may end in a short one.
        self._whole_step = max((step for step, _ in self._unread_steps[1:]), key=self._samples_in)
        self._backward.reads_graphs = False
        first_losses = self._read_earlier_runs()
        if not self._goal.metric:
            whole_steps = [(step, losses) for step, losses in self._unread_steps if self._is_whole(step)]
            layout = self._source.layout
            replicas = self._spec.gpus // layout.ranks_per_replica
            splits_loss = layout.ranks_per_replica > layout.tp  # Under tensor parallelism, each rank has all of it.
            batching = Batching(self._global_batch, replicas, bool(self._observer.strategy), splits_loss)
            self._scale = settle_scale(whole_steps, batching, first_losses, self.peers)

    def _read_earlier_runs(self) -> list[FirstLoss]:
        """Return the first losses of the study's runs of this problem and seed, and note when one outruns this run."""
        first_losses = []
        rivals = []  # the attempts at this batch size
        launches = load_runs(self._files.study_dir, among=["learning"]).learning if self.peers.rank == 0 else []
        for launch in launches:
            learning = launch.result.learning
            if not learning or learning.code_hash != self._code.hash:
                continue
            training = launch.spec.training
            if problem_of(launch.spec) != problem_of(self._spec) or training.seed != self._spec.training.seed:
                continue
            if learning.first_loss:
                first_losses.append(vars(learning.first_loss))
            if training.global_batch_size == self._global_batch:
                rivals += [attempt for attempt in learning.attempts if attempt.lr_factor not in self._goal.lr_search]
        first_losses, self._outrun_at = self.peers.gather([first_losses, rules.outrun_steps(rivals)])[0]
        return [FirstLoss(**fields) for fields in first_losses]

    def _samples_in(self, step: Step) -> int:
        """Return this rank's samples in a step. A batch whose size was not seen is taken to be as stated."""
        return sum(self._spec.training.micro_batch if size == UNSIZED else size for size in step.batches)

    def _is_whole(self, step: Step) -> bool:
        """Return whether a step has all its batches. The loss of a shorter one may be on another scale."""
        if self._spec.model.args["check_batch"]:
            return step.batches == self._whole_step.batches
        return len(step.batches) == len(self._whole_step.batches)

    def _evaluate(self, step: int, reports_before: float) -> str:
        """Evaluate the run as it was after `step`, and set the next evaluation. Return why it ends, or else ""."""
        elapsed_s = self._pool_news(step, reports_before)
        loss = rules.smoothed_loss(self._losses) if self._losses else None
        name = self._goal.metric or "loss"
        at_step, value = self._latest_metric() if self._goal.metric else (step, math.nan if loss is None else loss)
        evaluation = Evaluation({name: value}, loss)
        if self._curve.has_diverged(evaluation):
            return "diverged"
        is_new = not self._curve.at_steps or at_step > self._curve.at_steps[-1]
        if is_new:
            self._record(at_step, evaluation)
        else:
            evaluation = Evaluation({name: self._curve.values[name][-1]}, loss)
        left_s = self._goal.time_s - elapsed_s
        self._next_evaluation = step + rules.steps_to_next_evaluation(self._goal, step, elapsed_s, left_s)
        return rules.ending_at(evaluation, self._goal, step, self._outrun_at, left_s)

    def _pool_news(self, step: int, reports_before: float) -> float:
        """Add all ranks' steps up to `step`, and their reports, to the run's. Return the slowest rank's seconds."""
        count = step - len(self._samples)
        steps = self._unread_steps[:count]
        del self._unread_steps[:count]
        own = _RankNews(
            step=step,
            elapsed_s=time.perf_counter() - self._start,
            samples=[self._samples_in(one) for one, _ in steps],
            losses=[_sum_of(losses) if self._is_whole(one) else None for one, losses in steps],
            reports=self._reports.pop_values(reports_before),
        )
        news = [_RankNews(*fields) for fields in self.peers.gather(own)]
        if any(rank.step != step for rank in news):
            raise UsageError("The script's ranks took unequal numbers of steps. Give each the same number of batches.")
        for samples in zip(*(rank.samples for rank in news), strict=True):
            self._samples.append(sum(samples) / self._source.layout.ranks_per_replica)
        for sums in zip(*(rank.losses for rank in news), strict=True):
            if None not in sums:
                self._losses.append(sum(sums) / len(sums) / self._scale.weight)
            elif self._losses:
                self._losses.append(self._losses[-1])
        values_by_step = defaultdict(list)
        for rank in news:
            for at_step, value in rank.reports:
                values_by_step[at_step].append(value)
        for at_step, values in sorted(values_by_step.items()):
            self._metric[at_step] = sum(values) / len(values)
        return max(rank.elapsed_s for rank in news)

    def _latest_metric(self) -> tuple[int, float]:
        """Return the middle step of the metric's recent reports, and their mean. That is NaN if there is none.

        A script may report the noisy loss of a single batch, so its reports are smoothed over as many steps as a loss.
        """
        last = max(self._metric, default=0)
        recent = range(last - rules.steps_to_smooth(last) + 1, last + 1)
        steps = [step for step in recent if is_finite(self._metric.get(step, math.nan))]
        if not steps:
            return last, math.nan
        return round(statistics.fmean(steps)), statistics.fmean(self._metric[step] for step in steps)

    def _record(self, step: int, evaluation: Evaluation) -> None:
        """Add an evaluation to the curve and the heartbeat. Refuse one that meets the target at an unknown step."""
        previous = self._curve.at_steps[-1] if self._curve.at_steps else 0
        if self._goal.metric and rules.reaches_target(evaluation, self._goal):
            self._check_crossing_is_known(previous, step, evaluation)
        elif not previous:
            rules.check_not_met_at_start(evaluation, self._goal)
        self._curve.add(step, evaluation)
        if is_finite(evaluation.value):
            self._heartbeat.value = evaluation.value

    def _check_crossing_is_known(self, previous: int, step: int, evaluation: Evaluation) -> None:
        """Raise UsageError if the metric met the target at `step`, and its `previous` report was long before."""
        if step - previous > MAX_REPORT_GAP * step:
            raise UsageError(
                f"{self._goal.metric} met converge.target={self._goal.target:g} somewhere between steps {previous} and "
                f"{step}, where it was {evaluation.value:.4g}. Have the script report it more often. "
                f"{rules.harder_target(self._goal)}"
            )

    def _result(self, ending: str, *, script_ended: bool = False) -> Learning:
        """Return the launch's result. Raise UsageError if the metric never came, or the batch was not as stated."""
        curve = self._curve
        if self._goal.metric and not self._metric and ending == "unfinished":
            self._refuse_missing_metric()
        steps: float = len(self._samples)
        if ending == "reached":
            steps = curve.crossing(self._goal.target)
        elif self._goal.metric and curve.at_steps and ending != "diverged":
            steps = curve.at_steps[-1]  # The target may have been met since, so only this is a lower bound.
        attempt = Attempt(
            lr_factor=self._goal.lr_search[0],
            lr=self._lr,
            ending=ending,
            steps=steps,
            seconds=time.perf_counter() - self._start,
            at_steps=curve.at_steps,
            values=curve.values,
            samples=steps * self._checked_mean_batch(math.ceil(steps)),
        )
        return Learning(
            [attempt],
            lr_rule_of(self._goal) if learning_rate_of(self._spec) else "none",
            self._code.hash,
            synthetic=False,
            sandbox=in_gpu_sandbox(self._source.device),
            first_loss=self._scale.first_loss,
            script_ended=script_ended,
        )

    def _checked_mean_batch(self, steps: int) -> float:
        """Return the mean global batch of the first `steps` steps. Raise UsageError if it is far from the stated."""
        if UNSIZED in self._whole_step.batches:  # The user has asked us to take it on trust.
            return self._global_batch
        mean_batch = statistics.fmean(self._samples[:steps])
        if steps > checks.CHECKED_STEPS and abs(mean_batch / self._global_batch - 1) > MAX_BATCH_ERROR:
            raise UsageError(
                f"The script's steps held {mean_batch:.4g} samples on average, at a global batch of "
                f"{self._global_batch}. Have it keep its batch, and drop the short one at the end of an epoch."
            )
        return mean_batch

    def _refuse_missing_metric(self) -> None:
        """Raise RequestError, with the names that the script did report on any rank."""
        metric = self._goal.metric or ""
        names = list(dict.fromkeys(name for names in self.peers.gather(list(self._reports.names)) for name in names))
        raise RequestError(
            f"converge.metric={metric}, but the script printed and logged no such value in {len(self._samples)} steps. "
            f"{_names_seen(metric, names)}"
        )


def _sum_of(losses: StepLosses) -> float | None:
    """Return the sum of a step's backward passes, or None if they give no loss."""
    if losses.obstacle or not losses.values:
        return None
    return float(torch.stack(losses.values).sum())


def _names_seen(metric: str, names: Sequence[str]) -> str:
    """Return the sentences that list the names that a script reported, and offer the nearest to `metric`."""
    if not names:
        return "It reported none at all. Have it print one, or leave the key out to train by its loss."
    text = f"It reported: {', '.join(names[:MAX_NAMES_SHOWN])}."
    nearest = nearest_choice(metric, names)
    return f"{text} Did you mean {nearest}?" if nearest else text
