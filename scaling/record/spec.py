"""What one launch is asked to do: `spec.json`. A field that is made with `key` is the config's key of that name.

Until the hardware is known, a spec is a draft, with stand-ins where its config says `auto`.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from scaling.record.keys import key
from scaling.record.model_kinds import ModelKind, kind_of_factory
from scaling.record.pauses import PauseCycle
from scaling.record.requested import Requested
from scaling.record.runtime import Runtime
from scaling.record.strategies import (
    DEFAULT_STRATEGY,
    STRATEGY_CHOICES,
    KeyFamily,
    StrategyTraits,
    strategies_that_heed,
    traits_of,
)

SAMPLE_RATE = 16_000
MAX_SEARCHED_BATCH = 65_536  # that batch_size=max tries
MIN_AUTO_STEPS = 10  # and all that are timed first when no warm-up step shows how long one takes
POWERSGD_PLAIN_STEPS = 2  # its error feedback cannot start before DDP has rebuilt its buckets
DS2_FACTORY = "scaling.workloads.ds2:build"
SPEECH_FACTORIES = (DS2_FACTORY, "scaling.workloads.ds2_paddle:build")
LR_EXPONENTS = {"linear": 1.0, "sqrt": 0.5, "none": 0.0}  # by rule: the power of the batch that the rate grows with
COMPRESSIONS = ("none", "fp16", "bf16", "powersgd")
WITH_DDP = strategies_that_heed(KeyFamily.DDP)
WITH_FSDP = strategies_that_heed(KeyFamily.FSDP)
BUILT_IN_PREFIX = "scaling.workloads."  # of the factories that we ship


@dataclass(frozen=True)
class ModelSpec:
    """The model to train: a factory with its arguments, or a script with its command."""

    name: str
    factory: str  # "/absolute/file.py:function" or "package.module:function"
    args: dict[str, Any]  # the factory's keyword arguments
    per_sample: dict[str, float] = field(default_factory=dict)  # a script's tokens, flops and audio_s, as stated
    ranks_per_replica: int | None = None  # of a script, as the user stated it

    @property
    def kind(self) -> ModelKind:
        """Return the traits of a factory or of a script, whichever this is."""
        return kind_of_factory(self.factory)

    @property
    def location(self) -> str:
        """Return the path of the model's file, or the name of its module."""
        return self.factory.rpartition(":")[0]

    @property
    def function(self) -> str:
        """Return the name of the factory's function."""
        return self.factory.rpartition(":")[2]

    @property
    def command(self) -> str:
        """Return a script's `model.command`. A factory has none."""
        return str(self.args["command"])

    @property
    def is_built_in(self) -> bool:
        return self.factory.startswith(BUILT_IN_PREFIX)


@dataclass(frozen=True)
class DataSpec:
    """The speech clips that a launch trains on."""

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
    corpus_clips: int | None = None  # of every length, in the corpus that the subset was taken from
    corpus_audio_s: float | None = None


@dataclass(frozen=True)
class DdpSpec:
    """The `ddp.*` keys: the options of DistributedDataParallel."""

    bucket_mb: float = key(25.0, least=0.001, most=1e6, for_scripts=False, strategies=WITH_DDP)
    compression: str = key("none", choices=COMPRESSIONS, for_scripts=False, strategies=WITH_DDP)
    gradient_as_bucket_view: bool = key(True, for_scripts=False, strategies=WITH_DDP)
    broadcast_buffers: bool = key(False, for_scripts=False, strategies=WITH_DDP)
    find_unused_parameters: bool = key(False, for_scripts=False, strategies=WITH_DDP)
    sync_batch_norm: bool = key(False, for_scripts=False, cuda_only=True)
    static_graph: bool = key(False, for_scripts=False, strategies=WITH_DDP)
    powersgd_rank: int = key(4, most=4096, for_scripts=False, strategies=WITH_DDP)


@dataclass(frozen=True)
class FsdpSpec:
    """The `fsdp.*` keys: the options of the strategies that shard weights."""

    reshard_after_forward: bool = key(True, for_scripts=False, strategies=WITH_FSDP)
    cast_weights: bool = key(False, for_scripts=False, strategies=WITH_FSDP)


@dataclass(frozen=True)
class PerformanceSwitches:
    """The `tune.*` keys: switches that may make a step faster."""

    compile: bool = key(False, for_scripts=False)
    channels_last: bool = key(False, for_scripts=False, strategies=WITH_DDP)
    cudnn_benchmark: bool = key(False, for_scripts=False, cuda_only=True)
    cuda_graphs: bool = key(False, for_scripts=False, cuda_only=True, strategies=WITH_DDP)
    padded_rnn: bool = key(False, for_scripts=False, cuda_only=True)
    bind_numa: bool = key(False, cuda_only=True)


@dataclass(frozen=True)
class GuardSpec:
    """What the user lets a launch of their own code change. See docs/guard.md."""

    writable: list[str] = field(default_factory=list)  # absolute paths
    uploads: bool = False


