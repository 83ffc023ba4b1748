"""Findings and notes as values. `report/wording/` has the words for each code, and no logic reads those."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any


@dataclass(frozen=True)
class Remedy:
    overrides: tuple[str, ...]  # to be given together
    gain: float | None  # the most that it can multiply the rate by, on the evidence. None for one that only measures


@dataclass(frozen=True)
class Remark:
    code: "Code"
    evidence: Mapping[str, Any]
    remedies: Sequence[Remedy] = ()


class Code(Enum):
    def __call__(self, remedies: Sequence[Remedy] = (), **evidence: Any) -> Remark:
        return Remark(self, evidence, remedies)

    @property
    def kind(self) -> str:
        return str(self.value).partition(".")[0]


class Finding(Code):
    """A problem. Its `kind`, the value up to the point, is the `code` of the JSON."""

    IDENTICAL_LOADERS = "identical_batches.loaders"
    IDENTICAL_INPUTS = "identical_batches.inputs"
    INPUT = "input_bound.input"
    LOADS_FOR_ALL = "input_bound.loads_for_all"
    STARVED = "input_bound.starved"
    COMMUNICATION = "communication_bound.gradients"
    EXTRA_EXCHANGES = "communication_bound.extra_exchanges"
    BUFFERS = "communication_bound.buffers"
    COLLECTIVES = "communication_bound.collectives"
    SHARDING = "communication_bound.sharding"
    SLOW_RANK = "slow_rank.slow_rank"
    EXTRA_CALLS = "slow_rank.extra_calls"
    VALIDATES_ALONE = "slow_rank.validates_alone"
    LARGER_INPUTS = "slow_rank.larger_inputs"
    MOVED_WORK = "slow_rank.moved_work"
    PAUSES = "pauses"
    OUT_OF_PHASE = "pauses.out_of_phase"
    UNEVEN_STEPS = "uneven_steps"
    UNEVEN_INPUTS = "uneven_steps.inputs"
    COMPUTE = "compute_slowdown.compute"
    OPTIMIZER = "small_batch.optimizer"
    SHRUNK_BATCH = "small_batch.shrunk_batch"
    IDLE_GPU = "small_batch.idle_gpu"
    NO_ONE_CAUSE = "inconclusive.no_one_cause"
    BEYOND_THE_LINK = "inconclusive.beyond_the_link"
    UNSEEN = "inconclusive.unseen"
    UNEXPLAINED = "inconclusive.unexplained"
    SUPERLINEAR = "superlinear"
    MIXED_LAYOUTS = "mixed_layouts"
    MIXED_DRIVERS = "mixed_drivers"
    BASELINES_DIFFER = "baselines_differ"
    OVERLAPPED = "overlapped"
    SHORT_WINDOW = "short_window"
    NODE_CLIFF = "node_cliff"
    SLOW_NETWORK = "slow_link.slow_network"
    SLOW_NVLINK = "slow_link.slow_nvlink"
    THROTTLING = "throttling"
    PADDING = "padding"
    STEPS_DRIFT = "drift.steps_drift"
    LAUNCHES_DRIFT = "drift.launches_drift"
    NOISY = "noisy"


class Note(Code):
    """Something to bear in mind."""

    # Of a measured curve
    SANDBOX = auto()
    CPU_RANKS = auto()
    SYNTHETIC = auto()
    CROWDED = auto()
    ONE_COUNT = auto()
    LARGE_BASELINE = auto()
    DID_NOT_FIT = auto()
    ONE_LAUNCH = auto()
    ONE_NODE = auto()
    SAME_NODES = auto()
    NOT_EXCLUSIVE = auto()
    OTHER_BATCH = auto()
    BATCH_ON_TRUST = auto()
    WITHOUT_DDP = auto()
    ACCUMULATES = auto()
    SEVERAL_CALLS = auto()
    EVALUATES = auto()
    RESTARTS = auto()
    HEAD_START = auto()
    UNSETTLED = auto()
    CAPPED = auto()
    NO_PAUSE_SEEN = auto()
    UNLIKE_THE_DATA = auto()
    RECOMPILED = auto()
    PASSES_FAILED = auto()
    TOO_FEW_STEPS = auto()
    OF_THE_DATA = auto()
    PAGE_CACHE = auto()
    DECODED = auto()
    COMPRESSED = auto()
    GRAPH_BREAKS = auto()
    OVERFLOWED = auto()
    SHORT_WARMUP = auto()
    OTHER_DTYPE = auto()
    OPTIMIZER_WAITS = auto()
    HOST_BOUND = auto()
    FILLED_UP = auto()
    SAMPLES_REPEAT = auto()
    PEAK = auto()
    ABOVE_PEAK = auto()
    CUDNN_TF32 = auto()
    TOKENS = auto()
    UNCOUNTED = auto()
    SEPARATE = auto()
    # Of a table
    IMPORTED = auto()
    PUBLISHED = auto()
    # Of a plan
    LEFT_OUT = auto()
    FAR = auto()
    NO_NODE_SIZE = auto()
    WEAK_ASSUMED = auto()
    OTHER_BATCHES = auto()
    NO_SELF_TEST = auto()
    EXCHANGES = auto()
    OTHER_NODES = auto()
    NO_INNER_LINK = auto()
    LOGGED_LINK = auto()
    NO_STRAGGLERS = auto()
    BATCH_ASSUMED = auto()
    COMPRESSION_ASSUMED = auto()
    BATCH_GROWS = auto()
    EPOCH_IS_CORPUS = auto()
    AT_LEAST = auto()
    SAME_BATCHES = auto()
    BELOW_BASELINE = auto()
    INDIVISIBLE = auto()
    NEEDS_NODES = auto()
    NO_BANDWIDTH = auto()
    NO_LAW = auto()
    ASK_FOR = auto()
    ONLY_COUNT = auto()
    REQUEST = auto()
    NO_NODE_HOURS = auto()
    BEST_BASELINE = auto()
    NOT_AHEAD = auto()
    DOUBTED = auto()
    WITHHELD = auto()
    MEASURE_NEXT = auto()
    MEASURE_AGAIN = auto()
    MEASURE_LINK = auto()
    NONE_EFFICIENT = auto()
    NONE_FITS = auto()
    MISFIT = auto()
    # Of a comparison
    OF_SOURCE = auto()
    UNNAMED_WORK = auto()
    NO_REFERENCE = auto()
    DIFFERS = auto()
    NO_PRICES = auto()
    UNPRICED = auto()
    ONE_SIDED = auto()
    PAIR = auto()
    UNPAIRED = auto()
    DOUBTED_PAIR = auto()
    SPOILT_PAIRS = auto()


MAIN_CAVEATS = (Note.SANDBOX, Note.CPU_RANKS, Note.SYNTHETIC, Note.IMPORTED)  # which go wherever a figure goes


def having(remarks: Sequence[Remark], *codes: Code) -> list[Remark]:
    return [remark for remark in remarks if remark.code in codes]


def on_device(remarks: Iterable[Remark], device: str | None) -> list[Remark]:
    """So that their counts are worded as GPUs or as CPU ranks."""
    return [Remark(remark.code, {"device": device, **remark.evidence}, remark.remedies) for remark in remarks]
