"""What a launch observed: `result.json`, and the file that each rank writes. Rates are worked out on reading."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scaling.record.batches import FirstBatches
from scaling.record.first_loss import FirstLoss
from scaling.record.frameworks import FlagSettings
from scaling.record.layout import DATA_PARALLEL, Layout
from scaling.record.pauses import PauseSearch

# When another launch would meet the same failure.
ALWAYS = "always"
AT_THIS_COUNT = "at this count"


def nccl_settings(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables that change how NCCL works. NCCL_DEBUG and its kin change only its log."""
    return {name: value for name, value in variables.items() if name.startswith("NCCL_") and "NCCL_DEBUG" not in name}


@dataclass(frozen=True)
class Environment:
    """The hardware and the software that one rank ran on."""

    host: str
    device_name: str
    device_uuid: str | None
    driver: str | None
    cores: int  # that this rank may run on
    threads: int  # as torch reports them
    backend: str
    versions: dict[str, str | None]
    variables: dict[str, str]  # NCCL_* and the like
    infiniband_gbit: float | None = None  # the rate of the node's fastest active port
    nvlinks: int | None = None  # that are active on this rank's GPU
    numa_node: int | None = None  # that tune.bind_numa bound it to. `cores` are then its cores there
    memory_bytes: int | None = None  # of the GPU, or for a CPU rank of the host
    sandbox: bool = False  # its GPU was the sandbox's, which computes nothing and takes the times that it is given
    compute_units: int | None = None  # of the GPU, which NVIDIA calls multiprocessors
    fast_network: str | None = None  # that the node has: "InfiniBand", "RoCE", "Slingshot" or "EFA"
    nccl_network: str | None = None  # as NCCL's log names it, such as "IB", "Socket" or "Libfabric (cxi)"
    nccl_over_tcp: bool = False  # NCCL is known to reach other nodes over TCP, from its log or from the open devices

    @property
    def is_rocm(self) -> bool:
        """Return whether the rank trained on one of AMD's GPUs."""
        return bool(self.versions.get("rocm"))

    @property
    def nccl_variables(self) -> dict[str, str]:
        """Return the rank's environment variables that change how NCCL works."""
        return nccl_settings(self.variables)


@dataclass(frozen=True)
class ScriptFacts:
    """What a script was seen to do."""

    precision: str
    micro_batch: int
    accumulation: int
    uses_ddp: bool
    calls_per_batch: int  # of the model
    evaluations: int  # calls of the model without gradients, in the timed steps
    sharded: bool  # each rank holds other weights
    calls: int | None = None  # of the model, with gradients, in the timed steps
    strategy: str | None = None  # a name in strategies.py
    sample_shape: list[int] | None = None  # of the model's input without its batch, where that never changed
    uncounted: str | None = None  # an operator whose FLOPs are not known
    flags: FlagSettings | None = None  # if it reads its command line with the parser of a framework that we know
    cudnn_tf32: bool = False  # its convolutions or recurrent layers take float32 tensors in TF32
    layout: Layout = DATA_PARALLEL
    averages_every: int | None = None  # steps, if its replicas exchange their weights only now and then

    @property
    def fastest_precision(self) -> str:
        """Return the precision of the script's fastest arithmetic. Its MFU is measured against the peak for that."""
        if self.precision == "fp32" and self.cudnn_tf32:
            return "tf32"
        return self.precision


@dataclass(frozen=True)
class WorkloadFacts:
    """What one rank saw of the model, its optimizer and its code."""

    parameters: int  # trainable
    code_hash: str  # of the factory's file, and the user's modules that it loaded
    optimizer: str
    dtypes: dict[str, str]  # what each kind of layer was seen to put out
    synthetic: bool
    samples_per_epoch: int | None
    compiled_graphs: int | None = None  # under tune.compile
    script: ScriptFacts | None = None
    code_files: list[str] = field(default_factory=list)  # those behind code_hash
    precision: str | None = None  # that our loop trained in
    optimizer_waits: bool = False  # for the GPU in each step, to learn whether fp16 overflowed
    first_losses: list[float] = field(default_factory=list)  # which show whether a setting changed the mathematics
    state_bytes: int | None = None  # of this rank's parameters, gradients and optimizer state
    frozen_parameters: int = 0
    read_files: dict[str, str] = field(default_factory=dict)  # by path, the hash of each other small text that it read
    first_batches: list[FirstBatches] = field(default_factory=list)  # of each loader, in a trial of scaling.tune


