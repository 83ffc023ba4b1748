"""`batch_size=max`: searched for once, in a launch of its own, and kept in the study's folder."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from scaling.config.batches import with_batch_size
from scaling.config.request import LARGEST_BATCH
from scaling.console import say
from scaling.errors import LaunchError, UsageError
from scaling.execution.launch import launch
from scaling.execution.place import Place
from scaling.record.result import Result
from scaling.record.serial import RecordError, digest, load, save
from scaling.record.spec import FIXED_STEPS, Spec
from scaling.record.store import RunFiles, create_run

FOLDER = "searches"


def settle_batch_sizes(specs: Sequence[Spec], place: Place, study_dir: Path, stopped: Callable[[], bool]) -> list[Spec]:
    """Returns no launch at all if it was stopped."""
    settled = []
    for spec in specs:
        if spec.config.get("batch_size") == "max":
            files = RunFiles(study_dir / FOLDER / _key(spec, place))
            if not files.folder.exists():
                _search(_search_spec(spec, specs, place), files, place, stopped)
            if stopped():
                return []
            spec = with_batch_size(spec, _found(files))
        settled.append(spec)
    for name, size in dict.fromkeys(
        (s.model.name, s.batch_size) for s in settled if s.config.get("batch_size") == "max"
    ):
        say(f"batch_size=max is {size} for {name}.")
    return settled


def _key(spec: Spec, place: Place) -> str:
    """What decides the memory that a sample takes. DDP's options are left to the headroom, so their curves compare."""
    machine = place.machines[0]
    hardware = machine.gpus[0].name if spec.device == "cuda" else machine.cpu_name
    shapes = spec.data and spec.data.bucket_samples
    sizes = [spec.global_batch_size, spec.accumulation > 1]
    return digest([vars(spec.model), shapes, spec.precision, vars(spec.tune), sizes, hardware])


def _search_spec(spec: Spec, specs: Sequence[Spec], place: Place) -> Spec:
    most = min(spec.global_batch_size or LARGEST_BATCH, LARGEST_BATCH)
    accumulates = (spec.global_batch_size or spec.accumulation > 1) and not spec.ddp.static_graph
    # All that a node has room for, so that a later, larger count fits too.
    ranks = max(*place.slots(spec.device, spec.threads), *(other.layout[0] for other in specs))
    return dataclasses.replace(
        spec,
        gpus=1,
        nodes=1,
        ranks_per_node=[1],
        batch_size=most,
        micro_batch=most,
        accumulation=2 if accumulates else 1,  # a second pass runs beside the first one's gradients
        # Round to the longest shape again: by then the optimizer has its state.
        warmup=max(3, len(spec.data.bucket_samples) + 1 if spec.data else 0),
        steps=1,
        stopping=FIXED_STEPS,
        measure_peak=False,
        diagnose=False,
        profile=False,
        search_for_ranks=ranks,
        search_for_gpus=max(ranks, *(gpus for other in specs for gpus in _counts(other))),
    )


def _counts(spec: Spec) -> list[int]:
    """With those of the command's other jobs, where its config lists them."""
    listed = spec.config.get("gpus")
    return [spec.gpus, *(listed if isinstance(listed, list) else [])]


def _search(spec: Spec, kept: RunFiles, place: Place, stopped: Callable[[], bool]) -> None:
    files, spec = create_run(kept.study_dir, spec, among=FOLDER)
    say(f"Searching for the largest batch of {spec.model.name} that fits. Log: {files.log}")
    result = launch(files, spec, place, stopped, lambda steps: None)
    save(files.result, result)
    if result.status == "ok":
        # Of two jobs that search at once, the first to end decides for both, so that they draw one curve.
        with contextlib.suppress(OSError):
            files.folder.rename(kept.folder)
        if kept.folder.exists():
            shutil.rmtree(files.folder, ignore_errors=True)
    elif not stopped():
        raise LaunchError(f"The search for batch_size=max failed: {result.reason} Give batch_size a number.")


def _found(files: RunFiles) -> int:
    try:
        ranks = load(files.result, Result).ranks
        if not ranks or not ranks[0].largest_batch:
            raise RecordError(f"{files.result.name} holds no batch size")
    except RecordError as error:
        raise UsageError(f"{files.folder}: {error}. Delete that folder, and the search runs again.") from error
    return ranks[0].largest_batch
