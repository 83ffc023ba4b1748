"""Looks at the hardware and imports the models, for a parent that must not hold torch or a CUDA context.

`scaling.probe FOLDER` reads a ProbeRequest there, and writes a Machine beside it. torch is imported inside the
functions, because that process must install its guard first.
"""

import importlib.util
import os
import shlex
import sys
import traceback
import uuid
import warnings
from pathlib import Path
from typing import NamedTuple

from scaling.errors import UsageError, one_line
from scaling.rank.probes.cuda_build import driver_problem, kernel_problem
from scaling.rank.probes.rocm import unused_gpus_problem
from scaling.record.machine import FOLDER_NOT_SEEN, Build, Gpu, Machine, ProbeRequest
from scaling.record.script import launcher_in
from scaling.record.serial import load, save
from scaling.record.spec import SPEECH_FACTORIES, ModelSpec
from scaling.record.work import software_of

OLDEST_TORCH = "2.6"
FIRST_TORCH_WITH_ANY_TORCHAUDIO = (2, 11)  # Before it, each release of torch needs the torchaudio of the same number.


class Problem(NamedTuple):
    """Why a model or a library cannot be loaded."""

    message: str
    import_error: str | None = None  # The error of the import that failed, if one did.


def look_at_machine(name: str, position: int, allotted_gpus: int, request: ProbeRequest) -> Machine:
    """Return this machine's GPUs, cores and software, and what keeps the request's models and paths from loading."""
    import torch

    if torch.__version__ < OLDEST_TORCH:  # It compares as a version, and not as text.
        sys.exit(f"torch {torch.__version__} is too old")
    from scaling.rank.probes import nvml
    from scaling.rank.probes.environment import cpu_name, driver_version, installed_version, usable_cores
    from scaling.torch_private import onednn_supports

    build = Build(str(torch.__version__), torch.version.cuda, torch.version.hip)
    gpus, cuda_warning = _visible_gpus()
    driver = driver_version() if gpus else nvml.driver_version()
    if gpus:
        capability = torch.cuda.get_device_capability(0)
        cuda_problem = kernel_problem(build, gpus[0].name, capability, torch.cuda.get_arch_list())
    elif driver:
        cause = cuda_warning or "torch sees no device: check CUDA_VISIBLE_DEVICES"
        cuda_problem = driver_problem(build, driver) or f"NVIDIA driver {driver} is here, but {cause}."
    else:
        cuda_problem = unused_gpus_problem(build)
    versions = {package: installed_version(package) for package in ("torch", "torchaudio")}
    audio_problem = torchaudio_problem(versions["torch"] or str(torch.__version__), versions["torchaudio"])
    if audio_problem and request.runtime.is_foreign:
        audio_problem = audio_problem._replace(message=f"In the ranks' Python, {audio_problem.message}")
    problem = _first_model_problem(request, audio_problem)
    return Machine(
        gpus=[] if cuda_problem else gpus,
        cores=usable_cores(),
        cpu_name=cpu_name(),
        name=name,
        position=position,
        allotted_gpus=allotted_gpus,
        driver=driver,
        versions=versions,
        build=build,
        cuda_problem=cuda_problem,
        torchaudio_problem=audio_problem.message if audio_problem else None,
        model_problem=problem.message if problem else None,
        import_error=problem.import_error if problem else None,
        software=software_of(str(torch.__version__)),
        missing_paths=[path for path in request.paths if not os.access(path, os.R_OK)],
        # Without oneDNN's kernels, a 16-bit convolution on the CPU is many times slower than one in fp32.
        cpu_precisions=[precision for precision in ("fp16", "bf16") if onednn_supports(precision)],
    )


def _visible_gpus() -> tuple[list[Gpu], str | None]:
    """Return the GPUs that torch sees, and its first warning while it looked. An old driver shows only as a warning."""
    import torch

    from scaling.rank.probes.environment import describe_gpu

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [describe_gpu(torch.device("cuda", index)) for index in range(count)]
    warning = str(caught[0].message).rstrip(".") if caught else None
    return gpus, warning


