"""The strategies of data-parallel training, and their traits.

Other code asks for a trait, and never for a name. A new strategy needs an entry here, and its class in
`scaling/rank/strategies`.
"""

from dataclasses import dataclass
from enum import Enum


class Sharding(Enum):
    """The ranks among which something is split."""

    NONE = "none"  # Each rank holds all of it.
    NODE = "node"  # The ranks of one node, so that each node holds all of it.
    ALL = "all"  # All ranks of the launch.


class KeyFamily(Enum):
    """Keys that only some strategies heed. Each key names its family where `spec.py` declares it."""

    DDP = "ddp"  # Those that need DistributedDataParallel: most of `ddp.*`, and some of `tune.*`.
    FSDP = "fsdp"  # `fsdp.*`


@dataclass(frozen=True, kw_only=True)
class StrategyTraits:
    """What the rest of the program needs to know of a strategy."""

    name: str  # the value of the key `strategy`
    words: str  # its name in a report's sentence, after "under"
    rank_class: str | None  # as "module:Class". None if only a user's script can train with it
    key_families: tuple[KeyFamily, ...] = ()
    weights: Sharding = Sharding.NONE  # and with them the gradients
    optimizer_state: Sharding = Sharding.NONE
    sends_each_batch: bool = False  # It sends gradients between nodes for every batch, so accumulating saves nothing.
    hides_state: bool = False  # It keeps gradients and optimizer state where we cannot count their bytes.
    across_nodes: str | None = None  # a strategy to try in its place on several nodes, which sends less between them

    @property
    def shards_weights(self) -> bool:
        """Return whether each rank holds only a part of the weights, and gathers the rest in each pass."""
        return self.weights is not Sharding.NONE

    @property
    def shards_only_optimizer(self) -> bool:
        """Return whether the ranks split the optimizer's work, and then broadcast the weights that they updated."""
        return self.shards_anything and not self.shards_weights

    @property
    def shards_anything(self) -> bool:
        """Return whether the memory that a rank needs depends on the number of ranks."""
        return self.shards_weights or self.optimizer_state is not Sharding.NONE

    @property
    def shards_within_nodes(self) -> bool:
        """Return whether each node holds one copy of the weights. All nodes must then have as many ranks."""
        return self.weights is Sharding.NODE

    def heeds(self, family: KeyFamily) -> bool:
        """Return whether that family of keys has an effect under this strategy."""
        return family in self.key_families


DDP = StrategyTraits(
    name="ddp",
    words="PyTorch DistributedDataParallel",
    rank_class="scaling.rank.strategies.ddp:Ddp",
    key_families=(KeyFamily.DDP,),
)
ZERO1 = StrategyTraits(
    name="zero1",
    words="PyTorch DistributedDataParallel with ZeroRedundancyOptimizer",
    rank_class="scaling.rank.strategies.ddp:Zero1",
    key_families=(KeyFamily.DDP,),
    optimizer_state=Sharding.ALL,
)
FSDP = StrategyTraits(
    name="fsdp",
    words="PyTorch FSDP",
    rank_class="scaling.rank.strategies.fsdp:Fsdp",
    key_families=(KeyFamily.FSDP,),
    weights=Sharding.ALL,
    optimizer_state=Sharding.ALL,
    sends_each_batch=True,
    across_nodes="hsdp",
)
HSDP = StrategyTraits(
    name="hsdp",
    words="PyTorch FSDP, sharded within each node and replicated across nodes",
    rank_class="scaling.rank.strategies.fsdp:Fsdp",
    key_families=(KeyFamily.FSDP,),
    weights=Sharding.NODE,
    optimizer_state=Sharding.NODE,
)
# We do not read DeepSpeed's stage, so it has the traits of the stage that shards the most.
DEEPSPEED = StrategyTraits(
    name="deepspeed",
    words="DeepSpeed",
    rank_class=None,
    weights=Sharding.ALL,
    optimizer_state=Sharding.ALL,
    hides_state=True,
)

STRATEGIES = {traits.name: traits for traits in (DDP, ZERO1, FSDP, HSDP, DEEPSPEED)}
STRATEGY_CHOICES = tuple(name for name, traits in STRATEGIES.items() if traits.rank_class)  # of the key `strategy`

OWN_COLLECTIVES = "own"  # stands for the strategy of a watched job that shows none of them

# The strategies that a remedy proposes, by what it wants of them.
DEFAULT_STRATEGY = DDP  # It shards nothing, and sends the least.
SHARDED_OPTIMIZER = ZERO1
FULLY_SHARDED = FSDP

_NO_STRATEGY = StrategyTraits(name="", words="its own collectives", rank_class=None)


def traits_of(name: str | None) -> StrategyTraits:
    """Return the traits of the strategy of that name.

    An imported table, a script with its own collectives, and a study of a later release may have no name that is known
    here. They get traits that shard nothing and heed no keys.
    """
    return STRATEGIES.get(name or "", _NO_STRATEGY)


def strategies_that_heed(family: KeyFamily) -> tuple[str, ...]:
    """Return the names of the strategies under which that family of keys has an effect."""
    return tuple(name for name, traits in STRATEGIES.items() if traits.heeds(family))