@dataclass(frozen=True)
class GpuSample:
    """One reading through NVML. What the GPU or the driver doesn't give is None."""

    time_s: float  # since the window opened
    utilization: float | None  # 0 to 1
    memory_bytes: int | None  # in use on the device, by any process
    power_w: float | None
    temperature_c: float | None
    sm_clock_mhz: float | None
    memory_clock_mhz: float | None
    throttle_reasons: list[str] | None


@dataclass(frozen=True)
class GpuReadings:
    """What NVML told of a rank's GPU during the timed steps."""

    energy_j: float | None  # over the window
    samples: list[GpuSample]


@dataclass(frozen=True)
class InputTotals:
    """What getting batches cost a rank during the timed steps."""

    wait_s: float  # that the training thread spent on getting batches
    restarts: int  # of the workload's batches
    prefetch_batches: int  # that a DataLoader may have had ready when the window opened
    restart_s: float = 0.0  # of wait_s, for the start and end of workers that are not persistent
    workers: int | None = None  # of the DataLoader


@dataclass(frozen=True)
class StepMarks:
    """A rank's timed steps, each counted from the end of one wait for its peers to the end of the next."""

    input_s: list[float]
    own_s: list[float]
    wait_s: list[float]  # for the gradients and any other collective
    totals_s: dict[str, float]  # by the names in rank/marks.py
    unseen: list[str]  # the parts of `lost` that this loop does not show
    transfer_s: list[float] = field(default_factory=list)  # of `wait_s`, for sends and receives. Empty if it has none


def unseen_shares(ranks: int, *, has_loader: bool, saw_communication: bool) -> list[str]:
    """Return the causes of lost time that cannot be measured for a script, for `StepMarks.unseen`."""
    unseen = []
    if not has_loader:  # Loading cannot be told from other work.
        unseen.append("input")
    if ranks > 1 and not saw_communication:  # A rank's own work cannot be told from its waiting.
        unseen += ["compute", "straggler", "communication"]
    return unseen


@dataclass(frozen=True)
class Window:
    """One rank's timed steps."""

    started_unix_s: float
    window_s: float
    step_s: list[float]
    loss: list[float]  # empty for a script
    samples: int
    work: dict[str, float]  # totals in other units, such as audio_s
    peak_memory_bytes: int | None  # CUDA: allocated by tensors. CPU: the process's resident size
    gpu: GpuReadings | None = None
    input: InputTotals | None = None
    loss_scale_fell: bool = False  # fp16 overflowed, and some optimizer steps were skipped
    warmup_steps: int | None = None
    warmup_s: float | None = None
    settled: bool | None = None  # under warmup=auto: whether the step times had, when it ended
    windows: int = 1  # under steps=auto, the ranks agreed to go on between these. window_s is their sum
    uncertainty: float | None = None  # under steps=auto: what was held against the tolerance
    imbalance: float | None = None  # by how much the timed batches were larger than the data's mean
    late_compilations: int = 0  # by torch.compile, in the timed steps
    earlier_step_s: list[float] = field(default_factory=list)  # of warm-up, since its last first-time cost
    marks: StepMarks | None = None
    neighbours: list[str] = field(default_factory=list)  # other launches that used its devices meanwhile
    core_wait_s: float | None = None  # for which its training thread was ready to run, and had no core
    input_sizes: list[int] = field(default_factory=list)  # by step, the elements in what the model was given
    batch_digests: list[str] = field(default_factory=list)  # of the first steps' batches, before the window

    def __post_init__(self) -> None:
        """Raise ValueError for a window from which no rate could be worked out, as in a damaged file."""
        steps = len(self.step_s)
        has_time = 1e-9 < self.window_s < 1e9
        has_work = self.samples > 0 and steps > 0
        losses_match_steps = len(self.loss) in (0, steps)  # A script stores no losses.
        if not (has_time and has_work and losses_match_steps):
            raise ValueError("a timed window needs a positive time, samples, and a time and a loss for each step")
        marks = self.marks  # each step's time, split into input, own work and waiting
        if marks and any(len(times) != steps for times in (marks.input_s, marks.own_s, marks.wait_s)):
            raise ValueError("a timed window needs marks for each step")
        if marks and len(marks.transfer_s) not in (0, steps):
            raise ValueError("a timed window needs its transfers for each step, or for none")


