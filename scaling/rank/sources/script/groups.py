"""The groups of ranks that a script has set up, from its device meshes, its weights and its framework.

Frameworks are recognised by their names, because they are slow to import or may not be installed.
"""

import gc
import math
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel

from scaling import torch_private

DATA = "data"  # the kind of a group whose ranks have samples of their own
KIND_PATTERNS = {  # for the name of a mesh's dimension
    "tp": r"tp|mp|(tensor|model)(_model)?(_parallel)?",
    "pp": r"pp|stages?|pipe(line)?(_model)?(_parallel)?",
    "cp": r"cp|sp|ring|ulysses|(context|seq|sequence)(_parallel)?",
    "ep": r"ep|experts?(_parallel)?",
    DATA: r".*(dp|data|batch|shard|replica).*",
}
MESH_GROUP_PREFIX = "mesh_"  # of the description that a mesh gives each of its process groups
MEGATRON_STATE = "megatron.core.parallel_state"


class Dimension(NamedTuple):
    """This rank's group along one dimension of a device mesh."""

    kind: str | None  # None if its name does not tell
    ranks: list[int]


@dataclass
class Groups:
    """The groups that this rank belongs to."""

    by_kind: dict[str, set[int]] = field(default_factory=dict)  # "tp", "pp", "cp" and "ep", where it has partners
    gradient: set[int] = field(default_factory=set)  # that DDP, FSDP or the like joins. Empty without those
    gather_weights: set[int] = field(default_factory=set)  # that shard DTensor weights as FSDP does, but without it
    stage: int = 0  # its place in the "pp" group
    split_weights: set[str] = field(default_factory=set)  # the kinds along which its weights are DTensors
    has_others: bool = False  # whose use is not known
    is_megatron: bool = False

    def add(self, kind: str, ranks: Sequence[int]) -> None:
        """Note a group of that kind, unless this rank is alone in it."""
        if len(ranks) > 1:
            self.by_kind.setdefault(kind, set()).update(ranks)
            if kind == "pp":
                self.stage = list(ranks).index(dist.get_rank())

    @property
    def joined_ranks(self) -> int:
        """Return the number of ranks that are known to train one model together, at least."""
        parts = [len(ranks) for kind, ranks in self.by_kind.items() if kind in ("tp", "pp")]
        return max(1, len(self.gradient)) * math.prod(parts)

    def explains(self, ranks: set[int]) -> bool:
        """Return whether these ranks all lie in one of the groups that divide the model."""
        return any(ranks <= group for group in self.by_kind.values())


def read_groups(modules: Sequence[nn.Module], weights: Sequence[torch.Tensor]) -> Groups:
    """Return the groups of a rank that trains these modules and weights. It makes no collective."""
    groups = Groups(gradient=_gradient_ranks(modules))
    _add_megatron(groups)
    _add_deepspeed_pipeline(groups, modules)
    _add_split_weights(groups, weights)
    for kind, ranks in _all_dimensions():
        members = set(ranks)
        if groups.explains(members) or len(members) == 1:
            continue
        have_the_same_weights = members <= groups.gradient
        if kind in ("cp", "ep") or (kind in ("tp", "pp") and not have_the_same_weights):
            groups.add(kind, ranks)
        elif kind != DATA and members != groups.gradient:
            groups.has_others = True
    return groups


def dimensions_of(mesh: DeviceMesh) -> list[Dimension]:
    """Return this rank's group along each dimension of a mesh. The list is empty if it is not in the mesh."""
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return []
    names = mesh.mesh_dim_names or [""] * mesh.ndim
    dimensions = []
    for axis, name in enumerate(names):
        index: list[int | slice] = list(coordinate)
        index[axis] = slice(None)
        with torch.device("cpu"):  # The script's default may be a GPU, which reading would wait for.
            dimensions.append(Dimension(_kind_of(name), mesh.mesh[tuple(index)].tolist()))
    return dimensions


def _kind_of(name: str) -> str | None:
    """Return the kind of parallelism that the name of a mesh's dimension stands for, or None."""
    return next((kind for kind, pattern in KIND_PATTERNS.items() if re.fullmatch(pattern, name.lower())), None)


