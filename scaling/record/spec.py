"""What one launch is asked to do: `spec.json`.

Until the hardware is known it is a draft, with stand-ins where its config says `auto`.
"""

from dataclasses import dataclass, field
from typing import Any

POWERSGD_PLAIN_STEPS = 2  # its error feedback cannot start before DDP has rebuilt its buckets
SPEECH_FACTORIES = ("scaling.workloads.ds2:build", "scaling.workloads.ds2_paddle:build")
SCRIPT = "__main__"  # in the place of a factory's function


@dataclass(frozen=True)
class ModelSpec:
    name: str
    factory: str  # "/absolute/file.py:function" or "package.module:function"
    args: dict[str, Any]  # the factory's keyword arguments

    @property
    def is_script(self) -> bool:
        return self.factory.endswith(f":{SCRIPT}")


@dataclass(frozen=True)
class DataSpec:
    name: str
    synthetic: bool
    fingerprint: str  # of the clips' names, lengths and texts: the same on every copy of a corpus
    subset_file: str  # the list of clips, relative to the study folder
    utterances: int
    audio_s: float
    min_duration_s: float
    max_duration_s: float
    bucket_samples: list[int]  # the length that each bucket is padded to, in audio samples
    decoded_file: str | None = None  # under data.cache=true
    skipped: int = 0  # bad clips, under data.skip_bad=true. The subset's file names them
    notes: list[str] = field(default_factory=list)  # on what was skipped or changed


@dataclass(frozen=True)
class DdpSpec:
    bucket_mb: float
    compression: str
    gradient_as_bucket_view: bool
    broadcast_buffers: bool
    find_unused_parameters: bool
    sync_batch_norm: bool
    static_graph: bool = False
    powersgd_rank: int = 4


@dataclass(frozen=True)
class Tuning:
    compile: bool = False
    channels_last: bool = False
    cudnn_benchmark: bool = False
    cuda_graphs: bool = False
    padded_rnn: bool = False
    bind_numa: bool = False


@dataclass(frozen=True)
class Stopping:
    """Where the ranks choose `warmup` or `steps`, the spec holds the least until the launch has ended well, and from
    then on the number that was taken.
    """

    auto_warmup: bool = False
    auto_steps: bool = False
    epochs: int | None = None  # whole passes over the data, in place of steps
    tolerance: float = 0.02
    time_cap_s: float = 30.0


FIXED_STEPS = Stopping()


@dataclass(frozen=True)
class PublishedCurve:
    """Somebody else's figures, drawn for comparison and never mixed with ours."""

    label: str
    source: str
    gpus: list[int]
    seconds: list[float]  # for the same work at each count


@dataclass(frozen=True)
class Spec:
    gpus: int
    device: str  # "cuda" or "cpu"
    precision: str
    threads: int
    loader_workers: int
    batch_size: int  # as asked; under strong scaling, the most that one forward pass may take
    global_batch_size: int | None  # set under strong scaling
    micro_batch: int  # samples per rank in one forward pass
    accumulation: int  # forward passes per optimizer step
    warmup: int
    steps: int
    seed: int
    timeout_s: float
    startup_timeout_s: float
    model: ModelSpec
    data: DataSpec | None  # None where the model brings its own
    ddp: DdpSpec
    nodes: int = 1
    ranks_per_node: list[int] = field(default_factory=list)
    setting: str = ""  # a hash of what was asked, but for the count: launches that share both repeat one another
    repeat: int = 1  # counts from 1, over the study's launches of this config
    published: PublishedCurve | None = None
    config: dict[str, Any] = field(default_factory=dict)  # as Hydra resolved it
    command: str = ""
    study_id: str = ""  # tells two studies of one name apart on a shared MLflow server
    slot: str = ""  # names a submitted job's launch, which a requeue may run again
    slurm_job_id: str | None = None
    exclusive: bool | None = None  # whether the job had its nodes to itself
    stopping: Stopping = FIXED_STEPS
    tune: Tuning = Tuning()
    peak_flops_per_s: float | None = None  # of one device, as the user stated it
    measure_peak: bool = False
    diagnose: bool = False
    profile: bool = False
    network_gbit: float | None = None  # between nodes, as the user stated it
    gpus_per_node: int | None = None  # the ranks that a node has room for, where that is known
    search_for_ranks: int = 0  # set in a search for the largest batch: the ranks that will share a node's memory
    search_for_gpus: int = 1  # and those that will share the data
    # Given by the store, when the launch starts.
    run_id: str = ""
    created_unix_s: float = 0.0

    def __post_init__(self) -> None:
        if min(self.gpus, self.steps, self.batch_size, self.micro_batch, self.accumulation) < 1:
            raise ValueError("gpus, steps, batch_size, micro_batch and accumulation must be at least 1")

    @property
    def scaling(self) -> str:
        return "weak" if self.global_batch_size is None else "strong"

    @property
    def title(self) -> str:
        return f"{self.model.name} on {count_of(self.gpus, self.device)}"

    @property
    def layout(self) -> list[int]:
        return self.ranks_per_node or [self.gpus]


def auto_precision(capability: int, *, has_rnn: bool, compression: str) -> str:
    """Autocast runs cuDNN's recurrent layers in fp16 even under bf16, and only precision=fp16 scales the loss."""
    if capability >= 8 and not has_rnn:
        return "bf16"
    if capability >= 7 and compression != "powersgd":  # which would keep the overflows that find the loss scale
        return "fp16"
    return "tf32" if capability >= 8 else "fp32"


def count_of(gpus: int, device: str | None) -> str:
    """ "8 GPUs", or "2 CPU ranks": processes are never called GPUs."""
    return f"{gpus} {'CPU rank' if device == 'cpu' else 'GPU'}{'' if gpus == 1 else 's'}"
