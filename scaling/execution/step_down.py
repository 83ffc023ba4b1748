"""A sweep in which `batch_size=max` steps down when a launch runs out of memory.

The search tries a few steps on one rank. A real launch has peers and more steps, so it may need more memory.
"""

import contextlib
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
    """Runs a command's launches, except those that would only repeat a failure."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._largest: dict[str, LargestBatch] = {}  # by setting
        self._fit_at_no_size: set[tuple[str, int]] = set()  # settings and counts
        self._runs: list[Run] = []

    def run(self, specs: Sequence[Spec]) -> list[Run]:
        """Run the launches, and return those that ran, without any that a smaller batch has replaced."""
        self._largest = largest_batches(self._launcher, specs)
        waiting = list(specs)
        while waiting and not self._launcher.stop_requested():
            sized = [self._with_largest_batch(spec) for spec in waiting]
            runs = self._sweep(sized, ends_sweep=self._changes_the_rest(waiting))
            if runs and self._is_too_large(runs[-1]):
                self._step_down(waiting[len(runs) - 1], runs[-1])
            waiting = self._without_doomed(waiting[len(runs) :])
            if not waiting:
                waiting = self._launches_to_repeat(specs)
        replaced = superseded(load_runs(self._launcher.study_dir).runs) if self._largest else {}
        return [run for run in self._runs if run.name not in replaced]

    def _sweep(self, specs: Sequence[Spec], ends_sweep: Callable[[Run], bool]) -> list[Run]:
        """Run launches until `ends_sweep` is true of one, and remember and return their runs."""
        runs = run_sweep(self._launcher, specs, ends_sweep)
        self._runs += runs
        return runs

    def _changes_the_rest(self, specs: Sequence[Spec]) -> Callable[[Run], bool]:
        """Return a test for each run of these specs in turn: must the launches after it be planned again?"""
        seen: list[Run] = []

        def changes_the_rest(run: Run) -> bool:
            earlier = [*self._runs, *seen]
            seen.append(run)
            return self._is_too_large(run) or any(is_doomed(spec, run, earlier) for spec in specs[len(seen) :])

        return changes_the_rest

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
        is_expected = run.spec.gpus < self._largest[setting].min_gpus
        return not is_expected and (setting, run.spec.gpus) not in self._fit_at_no_size

    def _step_down(self, spec: Spec, failed: Run) -> None:
        """Launch the spec at smaller sizes until one fits. If none does, the other counts keep their size."""
        setting = setting_of(spec)
        for smaller in _smaller_batches(spec, failed.spec.training.micro_batch):
            say(f"batch_size=max steps down to {smaller.training.batch_size} for {spec.model.name}.")
            runs = self._sweep([smaller], ends_sweep=self._is_too_large)
            if runs and runs[0].result.status == "ok":
                self._largest[setting] = dataclasses.replace(self._largest[setting], size=smaller.training.batch_size)
                return
            if not runs or not runs[0].result.out_of_memory:
                return
        self._fit_at_no_size.add((setting, spec.gpus))

    def _launches_to_repeat(self, specs: Sequence[Spec]) -> list[Spec]:
        """Return the launches that bring each count to its curve's new size, whichever job has stepped down."""
        if not self._largest:
            return []
        runs = load_runs(self._launcher.study_dir).runs
        new_sizes = superseded(runs)
        changed = {setting_of(run.spec): new_sizes[run.name] for run in self._runs if run.name in new_sizes}
        repeats = []
        for setting, size in changed.items():
            self._largest[setting] = dataclasses.replace(self._largest[setting], size=size)
            planned = [spec for spec in specs if setting_of(spec) == setting]
            for old in _not_yet_repeated([run for run in runs if setting_of(run.spec) == setting], new_sizes, size):
                if self._has_room_for(old) or any(spec.layout == old.layout for spec in planned):
                    count = {"gpus": old.gpus, "nodes": old.place.nodes, "ranks_per_node": old.layout}
                    repeats.append(planned[0].but(**count, repeat=old.origin.repeat))
                else:
                    say(f"{old.title} cannot be repeated here. To measure it at batch_size={size}, add resume=true.")
        return sorted(repeats, key=lambda spec: (spec.origin.repeat, spec.gpus))

    def _has_room_for(self, spec: Spec) -> bool:
        """Return whether the present nodes can hold the ranks of a launch."""
        slots = self._launcher.place.slots(spec.device, spec.training.threads)
        if len(spec.layout) > len(slots):
            return False
        return spec.device == "cpu" or all(ranks <= room for ranks, room in zip(spec.layout, slots, strict=False))


def _smaller_batches(spec: Spec, too_large: int) -> Iterator[Spec]:
    """Yield the spec at each smaller size to try. Under strong scaling, a size may not divide the global batch."""
    tried = {too_large}
    for share in SMALLER_SHARES:
        with contextlib.suppress(UsageError):
            smaller = with_batches(spec.but(batch_size=max(1, int(share * too_large)), stepped_down=True))
            if smaller.training.micro_batch not in tried:
                tried.add(smaller.training.micro_batch)
                yield smaller


def _not_yet_repeated(runs: Sequence[Run], new_sizes: dict[str, int], size: int) -> list[Spec]:
    """Return the specs of one setting's superseded launches that have not run again at the new size."""
    lost = {}
    for run in runs:
        if run.name in new_sizes and run.result.status == "ok":
            lost[run.spec.gpus, run.spec.origin.repeat] = run.spec
    for run in runs:
        if run.spec.training.batch_size == size:
            lost.pop((run.spec.gpus, run.spec.origin.repeat), None)
    return list(lost.values())
