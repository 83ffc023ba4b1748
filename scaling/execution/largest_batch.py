"""`batch_size=max`: searched for once, in a launch of its own, and kept in the study's folder."""

from collections.abc import Callable, Sequence
from pathlib import Path

from scaling.console import say
from scaling.errors import LaunchError
from scaling.execution.launch import launch
from scaling.execution.place import Place
from scaling.record.rules import with_batches
from scaling.record.serial import save
from scaling.record.spec import FIXED_STEPS, LARGEST_BATCH, Spec
from scaling.record.store import create_run, load_runs
from scaling.record.work import Work, asked, is_up_to_date, setting_of

FOLDER = "searches"
# Parts of the work that are left to the search's headroom, so that their curves have one batch size and compare.
TAKE_LITTLE_MEMORY = ("ddp.", "threads", "loader_workers", "data.cache", "epochs", "accumulation")


def settle_batch_sizes(specs: Sequence[Spec], place: Place, study_dir: Path, stopped: Callable[[], bool]) -> list[Spec]:
    """Returns no launch at all if it was stopped."""
    sizes: dict[str, int] = {}
    for setting, spec in {setting_of(spec): spec for spec in specs if spec.says("batch_size", "max")}.items():
        search = _search_spec(spec, specs, place)
        size = _kept(search, place, study_dir) or _search(search, place, study_dir, stopped)
        if stopped():
            return []
        sizes[setting] = _kept(search, place, study_dir) or size
        say(f"batch_size=max is {sizes[setting]} for {spec.model.name}.")
    return [
        with_batches(spec.but(batch_size=sizes[setting_of(spec)])) if spec.says("batch_size", "max") else spec
        for spec in specs
    ]


def _kept(search: Spec, place: Place, study_dir: Path) -> int | None:
    """Of two jobs that search at once, the first to end decides for both, so that they draw one curve."""

    def decides_memory(spec: Spec) -> tuple[Work, int]:
        work = {key: value for key, value in asked(spec).items() if not key.startswith(TAKE_LITTLE_MEMORY)}
        return work, spec.training.accumulation

    machine = place.machines[0]
    hardware = machine.gpus[0].name if search.device == "cuda" else machine.cpu_name
    runs = load_runs(study_dir, among=[FOLDER]).runs if (study_dir / FOLDER).is_dir() else []
    for run in sorted(runs, key=lambda run: run.result.finished_unix_s):
        alike = run.result.status == "ok" and decides_memory(run.spec) == decides_memory(search)
        if alike and run.result.ranks[0].environment.device_name == hardware and is_up_to_date(run, search):
            return run.result.ranks[0].largest_batch
    return None


def _search_spec(spec: Spec, specs: Sequence[Spec], place: Place) -> Spec:
    most = min(spec.training.global_batch_size or LARGEST_BATCH, LARGEST_BATCH)
    accumulates = (
        spec.training.global_batch_size or spec.training.accumulation > 1
    ) and not spec.training.ddp.static_graph
    # All that a node has room for, so that a later, larger count fits too.
    ranks = max(*place.slots(spec.device, spec.training.threads), *(other.layout[0] for other in specs))
    counts = sorted({gpus for other in specs for gpus in _counts(other)})
    return spec.but(
        gpus=1,
        nodes=1,
        ranks_per_node=[1],
        batch_size=most,
        micro_batch=most,
        accumulation=2 if accumulates else 1,  # a second pass runs beside the first one's gradients
        # Round to the longest shape again: by then the optimizer has its state.
        warmup=max(3, len(spec.training.data.bucket_samples) + 1 if spec.training.data else 0),
        steps=1,
        stopping=FIXED_STEPS,
        measure_peak=False,
        diagnose=False,
        profile=False,
        search_for_ranks=ranks,
        search_for_gpus=max(ranks, *counts),
        search_for_counts=[] if spec.training.strategy == "ddp" else counts,
    )


def _counts(spec: Spec) -> list[int]:
    """With those of the command's other jobs, where its config lists them."""
    listed = spec.origin.config.get("gpus")
    return [spec.gpus, *(listed if isinstance(listed, list) else [])]


def _search(spec: Spec, place: Place, study_dir: Path, stopped: Callable[[], bool]) -> int:
    files, spec = create_run(study_dir, spec, among=FOLDER)
    say(f"Searching for the largest batch of {spec.model.name} that fits. Log: {files.log}")
    result = launch(files, spec, place, stopped, lambda steps: None)
    save(files.result, result)
    if result.status != "ok" and not stopped():
        raise LaunchError(f"The search for batch_size=max failed: {result.reason} Give batch_size a number.")
    return next((rank.largest_batch for rank in result.ranks if rank.largest_batch), 0)