@dataclass(frozen=True)
class Stopping:
    """The rule by which a launch's warm-up and its timed steps end.

    Where the ranks choose `warmup` or `steps`, the spec holds the minimum until the launch has ended well, and from
    then on the number that was taken.
    """

    auto_warmup: bool = False
    auto_steps: bool = False
    epochs: int | None = key(None, most=1000)  # whole passes over the data, in place of steps
    tolerance: float = key(0.02, least=0.0001, most=1, hint=": 0.02 is 2%")
    time_cap_s: float = key(30.0, least=0.1, most=1e6)
    looks_for_pauses: bool = False  # after its window
    cycle: PauseCycle | None = None  # that an earlier launch found. The window holds a whole number of them


FIXED_STEPS = Stopping()


@dataclass(frozen=True, kw_only=True)
class Goal:
    """The value that a launch of `scaling.converge` trains to. Such a launch is not timed."""

    target: float = key(least=-1e30, most=1e30)
    evaluate_every: int = key(words={"auto": 0})
    max_steps: int = key()
    lr_rule: str = key(choices=("auto", "linear", "sqrt", "none"))
    warmup_steps: int = key(least=0)
    held_out: float = key(least=0, most=0.5)
    lr_search: list[float]
    base_batch: int
    metric: str | None
    time_s: float  # its share of the budget
    mode: str = key("min", choices=("min", "max"))  # whether the value must fall to the target, or rise to it

    def is_met_by(self, value: float) -> bool:
        """Return whether a value is at the target or past it."""
        return value >= self.target if self.mode == "max" else value <= self.target

    def lr_scale(self, rule: str, global_batch: int, lr_factor: float) -> float:
        """Return by how much a rule and a factor of the search multiply the learning rate, at that global batch."""
        return float((global_batch / self.base_batch) ** LR_EXPONENTS[rule] * lr_factor)


@dataclass(frozen=True)
class PublishedCurve:
    """Somebody else's figures, drawn for comparison and never mixed with ours."""

    label: str
    source: str
    gpus: list[int]
    seconds: list[float]  # for the same work at each count


@dataclass(frozen=True, kw_only=True)
class Training:
    """What a launch trains, and with which settings."""

    model: ModelSpec
    data: DataSpec | None = None  # None where the model brings its own
    batch_size: int = key(
        words={"max": MAX_SEARCHED_BATCH}
    )  # under strong scaling, the most that a forward pass may take
    global_batch_size: int | None = key()  # set under strong scaling
    accumulation: int = key(most=100_000)  # forward passes per optimizer step
    micro_batch: int  # samples per replica in one forward pass
    precision: str = key(choices=("auto", "fp32", "tf32", "fp16", "bf16"))
    threads: int = key(most=1024, words={"auto": 1})
    loader_workers: int = key(least=0, most=256, words={"auto": 1})
    seed: int = key(least=0, most=2**32 - 1, splits_curves=False)
    ddp: DdpSpec = key()
    tune: PerformanceSwitches = key(PerformanceSwitches())
    strategy: str = key(DEFAULT_STRATEGY.name, choices=STRATEGY_CHOICES, for_scripts=False)
    fsdp: FsdpSpec = key(FsdpSpec())
    activation_checkpointing: bool = key(False, for_scripts=False)
    guard: GuardSpec = field(default_factory=GuardSpec)

    @property
    def traits(self) -> StrategyTraits:
        """Return the traits of its strategy."""
        return traits_of(self.strategy)


@dataclass(frozen=True, kw_only=True)
class Timing:
    """How a launch is timed."""

    warmup: int = key(least=0, most=1_000_000, words={"auto": 0})
    steps: int = key(most=1_000_000, words={"auto": MIN_AUTO_STEPS})
    stopping: Stopping = FIXED_STEPS
    timeout_s: float = key(most=1e6)
    startup_timeout_s: float = key(most=1e6)
    diagnose: bool = key(False)
    profile: bool = key(False)
    peak_flops_per_s: float | None = None  # of one device, as the user stated it
    measure_peak: bool = False
    goal: Goal | None = None
    search_for_ranks: int = 0  # set in a search for the largest batch: the ranks that will share a node's memory
    search_for_gpus: int = 1  # and those that will share the data
    search_for_counts: list[int] = field(default_factory=list)  # under a strategy that shards: to try in turn


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Where a launch runs."""

    gpus: int
    device: str = key(choices=("auto", "cuda", "cpu"))
    nodes: int = 1
    ranks_per_node: list[int] = field(default_factory=list)
    gpus_per_node: int | None = None  # the ranks that a node has room for, where that is known
    network_gbit: float | None = key(None, least=0.001, most=1e6)  # between nodes, as the user stated it
    slurm_job_id: str | None = None
    exclusive: bool | None = None  # whether the job had its nodes to itself
    runtime: Runtime = field(default_factory=Runtime)
    seen_ranks_per_replica: int | None = None  # once a script's launch has shown it


@dataclass(frozen=True)
class Trial:
    """The part that a launch has in a search of `scaling.tune`."""

    tuning: str  # the id of the search
    changes: dict[str, Any]  # from the original, by key
    proves: dict[str, Any] | None = None  # in the proof: the winner's changes


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The command and the study that a launch came from."""

    config: dict[str, Any] = field(default_factory=dict)  # as Hydra resolved it
    command: str = ""
    label: str | None = None  # the user's name for its curve
    software: dict[str, str] | None = None  # torch's version and NCCL's variables, as the ranks' Python has them
    published: PublishedCurve | None = None
    study_id: str = ""  # tells two studies of one name apart on a shared MLflow server
    setting: str = ""  # as its release's `setting_of` gave it, for a suite's cell to find it by
    repeat: int = 1  # counts from 1, over the study's launches of this setting and count
    slot: str = ""  # names a submitted job's launch, which a requeue may run again
    stepped_down: bool = False  # under batch_size=max: a larger batch had run out of memory at this count
    trial: Trial | None = None
    run_id: str = ""  # given by the store, as is the time, when the launch starts
    created_unix_s: float = 0.0


