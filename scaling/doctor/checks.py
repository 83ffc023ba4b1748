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
from scaling.execution.launcher import open_launcher
from scaling.execution.place import Place
from scaling.execution.resolve_auto import settle
from scaling.execution.schedulers import registry
from scaling.execution.schedulers.protocol import Allocation
from scaling.rank.probes.cuda_build import login_node_warning
from scaling.record.machine import Machine, ProbeRequest
from scaling.record.runtime import Runtime
from scaling.record.spec import SPEECH_FACTORIES, ModelSpec, count_of
from scaling.suites.keys import suite_of

MAX_WAIT_S = 300.0  # for the probe, and for the all-reduce
MIN_CORES_PER_GPU = 2
NETWORK_ADVICE = (
    "If nodes cannot connect, name the network that they share in NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME."
)
ALL_REDUCE = ModelSpec("all-reduce", "scaling.workloads.all_reduce:build", {})
# Every other key keeps its default, so that none of the user's can be the cause of a failure that the network gets.
ALL_REDUCE_KEYS = ("model=link", "batch_size=1", "warmup=0", "steps=2", "repeats=1", "diagnose=false")


class Checkup(NamedTuple):
    """One line of the doctor's report."""

    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    text: str


def checks(argv: Sequence[str]) -> Iterator[Checkup]:
    """Check the data, the output folder, each node and the network for these overrides. Yield each as it is done."""
    clean_up_after_killed_commands()
    requests = read_requests(argv)
    if not requests:
        return
    # A benchmark suite skips the launches that cannot run, so their keys are not checked.
    requests_to_check = [] if suite_of(requests) else requests
    request = max(requests, key=lambda request: max(request.gpus or [0]))  # the one with the most GPUs
    data_paths = []  # which every node must see
    if request.data:
        try:
            subset = load_subset(request.data)
            data_paths = [subset.clips[0].path, subset.clips[-1].path]
            yield Checkup("ok", "data", describe(request.data, subset))
        except UsageError as error:
            yield Checkup("FAIL", "data", str(error))

    output_dir = request.study_dir.parent
    try:
        output_dir.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".doctor-", dir=output_dir, ignore_cleanup_errors=True)
    except OSError as error:
        yield Checkup("FAIL", "output folder", f"{output_dir}: {error.strerror}. Choose another output_dir.")
        return
    timeout_s = min(MAX_WAIT_S, request.spec.timing.startup_timeout_s)
    runtime = request.cluster.runtime
    with scratch as folder:
        try:
            probe_request = ProbeRequest([request.spec.model], data_paths, request.spec.training.guard, runtime)
            place = find_place(probe_request, timeout_s, _allocation_to_check(request), output_dir)
        except UsageError as error:
            yield Checkup("FAIL", "nodes", str(error))
            return
        yield Checkup("ok", "output folder", f"{len(place.machines)} node(s) can write to {output_dir}")
        for machine in place.machines:
            yield from _check_machine(machine, place, request)
        on_gpus = request.spec.device != "cpu" and all(machine.gpus for machine in place.machines)
        yield from _check_keys(requests_to_check, place, on_gpus=on_gpus)
        yield _check_all_reduce(Path(folder), place, runtime, timeout_s, on_gpus=on_gpus)
    if not place.allocation:
        yield from _login_node_notes(place.machines[0], runtime)


def _allocation_to_check(request: Request) -> Allocation | None:
    """Return the scheduler's allocation that this process is in, or None under cluster=local or cluster=manual."""
    if request.cluster.name == "auto" or registry.named_queue(request.cluster.name):
        return registry.current_allocation()
    return None


def _check_keys(requests: Sequence[Request], place: Place, *, on_gpus: bool) -> Iterator[Checkup]:
    """Yield a failure for the first request whose keys are wrong, or do not suit the GPUs."""
    try:
        for request in requests:
            request.check()
            if on_gpus and request.spec.device != "cpu":
                settle(request.spec.but(device="cuda"), place, earlier=[])  # It raises if the GPUs cannot run it.
    except UsageError as error:
        yield Checkup("FAIL", "keys", str(error))


def _login_node_notes(machine: Machine, runtime: Runtime) -> Iterator[Checkup]:
    """Yield advice on submitting jobs from this machine, if it has a scheduler's commands."""
    queue = registry.installed_queue()
    if queue is None:
        return
    # Without a driver here, that of the compute nodes is unknown. A site's own torch is taken to suit it.
    if machine.build and not machine.driver and not runtime.is_foreign:
        warning = login_node_warning(machine.build, None)
        if warning:
            yield Checkup("note", queue.title, warning)
    for tip in queue.tips():
        yield Checkup("note", queue.title, tip)


