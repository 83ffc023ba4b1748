"""A sweep in which `batch_size=max` steps down when a launch runs out of memory.

The search tries a few steps on one rank. A real launch has peers and more steps, so it may need more memory.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

from scaling.console import say
from scaling.errors import UsageError
from scaling.execution.doomed import is_doomed
from scaling.execution.largest_batch import LargestBatch, largest_batches
from scaling.execution.launcher import Launcher
from scaling.execution.sweep import run_sweep
from scaling.record.rules import with_batches
from scaling.record.spec import Spec
from scaling.record.store import Run, load_runs
from scaling.record.superseded import superseded
from scaling.record.work import setting_of

SMALLER_SHARES = (0.9, 0.75, 0.5, 0.25)  # of the batch that ran out of memory, to be tried in turn


class SteppingSweep:
    """Runs a command's launches, lowers `batch_size=max` if one runs out of memory, and skips any sure to fail."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._largest: dict[str, LargestBatch] = {}  # by setting
        self._out_of_memory_at_every_size: set[tuple[str, int]] = set()  # each a setting and a count of GPUs
        self._runs: list[Run] = []

    def run(self, specs: Sequence[Spec]) -> list[Run]:
        """Run the launches, and return those that ran, without any that a smaller batch has replaced.

        The sweep is broken off and planned again whenever a launch runs out of memory under `batch_size=max`, or fails
        in a way that later ones would repeat. If the batch was lowered, the counts that had already run are repeated.
        """
        self._largest = largest_batches(self._launcher, specs)
        waiting = list(specs)
        while waiting and not self._launcher.stop_requested():
            sized = [self._with_largest_batch(spec) for spec in waiting]
            runs = self._sweep(sized, ends_sweep=self._replanning_test(waiting))
            launched = waiting[: len(runs)]
            not_launched = waiting[len(runs) :]
            if runs and self._is_too_large(runs[-1]):
                self._step_down(launched[-1], runs[-1])
            waiting = self._without_doomed(not_launched)
            if not waiting:
                waiting = self._launches_to_repeat(specs)
        if not self._largest:  # No launch has batch_size=max, so none was replaced.
            return list(self._runs)
        replaced = superseded(load_runs(self._launcher.study_dir).runs)
        return [run for run in self._runs if run.name not in replaced]

    def _sweep(self, specs: Sequence[Spec], ends_sweep: Callable[[Run], bool]) -> list[Run]:
        """Run launches until `ends_sweep` is true of one, and remember and return their runs."""
        runs = run_sweep(self._launcher, specs, ends_sweep)
        self._runs += runs
        return runs

    def _replanning_test(self, specs: Sequence[Spec]) -> Callable[[Run], bool]:
        """Return a function that says whether the launches after a run must be planned again.

        They must if the run needs a smaller batch, or failed in a way that any of them would repeat. The function is to
        be called once for each run of these specs, in order.
        """
        seen: list[Run] = []

        def needs_replanning(run: Run) -> bool:
            earlier = [*self._runs, *seen]
            seen.append(run)
            remaining = specs[len(seen) :]
            return self._is_too_large(run) or any(is_doomed(spec, run, earlier) for spec in remaining)

        return needs_replanning

    def _without_doomed(self, specs: Sequence[Spec]) -> list[Spec]:
        """Return the specs without those that would fail as the last launch did, and say how many are skipped."""
        if not self._runs:
            return list(specs)
        kept = [spec for spec in specs if not is_doomed(spec, self._runs[-1], self._runs[:-1])]
        if skipped := len(specs) - len(kept):
            say(f"Skipping {skipped} launch(es) that would fail in the same way. Mend the cause, and add resume=true.")
        return kept

    def _with_largest_batch(self, spec: Spec) -> Spec:
        """Return the spec at the batch size that `batch_size=max` now stands for, if it asks for that."""
        largest = self._largest.get(setting_of(spec))
        return with_batches(spec.but(batch_size=largest.size)) if largest else spec

    def _is_too_large(self, run: Run) -> bool:
        """Return whether a launch under `batch_size=max` ran out of memory, where a smaller batch may still fit."""
        setting = setting_of(run.spec)
        if not run.result.out_of_memory or setting not in self._largest:
            return False
        has_too_few_gpus = run.spec.gpus < self._largest[setting].min_gpus  # for the sharded model, at any batch size
        smaller_sizes_failed = (setting, run.spec.gpus) in self._out_of_memory_at_every_size
        return not (has_too_few_gpus or smaller_sizes_failed)

    def _step_down(self, spec: Spec, failed: Run) -> None:
        """Launch a spec again at smaller and smaller batch sizes, until one fits in memory.

        `failed` is its run that ran out of memory. The size that fits becomes `batch_size=max` for its setting. If none
        does, the other GPU counts keep their size.
        """
        setting = setting_of(spec)
        for smaller in _smaller_batches(spec, failed.spec.training.micro_batch):
            say(f"batch_size=max steps down to {smaller.training.batch_size} for {spec.model.name}.")
            runs = self._sweep([smaller], ends_sweep=self._is_too_large)
            if not runs:  # A signal has come.
                return
            result = runs[0].result
            if result.status == "ok":
                self._largest[setting] = dataclasses.replace(self._largest[setting], size=smaller.training.batch_size)
                return
            if not result.out_of_memory:  # It failed for a reason that a smaller batch will not mend.
                return
        self._out_of_memory_at_every_size.add((setting, spec.gpus))

    def _launches_to_repeat(self, specs: Sequence[Spec]) -> list[Spec]:
        """Return the launches that must run again because `batch_size=max` was lowered after they had run.

        This command or another job may have lowered it. Also store the new size in `self._largest`. A "setting" is a
        key that is equal for launches that differ only in GPU count or repeat number.
        """
        if not self._largest:
            return []
        runs = load_runs(self._launcher.study_dir).runs
        new_sizes = superseded(runs)  # the smaller batch size that replaces a run, by the run's name
        size_by_setting = {setting_of(run.spec): new_sizes[run.name] for run in self._runs if run.name in new_sizes}
        repeats = []
        for setting, size in size_by_setting.items():
            self._largest[setting] = dataclasses.replace(self._largest[setting], size=size)
            planned = [spec for spec in specs if setting_of(spec) == setting]
            stored = [run for run in runs if setting_of(run.spec) == setting]
            for old in _not_yet_repeated(stored, new_sizes, size):
                # The run may be from another command or job, which had more nodes or GPUs than we have.
                is_planned_layout = any(spec.layout == old.layout for spec in planned)
                if is_planned_layout or self._has_room_for(old):
                    repeats.append(_with_layout_and_repeat(planned[0], old))
                else:
                    say(f"{old.title} cannot be repeated here. To measure it at batch_size={size}, add resume=true.")
        return sorted(repeats, key=lambda spec: (spec.origin.repeat, spec.gpus))

    def _has_room_for(self, spec: Spec) -> bool:
        """Return whether the present nodes can hold the ranks of a launch."""
        slots = self._launcher.place.slots(spec.device, spec.training.threads)
        if len(spec.layout) > len(slots):
            return False
        if spec.device == "cpu":  # CPU ranks may outnumber the cores.
            return True
        return all(ranks <= room for ranks, room in zip(spec.layout, slots, strict=False))


