"""Looks at the hardware and imports the models, for a parent that must not hold torch or a CUDA context.

`python -m scaling.probe FILE` reads a ProbeRequest from FILE, and replaces it with a ProbeAnswer.
"""

import dataclasses
import sys
import traceback
import warnings
from pathlib import Path

from scaling.errors import UsageError, one_line
from scaling.launchers.machine import Gpu, Machine, ProbeAnswer, ProbeRequest
from scaling.study.records import load, save
from scaling.study.spec import ModelSpec


def look_at_machine() -> Machine:
    import torch

    from scaling.measure.environment import cpu_name, driver_version, usable_cores

    with warnings.catch_warnings(record=True) as caught:  # an old driver shows only as a warning
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [
        Gpu(torch.cuda.get_device_name(index), torch.cuda.get_device_capability(index)[0]) for index in range(count)
    ]
    machine = Machine(gpus, usable_cores(), cpu_name())
    if not gpus and (driver := driver_version()):
        if torch.version.cuda is None:
            cause = f"torch {torch.__version__} is built without CUDA: install a CUDA build"
        else:
            cause = str(caught[0].message) if caught else "torch sees no device: check CUDA_VISIBLE_DEVICES"
        machine = dataclasses.replace(machine, cuda_problem=f"NVIDIA driver {driver} is here, but {cause.rstrip('.')}.")
    return machine


def check_torchaudio() -> None:
    from scaling.measure.environment import installed_version

    try:
        import torchaudio  # noqa: F401
    except Exception as error:
        torch_version = installed_version("torch") or ""
        release, _, build = torch_version.partition("+")
        major, minor = (int(part) for part in release.split(".")[:2])
        wanted = f"torchaudio=={major}.{minor}.*" if (major, minor) < (2, 11) else "torchaudio>=2.11"
        source = f", from PyTorch's index for {build} builds" if build else ""
        raise UsageError(
            f"torchaudio {installed_version('torchaudio') or '(not installed)'} does not load beside torch "
            f"{torch_version} ({one_line(error)}). Install '{wanted}'{source}, or make a new venv and run: "
            "pip install torch torchaudio"
        ) from error


def check_model(model: ModelSpec) -> None:
    from scaling.workloads.factory import load_factory

    if model.factory.startswith("scaling."):
        check_torchaudio()
    try:
        load_factory(model)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        file = model.factory.rpartition(":")[0]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        raise UsageError(
            f"model.factory={model.factory} cannot be imported{f', at line {lines[-1]}' if lines else ''}: "
            f"{one_line(error)}. Mend that, and keep training code inside the function."
        ) from error


def main(path: Path) -> None:
    try:
        machine = look_at_machine()
        for model in load(path, ProbeRequest).models:
            check_model(model)
        save(path, ProbeAnswer(machine, None))
    except UsageError as error:
        save(path, ProbeAnswer(None, str(error)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