def _check_machine(machine: Machine, place: Place, request: Request) -> Iterator[Checkup]:
    """Yield the checks of one machine: its torch, the model, the data, its GPUs and its cores."""
    on = f" on {machine.name}" if place.allocation else ""
    needs_torchaudio = request.spec.model.factory in SPEECH_FACTORIES or not request.cluster.runtime.is_foreign
    if machine.torchaudio_problem and needs_torchaudio:
        yield Checkup("FAIL", f"torch{on}", machine.torchaudio_problem)
    else:
        versions = [f"{name} {version}" for name, version in machine.versions.items() if version]
        yield Checkup("ok", f"torch{on}", ", ".join(versions))
    if not machine.model_problem:
        yield Checkup("ok", f"model{on}", f"{request.spec.model.name} can be imported")
    elif machine.model_problem != machine.torchaudio_problem:  # That one has been reported above.
        yield Checkup("FAIL", f"model{on}", machine.model_problem)
    if machine.missing_paths:
        yield Checkup("FAIL", f"data{on}", f"{machine.missing_paths[0]} cannot be read. {MUST_BE_SHARED}")
    yield _check_gpus(machine, place, request.spec.device, f"GPUs{on}")

    cores = place.cores(machine)
    gpus = machine.allotted_gpus or len(machine.gpus)
    if cores < MIN_CORES_PER_GPU * gpus:
        yield Checkup("note", f"cores{on}", f"{cores} for {gpus} GPUs will slow the larger counts. Ask for 4 per GPU.")
    else:
        yield Checkup("ok", f"cores{on}", f"{cores} of {machine.cpu_name}")


def _check_gpus(machine: Machine, place: Place, device: str, subject: str) -> Checkup:
    """Return the check of a machine's GPUs. To have none is a failure only where some were expected."""
    if machine.gpus:
        counts = Counter(gpu.name for gpu in machine.gpus)
        models = ", ".join(f"{count} x {name}" for name, count in counts.items())
        if machine.gpus[0].sandbox:
            models += " (sandbox GPUs)"
        return Checkup("ok", subject, f"{models}, driver {machine.driver or 'unknown'}")
    cause = machine.cuda_problem or "found no GPU and no driver for one."
    job_has_gpus = place.allocation and machine.allotted_gpus
    expects_gpus = device == "cuda" or machine.cuda_problem or job_has_gpus
    if device != "cpu" and expects_gpus:
        return Checkup("FAIL", subject, machine.cuda_problem or f"{cause} Use a node with GPUs, or device=cpu.")
    return Checkup("note", subject, f"Only CPU ranks can run here: {cause}")


def _check_all_reduce(folder: Path, place: Place, runtime: Runtime, timeout_s: float, *, on_gpus: bool) -> Checkup:
    """Launch a real all-reduce over all nodes, with its files in `folder`, and return the line that reports on it."""
    device = "cuda" if on_gpus else "cpu"
    nodes = len(place.machines)
    layout = _all_reduce_layout(place, device)
    (request,) = read_requests([*ALL_REDUCE_KEYS, "cluster=local"])
    draft = draft_of(request, device, subset=None).but(
        model=ALL_REDUCE, runtime=runtime, timeout_s=timeout_s, startup_timeout_s=timeout_s
    )
    try:
        spec = settle(draft.but(gpus=sum(layout), nodes=nodes, ranks_per_node=layout), place, earlier=[])
        with open_launcher(folder, place, to_resume="Then check again.") as launcher:
            result = launcher.try_out(spec)
    except UsageError as error:
        return Checkup("FAIL", "all-reduce", str(error))
    ranks = f"{count_of(spec.gpus, device)} on {nodes} node(s)"
    if result.status == "ok":
        backend = result.ranks[0].environment.backend
        return Checkup("ok", "all-reduce", f"{ranks} met, and summed correctly over {backend}")
    text = f"{ranks}: {result.reason}"
    if nodes > 1:
        text += f" {NETWORK_ADVICE}"
    return Checkup("FAIL", "all-reduce", text)


def _all_reduce_layout(place: Place, device: str) -> list[int]:
    """Return the number of ranks to start on each node for the all-reduce check."""
    slots = place.slots(device, threads=1)
    if device == "cuda":
        return slots  # a rank for each GPU
    if len(slots) > 1:
        return [1] * len(slots)  # one CPU rank on each node
    return [min(2, slots[0])]  # two CPU ranks on the only machine, if it has room