def _first_model_problem(request: ProbeRequest, audio_problem: Problem | None) -> Problem | None:
    """Return why the first of the request's models that does not load fails, or None if they all load.

    `audio_problem` says why torchaudio does not load, if it does not. The speech models need it.
    """
    for model in request.models:
        if audio_problem and model.factory in SPEECH_FACTORIES:
            return audio_problem
        problem = model_problem(model)
        if problem:
            return problem
    return None


def torchaudio_problem(torch_version: str, torchaudio_version: str | None) -> Problem | None:
    """Import torchaudio. Return why that fails and which release to install, or None if it works."""
    try:
        import torchaudio  # noqa: F401
    except Exception as error:
        release, _, build = torch_version.partition("+")
        major, minor = (int(part) for part in release.split(".")[:2])
        if (major, minor) < FIRST_TORCH_WITH_ANY_TORCHAUDIO:
            wanted = f"torchaudio=={major}.{minor}.*"
        else:
            wanted = "torchaudio>=2.11"
        source = f", from PyTorch's index for {build} builds" if build else ""
        # The default wheels would find none of AMD's GPUs.
        fresh_start = "" if "rocm" in build else ", or make a new venv and run: pip install torch torchaudio"
        message = (
            f"torchaudio {torchaudio_version or '(not installed)'} does not load beside torch {torch_version} "
            f"({one_line(error)}). Install '{wanted}'{source}{fresh_start}"
        )
        return Problem(message, one_line(error))
    return None


def model_problem(model: ModelSpec) -> Problem | None:
    """Import a model's factory, or check its script. Return why that fails, or None if it works."""
    from scaling.workloads.factory import load_factory

    is_file_unseen = model.location.endswith(".py") and not Path(model.location).exists()
    if is_file_unseen:  # It was there where the command was typed.
        folder = shlex.quote(str(Path(model.location).parent))
        return Problem(
            f"The ranks' Python cannot see {model.location}. Keep it in a folder that all nodes share, and mount that "
            f"at the same path in any container, as with Apptainer's --bind {folder}."
        )
    if model.kind.runs_as_command:
        return _launcher_problem(model) or script_problem(model.location)
    try:
        load_factory(model)
    except UsageError as error:
        return Problem(str(error))
    except (Exception, SystemExit) as error:
        if model.is_built_in and isinstance(error, ModuleNotFoundError):
            return _missing_package(f"model={model.name}", str(error.name))
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == model.location]
        where = f", at line {lines[-1]}" if lines else ""
        message = (
            f"model.factory={model.factory} cannot be imported{where}: "
            f"{one_line(error)}. Mend that, and keep training code inside the function."
        )
        return Problem(message, one_line(error))
    return None


def _launcher_problem(model: ModelSpec) -> Problem | None:
    """Return why the launcher that a script's command starts with cannot run, or None if it can or there is none."""
    launcher = launcher_in(model)
    if launcher and importlib.util.find_spec(launcher.package) is None:
        return _missing_package(launcher.name, launcher.package)
    return None


def _missing_package(user: str, package: str) -> Problem:
    """Return the problem that this Python lacks a package, which `user` needs."""
    message = (
        f"{user} needs {package}, which the ranks' Python, {sys.executable}, lacks. Install it there, or name another "
        "with cluster.python."
    )
    return Problem(message, f"No module named {package!r}")


def script_problem(target: str) -> Problem | None:
    """Return why a script's file does not compile, or why its module is not found, or else None. It is not run."""
    try:
        if target.endswith(".py"):
            compile(Path(target).read_bytes(), target, "exec")
        elif importlib.util.find_spec(target) is None:
            raise ModuleNotFoundError(f"No module named {target!r}")
    except (Exception, SystemExit) as error:
        return Problem(f"model.command names {target}, which cannot be imported: {one_line(error)}.", one_line(error))
    return None


def main(folder: Path, name: str, position: int = 0, allotted_gpus: int = 0) -> None:
    """Look at this machine as the folder's request.json asks, and write the answer to a new file in that folder.

    The other arguments are what a scheduler says of the machine: its name, its number among the job's nodes, and the
    GPUs that the job was given there.
    """
    if not (folder / "request.json").exists():
        sys.exit(f"{name} {FOLDER_NOT_SEEN}")
    request = load(folder / "request.json", ProbeRequest)
    save(folder / f"machine-{uuid.uuid4().hex}.json", look_at_machine(name, position, allotted_gpus, request))