@dataclass(frozen=True)
class PhaseTimes:
    """The time of each phase of training, step by step."""

    input_s: list[float]
    forward_s: list[float]
    backward_s: list[float]
    optimizer_s: list[float]  # with clipping and zero_grad

    def __post_init__(self) -> None:
        """Raise ValueError unless there is at least one step, and every phase has a time for each."""
        steps = len(self.input_s)
        if steps == 0 or any(len(times) != steps for times in vars(self).values()):
            raise ValueError("a pass needs a time for each phase of each step")


@dataclass(frozen=True)
class GradientBucket:
    """One of the buckets in which DDP all-reduces the gradients."""

    bytes: int
    lead_s: float  # by which it was ready before the end of backward
    matrix_bytes: int  # what PowerSGD can compress
    matrix_side_bytes: int  # what it sends in their place, for each of its ranks


@dataclass(frozen=True)
class AllReduceTime:
    """The measured time of an all-reduce of one size."""

    bytes: int
    seconds: float

    def __post_init__(self) -> None:
        if self.bytes <= 0 or self.seconds <= 0:
            raise ValueError("an all-reduce needs a size and a time")


@dataclass(frozen=True)
class Transfer:
    """What a strategy sends beside DDP's buckets, as it would on any number of ranks."""

    collective: str  # "all_gather", "reduce_scatter", "all_reduce" or "broadcast"
    phase: str  # "forward", "backward" or "optimizer"
    sizes: list[int]  # of the whole tensors, in bytes
    among: str  # "all" ranks, those of one "node", or the same rank of all "nodes"
    each_batch: bool  # or else once a step


@dataclass(frozen=True)
class Traffic:
    """What a strategy that shards sends in each step."""

    transfers: list[Transfer]
    optimizer_among: str  # the ranks that share the optimizer's work: "all", or those of one "node"


def message_sizes(buckets: list[GradientBucket], traffic: Traffic | None) -> list[int]:
    """Return the sizes, in bytes, of the messages in which a step's gradients are sent."""
    if buckets:
        return [bucket.bytes for bucket in buckets]
    if traffic:  # Without DDP's buckets, the last transfer is that of the gradients.
        return traffic.transfers[-1].sizes
    return []


@dataclass(frozen=True)
class Diagnosis:
    """What is measured after the timed steps, for forecasts."""

    buckets: list[GradientBucket]
    all_reduce: list[AllReduceTime]  # by size; empty on one rank
    total_s: float
    exchanges: int = 1  # of the gradients in that step. A script may accumulate without no_sync
    compression: str | None = None  # by one of PyTorch's hooks
    traffic: Traffic | None = None  # of a strategy that shards
    # Only in launches whose window has no marks, for which further steps stood in.
    together: PhaseTimes | None = None  # steps like the timed ones: backward includes the wait for the all-reduce
    alone: PhaseTimes | None = None  # the same batches under no_sync
    work: dict[str, float] = field(default_factory=dict)  # of those batches, with their samples
    unseen: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class RankResult:
    """All that one rank measured in a launch that ended well."""

    rank: int
    environment: Environment
    workload: WorkloadFacts
    window: Window
    peak_flops_per_s: float | None = None  # measured, after the window
    largest_batch: int | None = None  # what a search found
    largest_batch_gpus: int | None = None  # the smallest count at which that fits
    diagnosis: Diagnosis | None = None
    startup_s: float | None = None  # from the start of its process to the end of its first step
    pause_search: PauseSearch | None = None

    @property
    def layout(self) -> Layout:
        """Return how the launch's ranks divide the model, and this rank's place among them."""
        return self.workload.script.layout if self.workload.script else DATA_PARALLEL


