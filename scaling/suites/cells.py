"""A suite, as a request for each cell of its table that the hardware allows."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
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
from scaling.record.rules import check_device
from scaling.record.serial import RecordError
from scaling.record.spec import Spec
from scaling.suites.keys import MODES, SuiteRequest
from scaling.suites.stored import Cell, Suite, load_suite

QUICK = ("repeats=1", "time_cap_s=2")
QUICK_BATCHES = {
    **dict.fromkeys(("alexnet", "alexnet_owt", "overfeat", "inception_resnet_v1", "googlenet", "lstm"), 4),
    **dict.fromkeys(("vgg16", "vgg_a"), 2),
}
MOST_CPU_COLUMNS = 4


@dataclass(frozen=True)
class Room:
    """What is known of the hardware. From a login node, that is only its size."""

    gpus: int
    cores: int
    no_gpu: str = "there is no GPU"
    capability: int | None = None
    cpu_precisions: Sequence[str] = ()


def room_in(place: Place) -> Room:
    first = place.machines[0]
    return Room(
        gpus=sum(place.slots("cuda", 1)) or first.allotted_gpus,  # a job that asked for GPUs must find them
        cores=place.cores(first),
        no_gpu=(first.cuda_problem or "this machine has no GPU").rstrip("."),
        capability=min((gpu.capability for machine in place.machines for gpu in machine.gpus), default=None),
        cpu_precisions=first.cpu_precisions,
    )


def expand(suite: SuiteRequest, request: Request, room: Room, argv: Sequence[str]) -> tuple[list[Request], Suite]:
    """Keys on the command line win over the quick setting's, and `model=` over the suite's list."""
    chosen = [argument.removeprefix("model=") for argument in argv if argument.startswith("model=")]
    overrides = [argument for argument in argv if not argument.startswith("model=") and argument not in MULTIRUN_FLAGS]
    requests, cells = [], []
    for model in chosen[-1:] or suite.models:
        quick = [*QUICK, *([f"batch_size={QUICK_BATCHES[model]}"] if model in QUICK_BATCHES else [])] * suite.quick
        (config,) = compose("config", [f"model={model}", *quick, *overrides])
        own = read_request(config)
        subset = load_subset(own.data) if own.data else None
        for hardware, place, no_hardware in _columns(suite, request, room):
            for mode in suite.modes or [""]:
                changes: dict[str, Any] = {**MODES.get(mode, {}), **place}
                changes["tune"] = config["tune"] | changes.get("tune", {})
                wanted = None if no_hardware else read_request(config | changes, request.spec.origin.command)
                absent = _unsupported(wanted.spec, bool(mode), room) if wanted else no_hardware
                cell = Cell(own.spec.model.name, hardware, mode or None, place["gpus"], absent=absent)
                if wanted and not absent:
                    requests.append(wanted)
                    cell = dataclasses.replace(cell, setting=draft_of(wanted, place["device"], subset).origin.setting)
                cells.append(cell)
    if not requests:
        reasons = "; ".join(dict.fromkeys(cell.absent or "" for cell in cells))
        raise UsageError(f"No part of the suite can run ({reasons}). Check device, threads and the suite keys.")
    return requests, Suite(
        suite.name, suite.quick, _with_earlier(cells, suite, request.study_dir), suite.prices, time.time()
    )


def _columns(suite: SuiteRequest, request: Request, room: Room) -> Iterator[tuple[str, dict[str, Any], str | None]]:
    """Each one's name, the keys that it sets, and why it cannot run."""
    device, stated = (
        request.spec.device,
        [] if request.spec.says("threads", "auto") else [request.spec.training.threads],
    )
    no_gpu = "device=cpu" if device == "cpu" else None if room.gpus else room.no_gpu
    one_device = suite.name == "convnet"
    if not one_device or (no_gpu and device != "cuda"):
        usual = sorted({*powers_of_two(room.cores), room.cores})[-MOST_CPU_COLUMNS:]
        usual = stated or (usual if suite.name == "cloud_cost" else usual[-1:])
        for threads in suite.threads or usual:
            too_many = f"there are only {room.cores} core(s)" if threads > room.cores else None
            absent = "device=cuda" if device == "cuda" else too_many
            yield f"cpu{threads}", {"device": "cpu", "gpus": 1, "threads": threads}, absent
        if one_device:
            return
    yield "gpu", {"device": "cuda", "gpus": 1}, no_gpu
    if suite.name == "dl4j":
        gpus = max(request.gpus or [room.gpus])
        yield "all_gpus", {"device": "cuda", "gpus": gpus}, no_gpu or (None if gpus > 1 else "there is only one GPU")


def _unsupported(spec: Spec, is_mode: bool, room: Room) -> str | None:
    try:
        check_device(spec, room.capability)
    except Refusal as refusal:
        return refusal.cause
    precision = spec.training.precision
    if spec.device == "cpu" and is_mode and precision in ("fp16", "bf16") and precision not in room.cpu_precisions:
        return f"this CPU is not known to compute in {precision}"
    return None


def _with_earlier(cells: list[Cell], now: SuiteRequest, study_dir: Path) -> list[Cell]:
    """Running some models again leaves the others in the table, if it has the same columns."""
    with contextlib.suppress(RecordError):
        earlier = load_suite(study_dir)
        if earlier and (earlier.name, earlier.quick) == (now.name, now.quick):
            by_place = {(cell.model, cell.hardware, cell.mode): cell for cell in (*earlier.cells, *cells)}
            if len({frozenset((c.hardware, c.mode, c.gpus) for c in own) for own in (earlier.cells, cells)}) == 1:
                return list(by_place.values())
    return cells
