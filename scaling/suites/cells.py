"""Turns a suite into a request for each cell of its table that the hardware allows."""

import dataclasses
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.config.compose import MULTIRUN_FLAGS, compose
from scaling.config.data import load_subset
from scaling.config.hardware import powers_of_two
from scaling.config.request import Request, read_request
from scaling.config.specs import draft_of
from scaling.errors import Refusal, UsageError
from scaling.execution.place import Place
from scaling.record.machine import Gpu, least_capable
from scaling.record.rules import check_device
from scaling.record.serial import RecordError
from scaling.record.spec import Spec
from scaling.suites.keys import MODES, SuiteRequest
from scaling.suites.stored import Cell, Suite, load_suite

# What `suite.quick=true` sets: one short launch, and small batches for the large models.
QUICK = ("repeats=1", "time_cap_s=2")
QUICK_BATCHES = {
    **dict.fromkeys(("alexnet", "alexnet_owt", "overfeat", "inception_resnet_v1", "googlenet", "lstm"), 4),
    **dict.fromkeys(("vgg16", "vgg_a"), 2),
}
MAX_CPU_COLUMNS = 4


@dataclass(frozen=True)
class Room:
    """What is known of the hardware. From a login node, that is only its size."""

    gpus: int
    cores: int  # In a job that is yet to be submitted, those that come with one GPU.
    no_gpu: str = "there is no GPU"  # the reason to give if `gpus` is 0
    oldest_gpu: Gpu | None = None
    cpu_precisions: Sequence[str] = ()


@dataclass(frozen=True)
class HardwareColumn:
    """One kind of hardware in a suite's table."""

    name: str  # "cpu8" for 8 threads, "gpu" or "all_gpus"
    config: dict[str, Any]  # the keys that choose this hardware
    absent: str | None  # why it cannot run here


def room_in(place: Place) -> Room:
    """Return the GPUs, cores and precisions that a benchmark suite can use on the machines where it will run."""
    first = place.machines[0]
    gpus = [gpu for machine in place.machines for gpu in machine.gpus]
    return Room(
        # If no GPU is usable, count those that the scheduler allotted. Their cells then fail, and are not skipped.
        gpus=sum(place.slots("cuda", 1)) or first.allotted_gpus,
        cores=place.cores(first),
        no_gpu=(first.cuda_problem or "this machine has no GPU").rstrip("."),
        oldest_gpu=least_capable(gpus),
        cpu_precisions=first.cpu_precisions,
    )


def expand(suite: SuiteRequest, request: Request, room: Room, argv: Sequence[str]) -> tuple[list[Request], Suite]:
    """Return a request for each cell of a suite that can run on this hardware, and the suite with all its cells.

    A cell is one model on one kind of hardware. `room` is the hardware at hand, and `argv` has the command line's
    overrides. Those win over the overrides of `suite.quick`, and `model=` wins over the suite's list of models. Raise
    UsageError if no cell can run.
    """
    typed_models = [argument.removeprefix("model=") for argument in argv if argument.startswith("model=")]
    overrides = [argument for argument in argv if not argument.startswith("model=") and argument not in MULTIRUN_FLAGS]
    models = [typed_models[-1]] if typed_models else suite.models
    columns = _columns(suite, request, room)
    requests = []
    cells = []
    for model in models:
        quick_overrides = _quick_overrides(model) if suite.quick else []
        (config,) = compose("config", [f"model={model}", *quick_overrides, *overrides])
        for cell, cell_request in _cells_of_model(config, columns, suite.modes, room, request.spec.origin.command):
            cells.append(cell)
            if cell_request:
                requests.append(cell_request)
    if not requests:
        reasons = "; ".join(dict.fromkeys(cell.absent or "" for cell in cells))
        raise UsageError(f"No part of the suite can run ({reasons}). Check device, threads and the suite keys.")
    cells = _with_earlier_cells(cells, suite, request.study_dir)
    return requests, Suite(suite.name, suite.quick, cells, suite.prices, time.time())


def _quick_overrides(model: str) -> list[str]:
    """Return the overrides of `suite.quick=true`: one short launch, with a small batch if the model is large."""
    if model in QUICK_BATCHES:
        return [*QUICK, f"batch_size={QUICK_BATCHES[model]}"]
    return list(QUICK)


def _cells_of_model(
    config: dict[str, Any], columns: list[HardwareColumn], modes: list[str] | None, room: Room, command: str
) -> list[tuple[Cell, Request | None]]:
    """Return one model's cells in a suite's table, each with the request that measures it, or None if it cannot run.

    There is a cell for each kind of hardware in `columns` and each of `modes`, which are ways to run the model, such as
    "fp16". If a cell cannot run, its field `absent` gives the reason. Otherwise its field `setting` is a hash of its
    settings, which is later used to find its launches.
    """
    model_request = read_request(config)
    data_subset = load_subset(model_request.data) if model_request.data else None
    cells: list[tuple[Cell, Request | None]] = []
    for column, mode in itertools.product(columns, modes or [""]):  # "" is for a suite without modes.
        cell = Cell(model_request.spec.model.name, column.name, mode or None, column.config["gpus"])
        if column.absent:
            cells.append((dataclasses.replace(cell, absent=column.absent), None))
            continue
        changes = MODES.get(mode, {}) | column.config
        # `tune` is a group of performance switches. A mode may change one of them, and must keep the others.
        changes["tune"] = config["tune"] | changes.get("tune", {})
        request = read_request(config | changes, command)
        obstacle = _why_unsupported(request.spec, bool(mode), room)
        if obstacle:
            cells.append((dataclasses.replace(cell, absent=obstacle), None))
        else:
            setting = draft_of(request, column.config["device"], data_subset).origin.setting
            cells.append((dataclasses.replace(cell, setting=setting), request))
    return cells


