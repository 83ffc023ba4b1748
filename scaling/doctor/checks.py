"""`doctor`: checks of this machine or allocation, before GPU-hours are spent."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from scaling.config.data import describe, load_subset
from scaling.config.request import Request, read_requests
from scaling.config.specs import draft_of
from scaling.data.clips import MUST_BE_SHARED
from scaling.errors import UsageError
from scaling.execution.cleanup import clean_up_after_killed_commands
from scaling.execution.here import find_place
from scaling.execution.launch import launch
from scaling.execution.place import Place
from scaling.execution.resolve_auto import settle
from scaling.execution.schedulers.slurm import commands as slurm
from scaling.execution.schedulers.slurm.allocation import current_allocation
from scaling.execution.signals import stop_on_signals
from scaling.paths import shipped
from scaling.rank.probes.cuda_build import login_node_warning
from scaling.record.machine import Machine, ProbeRequest
from scaling.record.spec import ModelSpec, count_of
from scaling.record.store import create_run
from scaling.suites.keys import suite_of

PATIENCE_S = 300.0
ALL_REDUCE = ModelSpec("all-reduce", "scaling.workloads.all_reduce:build", {})
# Every other key keeps its default, so that none of the user's can be the cause of a failure that the network gets.
ALL_REDUCE_KEYS = ("model=link", "batch_size=1", "warmup=0", "steps=2", "repeats=1", "diagnose=false")


class Check(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


def checks(argv: Sequence[str]) -> Iterator[Check]:
    clean_up_after_killed_commands()
    if not (requests := read_requests(argv)):
        return
    is_suite = bool(suite_of(requests))
    request, paths = max(requests, key=lambda request: max(request.gpus or [0])), []
    output_dir, patience_s = request.study_dir.parent, min(PATIENCE_S, request.spec.timing.startup_timeout_s)
    try:
        if request.data:
            subset = load_subset(request.data)
            paths = [subset.clips[0].path, subset.clips[-1].path]  # which every node must see
            yield Check("ok", "data", describe(request.data, subset))
    except UsageError as error:
        yield Check("FAIL", "data", str(error))
    try:
        output_dir.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".doctor-", dir=output_dir, ignore_cleanup_errors=True)
    except OSError as error:
        yield Check("FAIL", "output folder", f"{output_dir}: {error.strerror}. Choose another output_dir.")
        return
    with scratch as folder:
        try:
            allocation = current_allocation() if request.cluster.name in ("auto", "slurm") else None
            asked = ProbeRequest([request.spec.model], paths, request.spec.training.guard)
            place = find_place(asked, patience_s, allocation, output_dir)
        except UsageError as error:
            yield Check("FAIL", "nodes", str(error))
            return
        yield Check("ok", "output folder", f"{len(place.machines)} node(s) can write to {output_dir}")
        for machine in place.machines:
            yield from _of_machine(machine, place, request)
        on_gpus = request.spec.device != "cpu" and all(machine.gpus for machine in place.machines)
        try:
            for one in () if is_suite else requests:
                one.check()
                if on_gpus and one.spec.device != "cpu":
                    settle(one.spec.but(device="cuda"), place, [])
        except UsageError as error:
            yield Check("FAIL", "keys", str(error))
        yield _all_reduce(Path(folder), place, patience_s, on_gpus=on_gpus)
    if not allocation and slurm.is_installed():
        if not machine.driver and machine.build and (warning := login_node_warning(machine.build, None)):
            yield Check("note", "SLURM", warning)
        yield Check("note", "SLURM", "this checked one machine. To check compute nodes, run it inside salloc.")
        yield Check("note", "SLURM", f"a batch script to submit by hand is at {shipped('launch') / 'study.sbatch'}")


def _of_machine(machine: Machine, place: Place, request: Request) -> Iterator[Check]:
    on, device = f" on {machine.name}" if place.allocation else "", request.spec.device
    if machine.torchaudio_problem:
        yield Check("FAIL", f"torch{on}", machine.torchaudio_problem)
    else:
        yield Check("ok", f"torch{on}", ", ".join(f"{name} {version}" for name, version in machine.versions.items()))
    if not machine.model_problem:
        yield Check("ok", f"model{on}", f"{request.spec.model.name} can be imported")
    elif machine.model_problem != machine.torchaudio_problem:
        yield Check("FAIL", f"model{on}", machine.model_problem)
    if machine.missing_paths:
        yield Check("FAIL", f"data{on}", f"{machine.missing_paths[0]} cannot be read. {MUST_BE_SHARED}")

    cause = machine.cuda_problem or "found no CUDA device and no NVIDIA driver."
    if machine.gpus:
        models = ", ".join(f"{count} x {name}" for name, count in Counter(gpu.name for gpu in machine.gpus).items())
        if machine.gpus[0].sandbox:
            models += " (sandbox GPUs)"
        yield Check("ok", f"GPUs{on}", f"{models}, driver {machine.driver or 'unknown'}")
    elif device != "cpu" and (device == "cuda" or machine.cuda_problem or (place.allocation and machine.allotted_gpus)):
        yield Check("FAIL", f"GPUs{on}", machine.cuda_problem or f"{cause} Use a node with GPUs, or device=cpu.")
    else:
        yield Check("note", f"GPUs{on}", f"Only CPU ranks can run here: {cause}")
    cores, gpus = place.cores(machine), machine.allotted_gpus or len(machine.gpus)
    if cores < 2 * gpus:
        yield Check("note", f"cores{on}", f"{cores} for {gpus} GPUs will slow the larger counts. Ask for 4 per GPU.")
    else:
        yield Check("ok", f"cores{on}", f"{cores} of {machine.cpu_name}")


def _all_reduce(folder: Path, place: Place, patience_s: float, *, on_gpus: bool) -> Check:
    """A real launch: every GPU, or with none, two processes or one on each node."""
    device, nodes = "cuda" if on_gpus else "cpu", len(place.machines)
    layout = place.slots(device, 1) if on_gpus else [1] * nodes if nodes > 1 else [min(2, place.slots(device, 1)[0])]
    draft = draft_of(read_requests([*ALL_REDUCE_KEYS, "cluster=local"])[0], device, None)
    draft = draft.but(model=ALL_REDUCE, timeout_s=patience_s, startup_timeout_s=patience_s)
    try:
        files, spec = create_run(
            folder, settle(draft.but(gpus=sum(layout), nodes=nodes, ranks_per_node=layout), place, [])
        )
    except UsageError as error:
        return Check("FAIL", "all-reduce", str(error))
    with stop_on_signals() as stop:
        result = launch(files, spec, place, stop.requested, lambda steps: None)
    where = f"{count_of(spec.gpus, device)} on {nodes} node(s)"
    if result.status == "ok":
        return Check(
            "ok", "all-reduce", f"{where} met, and summed correctly over {result.ranks[0].environment.backend}"
        )
    fix = " If nodes cannot connect, name the network that they share in NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME."
    return Check("FAIL", "all-reduce", f"{where}: {result.reason}{fix * (nodes > 1)}")