@dataclass(frozen=True)
class Spec:
    """All that one launch is asked to do."""

    training: Training
    timing: Timing
    place: Placement
    origin: Origin

    stored_flat = True  # the four records' fields stand side by side in the file

    def __post_init__(self) -> None:
        sizes = (self.training.batch_size, self.training.micro_batch, self.training.accumulation)
        if min(self.gpus, self.timing.steps, *sizes) < 1:
            raise ValueError("gpus, steps, batch_size, micro_batch and accumulation must be at least 1")

    def but(self, **changes: Any) -> "Spec":
        """Return a copy with these fields changed.

        A spec has four parts: `training`, `timing`, `place` and `origin`. Each field is set in the part that has it.
        """
        parts = {}
        for part_name, part in vars(self).items():
            part_changes = {name: changes.pop(name) for name in vars(part) if name in changes}
            parts[part_name] = dataclasses.replace(part, **part_changes)
        # `changes` is empty by now, unless it has a name that is no field. Passing that on raises TypeError.
        return Spec(**parts, **changes)

    @property
    def requested(self) -> Requested:
        """Return what the user asked for, before `auto` and the like were settled."""
        return Requested(self.origin.config)

    @property
    def gpus(self) -> int:
        return self.place.gpus

    @property
    def ranks_per_replica(self) -> int:
        """Return the ranks that work on the same samples, as far as is known. A smaller launch is one replica."""
        return min(self.gpus, self.model.ranks_per_replica or self.place.seen_ranks_per_replica or 1)

    @property
    def replicas(self) -> int:
        return self.gpus // self.ranks_per_replica

    @property
    def device(self) -> str:
        return self.place.device

    @property
    def model(self) -> ModelSpec:
        return self.training.model

    @property
    def title(self) -> str:
        """Return the launch's name in a message, such as "ds2 on 8 GPUs"."""
        title = f"{self.model.name} on {count_of(self.gpus, self.device)}"
        if self.timing.goal:
            title += f" at a global batch of {self.training.global_batch_size}"
        return title

    @property
    def subfolder(self) -> str:
        """Return the name of the study's subfolder that this launch is stored in.

        That is `learning` for `scaling.converge`, `trials` for `scaling.tune`, and `runs` for an ordinary timed launch.
        """
        if self.timing.goal:
            return "learning"
        if self.origin.trial:
            return "trials"
        return "runs"

    def on(self, gpus: int, per_node: int) -> "Spec":
        """Return a copy that runs on `gpus` ranks, filling nodes of `per_node` ranks one after another."""
        layout = [min(per_node, gpus - start) for start in range(0, gpus, per_node)]
        return self.but(gpus=gpus, nodes=len(layout), ranks_per_node=layout)

    @property
    def layout(self) -> list[int]:
        """Return the number of ranks on each node."""
        return self.place.ranks_per_node or [self.gpus]


def auto_precision(precisions: Sequence[str], *, has_rnn: bool, compression: str) -> str:
    """Return what `precision=auto` means on a device that has fast arithmetic for these precisions."""
    # Autocast runs cuDNN's recurrent layers in fp16 even under bf16, and only precision=fp16 scales the loss.
    if "bf16" in precisions and not has_rnn:
        return "bf16"
    # fp16 finds its loss scale by overflowing, and PowerSGD's error feedback would keep those overflows for good.
    if "fp16" in precisions and compression != "powersgd":
        return "fp16"
    return "tf32" if "tf32" in precisions else "fp32"


def count_of(gpus: int, device: str | None) -> str:
    """Return a count in words, such as "8 GPUs" or "1 CPU rank". Processes on a CPU are never called GPUs."""
    noun = "CPU rank" if device == "cpu" else "GPU"
    return f"1 {noun}" if gpus == 1 else f"{gpus} {noun}s"