def _columns(suite: SuiteRequest, request: Request, room: Room) -> list[HardwareColumn]:
    """Return the kinds of hardware in a suite's table, including those that cannot run here."""
    device = request.spec.device
    why_no_gpu = None
    if device == "cpu":
        why_no_gpu = "device=cpu"
    elif not room.gpus:
        why_no_gpu = room.no_gpu
    cpu_columns = [_cpu_column(threads, device, room) for threads in _thread_counts(suite, request.spec, room)]
    gpu_column = HardwareColumn("gpu", {"device": "cuda", "gpus": 1}, why_no_gpu)

    if suite.name == "convnet":  # It runs on one device: a GPU, or the CPU if there is none.
        falls_back_to_cpu = why_no_gpu and device != "cuda"
        return cpu_columns if falls_back_to_cpu else [gpu_column]
    if suite.name != "dl4j":  # Only dl4j also has a column for all GPUs together.
        return [*cpu_columns, gpu_column]
    gpus = max(request.gpus) if request.gpus else room.gpus  # "All" is the user's largest count, if any is given.
    why_not_several = None if gpus > 1 else "there is only one GPU"
    all_gpus_column = HardwareColumn("all_gpus", {"device": "cuda", "gpus": gpus}, why_no_gpu or why_not_several)
    return [*cpu_columns, gpu_column, all_gpus_column]


def _thread_counts(suite: SuiteRequest, spec: Spec, room: Room) -> list[int]:
    """Return the thread counts of a suite's CPU columns.

    They come from the key `suite.threads`, or else from `threads`. With neither, there is one column with all cores.
    The suite cloud_cost then also gets the largest powers of two below that, up to MAX_CPU_COLUMNS columns in all.
    """
    if suite.threads:
        return suite.threads
    if not spec.requested.is_auto("threads"):
        return [spec.training.threads]
    counts = sorted({*powers_of_two(room.cores), room.cores})
    column_count = MAX_CPU_COLUMNS if suite.name == "cloud_cost" else 1
    return counts[-column_count:]


def _cpu_column(threads: int, requested_device: str, room: Room) -> HardwareColumn:
    """Return a suite table's column for one CPU process with this many threads, with the reason if it cannot run."""
    why_absent = None
    if requested_device == "cuda":
        why_absent = "device=cuda"
    elif threads > room.cores:
        why_absent = f"there are only {room.cores} core(s)"
    config = {"device": "cpu", "gpus": 1, "threads": threads}  # On a CPU, the key `gpus` counts processes.
    return HardwareColumn(f"cpu{threads}", config, why_absent)


def _why_unsupported(spec: Spec, is_mode: bool, room: Room) -> str | None:
    """Return why the hardware in `room` cannot run a launch of a benchmark suite, or None if it can.

    `is_mode` says that the launch times one of the suite's ways to run a model, such as "fp16". Such a launch is left
    out on a CPU that has no instructions for its precision, because it would only time an emulation.
    """
    try:
        check_device(spec, room.oldest_gpu)
    except Refusal as refusal:
        return refusal.cause
    precision = spec.training.precision
    is_emulated = spec.device == "cpu" and precision in ("fp16", "bf16") and precision not in room.cpu_precisions
    if is_mode and is_emulated:
        return f"this CPU is not known to compute in {precision}"
    return None


def _with_earlier_cells(cells: list[Cell], suite: SuiteRequest, study_dir: Path) -> list[Cell]:
    """Return the cells together with those that the study stored when it last ran this suite.

    So running some models again leaves the other models in the table. A new cell replaces its earlier one. The stored
    cells are ignored if they cannot be read, or if the suite's name, quick setting or columns differ.
    """
    try:
        earlier = load_suite(study_dir)
    except RecordError:
        return cells
    if earlier is None:
        return cells
    is_same_suite = earlier.name == suite.name and earlier.quick == suite.quick
    if not is_same_suite or _column_keys(earlier.cells) != _column_keys(cells):
        return cells
    newest = {(cell.model, cell.hardware, cell.mode): cell for cell in (*earlier.cells, *cells)}
    return list(newest.values())


def _column_keys(cells: list[Cell]) -> set[tuple[str, str | None, int]]:
    """Return the hardware, mode and count of GPUs of each column that these cells of a suite's table are in."""
    return {(cell.hardware, cell.mode, cell.gpus) for cell in cells}
