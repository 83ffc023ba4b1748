"""`python -m scaling.doctor [KEY=VALUE...]`: check this machine or allocation before GPU-hours are spent."""

import dataclasses
import functools
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from scaling.config.data import describe, load_subset
from scaling.config.hardware import shape_in
from scaling.config.request import Request, read_requests
from scaling.config.specs import plan_studies
from scaling.console import stdout
from scaling.data.audio import MUST_BE_SHARED
from scaling.errors import UsageError
from scaling.execution.launch import launch
from scaling.execution.local import find_place, settle_all
from scaling.execution.place import Place
from scaling.execution.probing import Machine, ProbeRequest
from scaling.execution.signals import stop_on_signals
from scaling.execution.slurm import commands as slurm
from scaling.execution.slurm.allocation import current_allocation
from scaling.paths import shipped
from scaling.rank.probes.cuda_build import login_node_warning
from scaling.record.serial import save
from scaling.record.spec import FIXED_STEPS, ModelSpec, Tuning, count_of
from scaling.record.store import create_run

HELP = """usage: python -m scaling.doctor [KEY=VALUE...]

Checks torch and torchaudio, the driver, GPUs and cores, the model, the data, the output folder, and an all-reduce over
every node of this allocation. It takes the keys of scaling.run, and exits 1 when a check fails."""
PATIENCE_S = 300.0
ALL_REDUCE = ModelSpec("all-reduce", "scaling.workloads.all_reduce:build", {})


@dataclass
class Checks:
    failures: int = 0

    def passed(self, what: str, text: str) -> None:
        stdout.print(f"ok    {what}: {text}")

    def note(self, what: str, text: str) -> None:
        stdout.print(f"note  {what}: {text}", style="yellow")

    def failed(self, what: str, text: object) -> None:
        self.failures += 1
        stdout.print(f"FAIL  {what}: {text}", style="red")


def main(argv: list[str]) -> int:
    if {"-h", "--help"}.intersection(argv) or not (requests := read_requests(argv)):
        stdout.print(HELP)
        return 0
    request, checks = max(requests, key=lambda request: max(request.gpus or [0])), Checks()
    paths = _check_data(request, checks)
    try:
        request.study_dir.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(
            prefix=".doctor-", dir=request.study_dir.parent, ignore_cleanup_errors=True
        )
    except OSError as error:
        checks.failed("output folder", f"{request.study_dir.parent}: {error.strerror}. Choose another output_dir.")
        return 1
    with scratch as folder:
        try:
            allocation = current_allocation() if request.cluster.name in ("auto", "slurm") else None
            patience_s = min(PATIENCE_S, request.startup_timeout_s)
            place = find_place(ProbeRequest([request.model], paths), patience_s, allocation, request.study_dir.parent)
        except UsageError as error:
            checks.failed("nodes", error)
            return 1
        checks.passed("output folder", f"{len(place.machines)} node(s) can write to {request.study_dir.parent}")
        for machine in place.machines:
            _check_machine(machine, place, request, checks)
        _check_all_reduce(dataclasses.replace(request, study_dir=Path(folder)), place, patience_s, checks)
    if not allocation and slurm.is_installed():
        if not machine.driver and machine.build and (warning := login_node_warning(machine.build, None)):
            checks.note("SLURM", warning)
        checks.note("SLURM", "this checked one machine. To check compute nodes, run it inside salloc.")
        checks.note("SLURM", f"a batch script to submit by hand is at {shipped('launch') / 'study.sbatch'}")
    stdout.print(f"{checks.failures} check(s) failed." if checks.failures else "All checks passed.")
    return 1 if checks.failures else 0


def _check_data(request: Request, checks: Checks) -> list[str]:
    """Returns files that every node must see."""
    if request.data is None:
        return []
    try:
        subset = load_subset(request.data)
    except UsageError as error:
        checks.failed("data", error)
        return []
    checks.passed("data", describe(request.data, subset))
    return [subset.clips[0].path, subset.clips[-1].path]


def _check_machine(machine: Machine, place: Place, request: Request, checks: Checks) -> None:
    on = f" on {machine.name}" if place.allocation else ""
    if machine.torchaudio_problem:
        checks.failed(f"torch{on}", machine.torchaudio_problem)
    else:
        checks.passed(f"torch{on}", ", ".join(f"{name} {version}" for name, version in machine.versions.items()))
    if not machine.model_problem:
        checks.passed(f"model{on}", f"{request.model.name} can be imported")
    elif machine.model_problem != machine.torchaudio_problem:
        checks.failed(f"model{on}", machine.model_problem)
    if machine.missing_paths:
        checks.failed(f"data{on}", f"{machine.missing_paths[0]} cannot be read. {MUST_BE_SHARED}")

    if machine.gpus:
        models = ", ".join(f"{count} x {name}" for name, count in Counter(gpu.name for gpu in machine.gpus).items())
        checks.passed(f"GPUs{on}", f"{models}, driver {machine.driver or 'unknown'}")
    else:
        cause = machine.cuda_problem or "found no CUDA device and no NVIDIA driver."
        expected = request.device == "cuda" or machine.cuda_problem or (place.allocation and machine.allotted_gpus)
        if expected and request.device != "cpu":
            checks.failed(f"GPUs{on}", machine.cuda_problem or f"{cause} Use a node with GPUs, or device=cpu.")
        else:
            checks.note(f"GPUs{on}", f"Only CPU ranks can run here: {cause}")
    cores = place.cores(machine)
    gpus = machine.allotted_gpus or len(machine.gpus)
    if cores < 2 * gpus:
        checks.note(f"cores{on}", f"{cores} for {gpus} GPUs will slow the larger counts. Ask for 4 per GPU.")
    else:
        checks.passed(f"cores{on}", f"{cores} of {machine.cpu_name}")


def _check_all_reduce(request: Request, place: Place, patience_s: float, checks: Checks) -> None:
    """A real launch: every GPU, or with none, two processes or one on each node."""
    on_gpus = request.device != "cpu" and all(machine.gpus for machine in place.machines)
    site = dataclasses.replace(request.cluster.site, gpus_per_node=None if on_gpus or len(place.machines) == 1 else 1)
    room = sum(place.slots("cuda" if on_gpus else "cpu", request.threads or 1))
    request = dataclasses.replace(
        request,
        model=ALL_REDUCE,
        data=None,
        global_batch_size=None,
        repeats=1,
        batch_size=1,
        accumulation=1,
        stopping=FIXED_STEPS,
        tune=Tuning(),
        measure_peak=False,
        diagnose=False,
        profile=False,
        warmup=0,
        steps=2,
        device="cuda" if on_gpus else "cpu",
        gpus=[room if on_gpus else min(room, max(2, len(place.machines)))],
        cluster=dataclasses.replace(request.cluster, name="auto", site=site),
        timeout_s=patience_s,
        startup_timeout_s=patience_s,
    )
    try:
        (plan,) = plan_studies([request], functools.partial(shape_in, place), "")
        files, spec = create_run(plan.folder, settle_all(plan.drafts, place, plan.folder)[0])
    except UsageError as error:
        checks.failed("all-reduce", error)
        return
    with stop_on_signals() as stop:
        result = launch(files, spec, place, stop.requested, lambda steps: None)
        save(files.result, result)
    where = f"{count_of(spec.gpus, spec.device)} on {spec.nodes} node(s)"
    if result.status == "ok":
        checks.passed("all-reduce", f"{where} met, and summed correctly over {result.ranks[0].environment.backend}")
    else:
        fix = "If nodes cannot connect, name the network that they share in NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME."
        checks.failed("all-reduce", f"{where}: {result.reason} {fix}")