@dataclass(frozen=True)
class Attempt:
    """One training from the start, at one learning rate."""

    lr_factor: float  # of the search
    lr: float  # of the optimizer's first group, after warm-up
    ending: str  # "reached", "diverged", "outrun" by another factor, or "unfinished" within its limits
    steps: float  # at which the target was crossed, or else that were taken
    seconds: float
    at_steps: list[int]  # of the evaluations
    values: dict[str, list[float]]  # by name, the target's first. The training loss lacks a value at step 0
    samples: float | None = None  # in those steps, as counted in a script, whose epochs may end in a short step


@dataclass(frozen=True)
class Learning:
    """What a launch of `scaling.converge` found: its attempts to reach the target."""

    attempts: list[Attempt]
    lr_rule: str
    code_hash: str
    synthetic: bool
    sandbox: bool = False
    first_loss: FirstLoss | None = None  # of a script that trained by the loss that it calls backward on
    script_ended: bool = False  # by itself, before the target and the limits


@dataclass(frozen=True)
class RankFailure:
    """Why one rank failed."""

    status: str  # "failed" or "oom"
    reason: str
    unix_s: float  # the earliest failure is the cause: the others follow from losing a peer
    culprit: int | None = None  # where the ranks agree that another one is to blame
    recurs: str | None = None  # as in Result


@dataclass(frozen=True)
class StepPlan:
    """The numbers of steps that a rank settles on when warm-up ends. Under steps=auto, `steps` may grow."""

    warmup: int
    steps: int


@dataclass(frozen=True)
class RankReport:
    """`ranks/N.json`: a heartbeat while the rank runs, and then its result or its failure."""

    rank: int
    steps_done: int  # warm-up included
    result: RankResult | None = None
    failure: RankFailure | None = None
    unix_s: float = 0.0
    stuck_at: str | None = None  # the line that its training thread is on, while no step finishes
    plan: StepPlan | None = None
    learning: Learning | None = None  # in the place of a result, for a spec with a goal
    value: float | None = None  # the last that was evaluated


@dataclass(frozen=True)
class NodeReport:
    """`nodes/N.json`: how to reach a node, and then how its torchrun ended."""

    node: int
    names: list[str]
    port: int | None = None  # of the rendezvous, on node 0
    exit_codes: dict[str, int] = field(default_factory=dict)  # by rank, for those that failed
    error: str | None = None


@dataclass(frozen=True)
class Result:
    """`result.json`: how a launch ended, and what its ranks measured."""

    status: str  # "ok", "failed", "oom", "timeout", "interrupted" or "lost"; and, once it is read, "spoilt"
    reason: str | None  # with "ok": why the passes after the timed steps did not end
    finished_unix_s: float
    ranks: list[RankResult] = field(default_factory=list)  # all of them when "ok", else none
    killed: bool = False  # a rank got SIGKILL, as it does when the host runs out of memory
    learning: Learning | None = None  # in the place of the ranks' results, for a spec with a goal
    recurs: str | None = None  # of a failure that another launch would meet too: ALWAYS or AT_THIS_COUNT
    checkpoint_bytes: int | None = None  # of the largest checkpoint that the user's code was seen to write

    @property
    def first_stage(self) -> RankResult:
        """Return the first rank that is given the samples. The later stages of a pipeline see only activations."""
        return min(self.ranks, key=lambda rank: rank.layout.stage)

    @property
    def replicas(self) -> int:
        """Return the data-parallel size of a launch that ended well."""
        return len(self.ranks) // self.ranks[0].layout.ranks_per_replica

    @property
    def out_of_memory(self) -> bool:
        """Return whether a GPU or the host ran out of memory. SIGKILL is taken to mean the host's."""
        return self.status == "oom" or self.killed

    @property
    def sandbox(self) -> bool:
        """Return whether the launch ran on the sandbox's simulated GPUs, so that its figures are no measurements."""
        if self.learning:
            return self.learning.sandbox
        return any(rank.environment.sandbox for rank in self.ranks)