def _with_layout_and_repeat(planned: Spec, old: Spec) -> Spec:
    """Return a copy of `planned` that has the GPU count, the nodes and the repeat number of `old`."""
    return planned.but(gpus=old.gpus, nodes=old.place.nodes, ranks_per_node=old.layout, repeat=old.origin.repeat)


def _smaller_batches(spec: Spec, too_large: int) -> Iterator[Spec]:
    """Yield the spec at each batch size to try after the size `too_large` ran out of memory, from the largest down."""
    tried = {too_large}
    for share in SMALLER_SHARES:
        size = max(1, int(share * too_large))
        try:
            smaller = with_batches(spec.but(batch_size=size, stepped_down=True))
        except UsageError:  # Under strong scaling, this size may not divide the global batch.
            continue
        if smaller.training.micro_batch not in tried:
            tried.add(smaller.training.micro_batch)
            yield smaller


def _not_yet_repeated(runs: Sequence[Run], new_sizes: dict[str, int], size: int) -> list[Spec]:
    """Return the specs of the successful runs that need repeating at the batch size `size`, and have no such repeat.

    A run needs repeating if its name is in `new_sizes`. A repeat has the same GPU count and repeat number.
    """
    to_repeat = {}  # by count of GPUs and repeat number
    for run in runs:
        if run.name in new_sizes and run.result.status == "ok":
            to_repeat[run.spec.gpus, run.spec.origin.repeat] = run.spec
    for run in runs:
        if run.spec.training.batch_size == size:
            to_repeat.pop((run.spec.gpus, run.spec.origin.repeat), None)
    return list(to_repeat.values())
