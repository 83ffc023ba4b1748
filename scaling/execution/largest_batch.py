"""`batch_size=max`: searched for once, in a launch of its own, and kept in the study's folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scaling.console import say
from scaling.errors import LaunchError
from scaling.execution.launcher import Launcher
from scaling.execution.place import Place
from scaling.record.result import Result
from scaling.record.spec import FIXED_STEPS, MAX_SEARCHED_BATCH, POWERSGD_PLAIN_STEPS, Spec
from scaling.record.store import Run, RunFiles, load_runs
from scaling.record.work import Work, asked, is_up_to_date, setting_of

FOLDER = "searches"
# Keys that hardly change the memory that a launch needs. Launches that differ only in these share one search, which
# leaves some memory free. So their curves have one batch size, and can be compared.
# A curve that needs more, as PowerSGD's may, steps down by itself.
KEYS_THAT_TAKE_LITTLE_MEMORY = ("ddp.", "threads", "loader_workers", "data.cache", "epochs", "accumulation")
MIN_SEARCH_WARMUP = 3  # steps


@dataclass(frozen=True)
class LargestBatch:
    """The batch size that `batch_size=max` stands for, and the smallest count of GPUs at which it fits."""

    size: int
    min_gpus: int  # Under a strategy that shards, fewer ranks are known to run out of memory at any size.


def largest_batches(launcher: Launcher, specs: Sequence[Spec]) -> dict[str, LargestBatch]:
    """Return the largest batch that fits in memory, for each setting among the specs that says `batch_size=max`.

    A search is launched where the study has no answer yet. After a signal, the remaining settings are left out.
    """
    place = launcher.place
    study_dir = launcher.study_dir
    spec_by_setting = {setting_of(spec): spec for spec in specs if spec.requested.largest_batch}
    largest = {}
    for setting, spec in spec_by_setting.items():
        search = _search_spec(spec, specs, place)
        answer = _stored_answer(search, place, study_dir)
        if not answer:
            result = _search(launcher, search)
            if launcher.stop_requested():
                break
            # Another job may have finished the same search first, and then its answer counts.
            answer = _stored_answer(search, place, study_dir) or _answer_of(result)
        size = min([answer.size, *_stepped_down_sizes(spec, place, study_dir)])
        largest[setting] = LargestBatch(size, answer.min_gpus)
        say(f"batch_size=max is {size} for {spec.model.name}.")
    return largest


def _stepped_down_sizes(spec: Spec, place: Place, study_dir: Path) -> list[int]:
    """Return the smaller batch sizes that earlier launches of a spec's setting took after running out of memory."""
    setting = setting_of(spec)
    stepped_down = [run for run in load_runs(study_dir).runs if run.spec.origin.stepped_down]
    same_setting = [run for run in stepped_down if setting_of(run.spec) == setting]
    return [run.spec.training.batch_size for run in same_setting if _still_holds(run, spec, place)]


def _stored_answer(search: Spec, place: Place, study_dir: Path) -> LargestBatch | None:
    """Return the largest batch that the study's first matching search found, or None if it has no such search.

    A search matches if it needed the same memory as `search`, on the same hardware and code. Of two jobs that search at
    once, the first to end decides for both, so that they draw one curve.
    """

    def memory_settings(spec: Spec) -> tuple[Work, int]:
        """Return the parts of a launch's work that decide how much memory it needs."""
        work = {key: value for key, value in asked(spec).items() if not key.startswith(KEYS_THAT_TAKE_LITTLE_MEMORY)}
        return work, spec.training.accumulation

    runs = load_runs(study_dir, among=[FOLDER]).runs if (study_dir / FOLDER).is_dir() else []
    for run in sorted(runs, key=lambda run: run.result.finished_unix_s):
        if memory_settings(run.spec) == memory_settings(search) and _still_holds(run, search, place):
            return _answer_of(run.result)
    return None


def _answer_of(search: Result) -> LargestBatch:
    """Return the largest batch that a finished search has found."""
    (rank,) = search.ranks
    assert rank.largest_batch
    return LargestBatch(rank.largest_batch, rank.largest_batch_gpus or 1)


def _still_holds(run: Run, spec: Spec, place: Place) -> bool:
    """Return whether the launch ended well, on the hardware, the software and the code that the spec would run on."""
    if run.result.status != "ok":
        return False
    machine = place.machines[0]
    hardware = machine.gpus[0].name if spec.device == "cuda" else machine.cpu_name
    return run.result.ranks[0].environment.device_name == hardware and is_up_to_date(run, spec)


def _search_spec(spec: Spec, specs: Sequence[Spec], place: Place) -> Spec:
    """Return the spec of a launch of one rank that searches for the largest batch of `spec` that fits in memory.

    The batch must fit at every count of GPUs among `specs`, which are all of the command's launches.
    """
    max_batch = min(spec.training.global_batch_size or MAX_SEARCHED_BATCH, MAX_SEARCHED_BATCH)
    asks_to_accumulate = bool(spec.training.global_batch_size) or spec.training.accumulation > 1
    accumulates = asks_to_accumulate and not spec.training.ddp.static_graph
    # The search allows for as many ranks as a node has room for, so that a later, larger count fits too.
    room_by_node = place.slots(spec.device, spec.training.threads)
    planned_on_first_node = [other.layout[0] for other in specs]
    ranks = max(*room_by_node, *planned_on_first_node)
    counts = sorted({gpus for other in specs for gpus in _requested_gpu_counts(other)})
    return spec.but(
        gpus=1,
        nodes=1,
        ranks_per_node=[1],
        batch_size=max_batch,
        micro_batch=max_batch,
        accumulation=2 if accumulates else 1,  # a second pass runs beside the first one's gradients
        warmup=_steps_to_peak_memory(spec),
        steps=1,
        stopping=FIXED_STEPS,
        measure_peak=False,
        diagnose=False,
        profile=False,
        search_for_ranks=ranks,  # the ranks that will share a node's memory
        search_for_gpus=max(ranks, *counts),  # the ranks that will share the data
        # A sharded model needs less memory on more GPUs, so the search tries each count in turn.
        search_for_counts=counts if spec.training.traits.shards_anything else [],
    )


def _steps_to_peak_memory(spec: Spec) -> int:
    """Return the number of training steps within which a launch is sure to have needed the most memory."""
    steps_to_allocate_state = 1  # The optimizer allocates its state in the first step.
    if spec.training.ddp.compression == "powersgd":  # PowerSGD allocates its own after some plain steps.
        steps_to_allocate_state += POWERSGD_PLAIN_STEPS
    # After that, a batch from each bucket of clip lengths must come again, so that the longest does.
    buckets = len(spec.training.data.bucket_samples) if spec.training.data else 1
    return max(MIN_SEARCH_WARMUP, steps_to_allocate_state + buckets)


def _requested_gpu_counts(spec: Spec) -> list[int]:
    """Return a spec's GPU count and all the counts that the user asked for, including those of other jobs."""
    return [spec.gpus, *spec.requested.counts]


def _search(launcher: Launcher, spec: Spec) -> Result:
    """Launch a search for the largest batch, and return its result. Raise LaunchError if it fails."""

    def announce(files: RunFiles) -> None:
        say(f"Searching for the largest batch of {spec.model.name} that fits. Log: {files.log}")

    result = launcher.try_out(spec, among=FOLDER, on_start=announce)
    if result.status != "ok" and not launcher.stop_requested():
        raise LaunchError(f"The search for batch_size=max failed: {result.reason} Give batch_size a number.")
    return result