def _all_dimensions() -> Iterator[Dimension]:
    """Yield this rank's group in each dimension of each mesh, and each of its process groups but that of all ranks.

    A script may keep only a mesh's groups, and a mesh of one dimension has no group of its own. torch has no list of
    meshes, and they may be made before we are loaded, so the garbage collector finds them.
    """
    for candidate in gc.get_referrers(DeviceMesh):
        if type(candidate) is DeviceMesh and hasattr(candidate, "mesh"):
            yield from dimensions_of(candidate)
    for group in torch_private.process_groups():
        if group.size() < dist.get_world_size():
            description = getattr(group, "group_desc", "")
            kind = None
            if description.startswith(MESH_GROUP_PREFIX):
                kind = _kind_of(description.removeprefix(MESH_GROUP_PREFIX))
            yield Dimension(kind, dist.get_process_group_ranks(group))


def _gradient_ranks(modules: Sequence[nn.Module]) -> set[int]:
    """Return the most ranks that DDP, FSDP or DeepSpeed joins in any of the modules. Experts may have fewer."""
    largest: set[int] = set()
    meshes: dict[int, DeviceMesh] = {}
    for module in modules:
        ranks: set[int] = set()
        if isinstance(module, DistributedDataParallel):
            ranks = _ranks_of(module.process_group)
        elif _is_deepspeeds(module) and "data_parallel_group" in vars(module):
            ranks = _ranks_of(vars(module).get("seq_data_parallel_group") or module.data_parallel_group)
        elif not largest and "sharding_strategy" in vars(module):
            ranks = _fsdp1_ranks(module)
        largest = max(largest, ranks, key=len)
        meshes |= {id(mesh): mesh for mesh in torch_private.fsdp2_meshes(module)}
    for mesh in meshes.values():
        with torch.device("cpu"):
            largest = max(largest, set(mesh.mesh.flatten().tolist()), key=len)
    if not largest and any(_is_deepspeeds(module) for module in modules):
        return _ranks_of(None)
    return largest


def _fsdp1_ranks(module: Any) -> set[int]:
    """Return the ranks that FSDP1 joins in a module. Under hybrid sharding, they are a grid of two groups."""
    sharding, replicating = torch_private.fsdp1_groups(module)
    ranks = _ranks_of(sharding)
    if replicating is None:
        return ranks
    offsets = [rank - dist.get_rank() for rank in _ranks_of(replicating)]
    return {rank + offset for rank in ranks for offset in offsets}


def _add_split_weights(groups: Groups, weights: Sequence[Any]) -> None:
    """Add the groups among which DTensor weights are split, other than by FSDP."""
    dtensors = [weight for weight in weights if hasattr(weight, "placements")]
    examples = {(id(weight.device_mesh), weight.placements): weight for weight in dtensors}
    for weight in examples.values():
        for (kind, ranks), placement in zip(dimensions_of(weight.device_mesh), weight.placements, strict=True):
            if placement.is_replicate() or len(ranks) == 1:
                continue
            if kind == "ep":
                groups.add("ep", ranks)
                groups.split_weights.add("ep")
            elif kind == DATA and not groups.gradient:  # The script does what FSDP would.
                groups.gradient = set(ranks)
                groups.gather_weights = set(ranks)
            elif kind != DATA and not groups.gradient.issuperset(ranks):
                groups.add("tp", ranks)
                groups.split_weights.add("tp")


def _add_megatron(groups: Groups) -> None:
    """Add the groups of Megatron's `parallel_state`, if the script has set that up."""
    state: Any = sys.modules.get(MEGATRON_STATE)
    if state is None or not state.model_parallel_is_initialized():
        return
    groups.is_megatron = True
    groups.add("tp", dist.get_process_group_ranks(state.get_tensor_model_parallel_group()))
    groups.add("pp", dist.get_process_group_ranks(state.get_pipeline_model_parallel_group()))
    groups.add("cp", dist.get_process_group_ranks(state.get_context_parallel_group()))
    groups.add("ep", dist.get_process_group_ranks(state.get_expert_model_parallel_group()))
    groups.gradient = _ranks_of(state.get_data_parallel_group(with_context_parallel=True))


def _add_deepspeed_pipeline(groups: Groups, modules: Sequence[Any]) -> None:
    """Add the groups of DeepSpeed's PipelineModule, if the model is one."""
    for module in modules:
        if _is_deepspeeds(module) and "stage_id" in vars(module) and callable(module.mpu):
            grid = module.mpu()
            groups.add("pp", dist.get_process_group_ranks(grid.get_pipe_parallel_group()))
            groups.gradient = _ranks_of(grid.get_data_parallel_group())


def _is_deepspeeds(module: nn.Module) -> bool:
    return any(base.__module__.startswith("deepspeed.runtime") for base in type(module).__mro__)


def _ranks_of(group: Any) -> set[int]:
    """Return the ranks of a process group. None stands for the group of all ranks."""
    return set(dist.get_process_group_ranks(group or dist.group.WORLD))
