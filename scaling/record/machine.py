"""What each node has, as a short-lived process that imports torch sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from scaling.record.runtime import Runtime
from scaling.record.spec import GuardSpec, ModelSpec

FOLDER_NOT_SEEN = "cannot see the probe's folder"
OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version. Any of its minor versions runs on that
VOLTA = 7  # the major number of its compute capability. It was the first to have tensor cores for fp16
AMPERE = 8  # the first to have bf16 and tf32
ALL_PRECISIONS = ("fp16", "bf16", "tf32")  # beside fp32


@dataclass(frozen=True)
class Build:
    """The version of torch, and the GPU toolkit that it was built for."""

    torch: str
    cuda: str | None
    rocm: str | None = None  # A build for AMD's GPUs serves them as "cuda" devices.

    def __str__(self) -> str:
        if self.rocm:
            return f"torch {self.torch} is built for ROCm {self.rocm}"
        if self.cuda:
            return f"torch {self.torch} is built for CUDA {self.cuda}"
        return f"torch {self.torch} is built without CUDA"

    @property
    def oldest_driver(self) -> int:
        """Return the major version of the oldest NVIDIA driver that runs this build.

        For a CUDA that we don't know, return what the newest one that we do know needs.
        """
        cuda_major = int(self.cuda.partition(".")[0]) if self.cuda else 0
        return OLDEST_DRIVER.get(cuda_major, max(OLDEST_DRIVER.values()))


@dataclass(frozen=True)
class Gpu:
    """One GPU as torch sees it. Each of the two dies of an MI250 is one."""

    name: str
    capability: int  # the major number: 7 is Volta, 8 is Ampere
    sandbox: bool = False
    amd_precisions: list[str] | None = None  # for one of AMD's, whose `capability` says nothing of them

    @property
    def precisions(self) -> list[str]:
        """Return those of fp16, bf16 and tf32 that the GPU has fast arithmetic for."""
        if self.amd_precisions is not None:
            return self.amd_precisions
        if self.capability >= AMPERE:
            return list(ALL_PRECISIONS)
        return ["fp16"] if self.capability >= VOLTA else []


def least_capable(gpus: Sequence[Gpu]) -> Gpu | None:
    """Return the GPU with the fewest precisions, which the others all have too. Return None if there is no GPU."""
    return min(gpus, key=lambda gpu: len(gpu.precisions), default=None)


@dataclass(frozen=True)
class Machine:
    """One node's hardware and software, and the problems that the probe met there."""

    gpus: list[Gpu]
    cores: int
    cpu_name: str
    name: str = "this machine"
    position: int = 0  # among the allocation's nodes
    allotted_gpus: int = 0  # by SLURM, whether or not CUDA finds them
    driver: str | None = None
    versions: dict[str, str | None] = field(default_factory=dict)
    build: Build | None = None
    cuda_problem: str | None = None  # why torch cannot use a driver that is there
    torchaudio_problem: str | None = None
    software: dict[str, str] | None = None  # as `Origin.software`
    model_problem: str | None = None
    import_error: str | None = None  # behind model_problem, where the model or torchaudio raised one
    missing_paths: list[str] = field(default_factory=list)
    cpu_precisions: list[str] = field(default_factory=list)  # of fp16 and bf16, those that it has instructions for


@dataclass(frozen=True)
class ProbeRequest:
    """What the probe is asked to check on each node."""

    models: list[ModelSpec]  # each factory is imported, and its arguments are checked
    paths: list[str]  # that should exist
    guard: GuardSpec = field(default_factory=GuardSpec)
    runtime: Runtime = field(default_factory=Runtime)  # in which the probe runs
