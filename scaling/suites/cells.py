"""A suite, as a request for each cell of its table that the hardware allows."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from scaling.config.compose import MULTIRUN_FLAGS, compose
from scaling.config.data import data_spec, load_subset
from scaling.config.hardware import powers_of_two
from scaling.config.options import check_options
from scaling.config.request import Request, read_request
from scaling.config.specs import setting_of
from scaling.errors import UsageError
from scaling.execution.place import Place
from scaling.record.serial import RecordError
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


def expand(request: Request, room: Room, argv: Sequence[str]) -> tuple[list[Request], Suite]:
    """Keys on the command line win over the quick setting's, and `model=` over the suite's list."""
    suite = request.suite
    assert suite is not None
    chosen = [argument.removeprefix("model=") for argument in argv if argument.startswith("model=")]
    overrides = [argument for argument in argv if not argument.startswith("model=") and argument not in MULTIRUN_FLAGS]
    requests, cells = [], []
    for model in chosen[-1:] or suite.models:
        quick = [*QUICK, *([f"batch_size={QUICK_BATCHES[model]}"] if model in QUICK_BATCHES else [])] * suite.quick
        (config,) = compose("config", [f"model={model}", *quick, *overrides])
        own = read_request(config)
        data = data_spec(own.data, load_subset(own.data)) if own.data else None
        for hardware, place, no_hardware in _columns(suite, request, room):
            for mode in suite.modes or [""]:
                changes: dict[str, Any] = {**MODES.get(mode, {}), **place}
                changes["tune"] = config["tune"] | changes.get("tune", {})
                wanted = None if no_hardware else read_request(config | changes)
                absent = _unsupported(wanted, bool(mode), room) if wanted else no_hardware
                cell = Cell(own.model.name, hardware, mode or None, place["gpus"], absent=absent)
                if wanted and not absent:
                    requests.append(wanted)
                    cell = dataclasses.replace(cell, setting=setting_of(requests[-1], place["device"], data))
                cells.append(cell)
    return requests, Suite(suite.name, suite.quick, _with_earlier(cells, request), suite.prices, time.time())


def _columns(suite: SuiteRequest, request: Request, room: Room) -> Iterator[tuple[str, dict[str, Any], str | None]]:
    """Each one's name, the keys that it sets, and why it cannot run."""
    no_gpu = "device=cpu" if request.device == "cpu" else None if room.gpus else room.no_gpu
    one_device = suite.name == "convnet"
    if not one_device or (no_gpu and request.device != "cuda"):
        usual = sorted({*powers_of_two(room.cores), room.cores})[-MOST_CPU_COLUMNS:]
        usual = [request.threads] if request.threads else usual if suite.name == "cloud_cost" else usual[-1:]
        for threads in suite.threads or usual:
            too_many = f"there are only {room.cores} core(s)" if threads > room.cores else None
            absent = "device=cuda" if request.device == "cuda" else too_many
            yield f"cpu{threads}", {"device": "cpu", "gpus": 1, "threads": threads}, absent
        if one_device:
            return
    yield "gpu", {"device": "cuda", "gpus": 1}, no_gpu
    if suite.name == "dl4j":
        gpus = max(request.gpus or [room.gpus])
        yield "all_gpus", {"device": "cuda", "gpus": gpus}, no_gpu or (None if gpus > 1 else "there is only one GPU")


def _unsupported(request: Request, is_mode: bool, room: Room) -> str | None:
    try:
        check_options(request.device, request.precision, request.ddp, request.tune)
    except UsageError as error:
        return str(error).partition(". ")[0]
    precision = request.precision
    if request.device == "cpu" and is_mode and precision in ("fp16", "bf16") and precision not in room.cpu_precisions:
        return f"this CPU is not known to compute in {precision}"
    if request.device == "cuda" and precision in ("tf32", "bf16") and (room.capability or 8) < 8:
        return f"{precision} needs Ampere or later"
    return None


def _with_earlier(cells: list[Cell], request: Request) -> list[Cell]:
    """Running some models again leaves the others in the table, if it has the same columns."""
    with contextlib.suppress(RecordError):
        earlier, now = load_suite(request.study_dir), request.suite
        if earlier and now and (earlier.name, earlier.quick) == (now.name, now.quick):
            by_place = {(cell.model, cell.hardware, cell.mode): cell for cell in (*earlier.cells, *cells)}
            if len({frozenset((c.hardware, c.mode, c.gpus) for c in own) for own in (earlier.cells, cells)}) == 1:
                return list(by_place.values())
    return cells
