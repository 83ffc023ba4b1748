"""What each node has, as a short-lived process that imports torch sees it."""

from dataclasses import dataclass, field

from scaling.record.spec import GuardSpec, ModelSpec

FOLDER_NOT_SEEN = "cannot see the probe's folder"
OLDEST_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version. Any of its minor versions runs on that


@dataclass(frozen=True)
class Build:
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
        return OLDEST_DRIVER.get(int((self.cuda or "0").partition(".")[0]), max(OLDEST_DRIVER.values()))


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: int  # the major number: 7 is Volta, 8 is Ampere
    sandbox: bool = False


@dataclass(frozen=True)
class Machine:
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
    model_problem: str | None = None
    import_error: str | None = None  # behind model_problem, where the model or torchaudio raised one
    missing_paths: list[str] = field(default_factory=list)
    cpu_precisions: list[str] = field(default_factory=list)  # of fp16 and bf16, those that it has instructions for


@dataclass(frozen=True)
class ProbeRequest:
    models: list[ModelSpec]  # each factory is imported, and its arguments are checked
    paths: list[str]  # that should exist
    guard: GuardSpec = field(default_factory=GuardSpec)
