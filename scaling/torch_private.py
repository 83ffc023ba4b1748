"""The one place that reaches torch's private interfaces: its modules, functions and attributes with an underscore.

torch may move any of them in any release, and tests/rank/test_torch_private.py fails when it has. A module that is slow
to import, or that only some commands need, is imported inside the function that uses it.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data.dataloader import _BaseDataLoaderIter

DispatchMode = TorchDispatchMode  # The base class of a context that sees every operator that runs inside it.
LoaderIterator = _BaseDataLoaderIter  # The base class of what iter(DataLoader) returns.
# Sets what torch.compile does with each Python function that this thread calls, and returns the earlier setting.
# None leaves the functions alone. It is written in C, so that it is not such a function itself.
swap_frame_compiler: Callable[[Any], Any] = torch._C._dynamo.eval_frame.set_eval_frame

BUFFER_BROADCAST = "_broadcast_coalesced"  # The function of torch.distributed with which DDP sends a model's buffers.
END_OF_BATCH = "_end_coalescing"  # The method of a process group that starts the operations of a `batch_isend_irecv`.
FUSED_KERNELS_WITHOUT_SHARDING_RULE = ("_fused_sgd_", "_fused_adagrad_")  # Functions of `torch`.
ATTENTION_OPERATOR_PREFIX = "aten::_scaled_dot_product"
FAKE_BACKEND = "fake"  # of a process group whose collectives send nothing
BACKWARD_ENGINE = "_engine_run_backward"  # The function of torch.autograd behind both `backward` and `grad`.
DDP_BEFORE_FORWARD = "_pre_forward"  # The method in which DDP rebuilds its buckets.
CTC_LOSS = torch.ops.aten._ctc_loss
# The operators of these only move data between ranks.
COLLECTIVES_NAMESPACES = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor")
CUT_SEQUENCES = "_context_parallel_buffers"  # The function that gives each rank its part. Its first argument is a mesh.
CONTEXT_PARALLEL_MODULES = (  # that have it, in newer releases and in older ones
    "torch.distributed.tensor.experimental._context_parallel._attention",
    "torch.distributed.tensor.experimental._attention",
)


# Autograd, autocast and the compiler


def in_backward() -> bool:
    """Return whether this thread is running a backward pass."""
    return torch._C._current_graph_task_id() != -1  # -1 stands for none.


def call_at_end_of_backward(callback: Callable[[], None]) -> None:
    """Have the running backward pass call `callback` at its end, before any callback that is queued later."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def saved_for_backward(node: torch.autograd.graph.Node, name: str) -> Any:
    """Return what a node of the autograd graph saved under a name, such as "other" or "reduction", or else None.

    A tensor that a hook has packed gives None too, since activation checkpointing would run the model to unpack it.
    """
    if getattr(getattr(node, f"_raw_saved_{name}", None), "unpack_hook", None):
        return None
    return getattr(node, f"_saved_{name}", None)


def is_enabled(autocast: torch.autocast) -> bool:
    """Return whether an autocast context switches autocast on, rather than off."""
    return bool(autocast._enabled)


def never_compile_alone(function: Callable[..., Any]) -> None:
    """Keep torch.compile from making a graph of this function's own frame. It may still trace through a call of it.

    Our wrappers share their code, which would be compiled again for each, until torch warned of its limit.
    """
    from torch._dynamo import eval_frame

    skip_code: Callable[[Any], None] = vars(eval_frame)["skip_code"]
    skip_code(function.__code__)


def graphs_compiled() -> int:
    """Return the number of graphs that torch.compile has compiled in this process."""
    from torch._dynamo.utils import counters

    return int(counters["stats"]["unique_graphs"])


# Tensors


def view_base(tensor: Tensor) -> Tensor:
    """Return the tensor of which this one is a view, or the tensor itself if it is not a view."""
    base = tensor._base
    return tensor if base is None else base


def local_shard(tensor: Tensor) -> Tensor:
    """Return this rank's part of a sharded tensor (a DTensor), or any other tensor as it is."""
    return getattr(tensor, "_local_tensor", tensor)


def sparse_values(tensor: Tensor) -> Tensor:
    """Return the values that a sparse tensor stores. Unlike `values()`, this works before it is coalesced."""
    return tensor._values()


def tensors_in(nested: Any) -> list[Tensor]:
    """Return the tensors inside nested lists, tuples and dicts."""
    from torch.utils._pytree import tree_leaves

    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def map_tensors(function: Callable[[Tensor], Any], nested: Any) -> Any:
    """Return a copy of nested lists, tuples and dicts in which each tensor is replaced by `function(tensor)`."""
    from torch.utils._pytree import tree_map

    return tree_map(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, nested)


# Layers


def is_convolution(layer: nn.Module) -> bool:
    """Return whether the layer is a convolution, plain or transposed, of any dimension."""
    return isinstance(layer, nn.modules.conv._ConvNd)


def is_batch_or_instance_norm(layer: nn.Module) -> bool:
    """Return whether the layer is one of the norms that can keep running statistics."""
    return isinstance(layer, nn.modules.batchnorm._NormBase)


def parameter_table(module: nn.Module) -> dict[str, Any]:
    """Return the dict in which a module keeps its direct parameters. Changing the dict changes the module."""
    return module._parameters


def initializer_of(module: nn.Module) -> Callable[[], None] | None:
    """Return the method that gives a module's weights their first values, or None if it has none.

    nn.MultiheadAttention and nn.Transformer have it only under a private name.
    """
    return getattr(module, "reset_parameters", None) or getattr(module, "_reset_parameters", None)


def recurrent_kernel_owners() -> tuple[Any, ...]:
    """Return the modules in which code looks up the fused recurrent kernels, such as `lstm` and `gru`."""
    return torch, torch._VF


def refresh_plain_rnn_kernels() -> None:
    """Make nn.RNN look up its kernels again after they were replaced. torch puts them in a table at import."""
    rnn_module: Any = torch.nn.modules.rnn
    rnn_module._rnn_impls = {"RNN_TANH": torch._VF.rnn_tanh, "RNN_RELU": torch._VF.rnn_relu}


def ctc_losses(log_probabilities: Tensor, targets: Tensor, frames: list[int], lengths: list[int], blank: int) -> Tensor:
    """Return each sample's CTC loss, from the operator behind F.ctc_loss.

    F.ctc_loss would first wait for the GPU twice, to see whether cuDNN can help.
    """
    losses, _ = torch._ctc_loss(log_probabilities, targets, frames, lengths, blank)
    return losses


# oneDNN, torch's library of CPU kernels


def onednn_supports(precision: str) -> bool:
    """Return whether oneDNN has kernels for "fp16" or "bf16" on this CPU."""
    is_supported = getattr(torch.ops.mkldnn, f"_is_mkldnn_{precision}_supported", None)
    return is_supported is not None and bool(is_supported())


def onednn_pack_weight(weight: Tensor, batch_size: int) -> Tensor:
    """Return a linear layer's contiguous weight in the order in which oneDNN reads it at that batch size."""
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, batch_size)
    return packed


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return x @ weight.T + bias, computed by oneDNN outside autograd. The weight may be packed."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return result


# Data loaders


def loader_dataset(iterator: LoaderIterator) -> Any:
    """Return the data set that a DataLoader's iterator reads."""
    return iterator._dataset


def loader_workers(iterator: LoaderIterator) -> int:
    """Return the number of worker processes behind a DataLoader's iterator."""
    return int(iterator._num_workers)


def loader_prefetch_factor(iterator: LoaderIterator) -> int:
    """Return the number of batches that each worker of a DataLoader loads ahead. Return 0 if it has no workers."""
    return getattr(iterator, "_prefetch_factor", 0) or 0


def loader_keeps_workers(iterator: LoaderIterator) -> bool:
    """Return whether a DataLoader's workers live on from one epoch to the next."""
    return bool(iterator._persistent_workers)


def batches_yielded(iterator: LoaderIterator) -> int:
    """Return the number of batches that a DataLoader's iterator has given in this epoch."""
    return int(iterator._num_yielded)


# Optimizers


def handles_loss_scaling(optimizer: Optimizer) -> bool:
    """Return whether the optimizer unscales gradients and skips overflows by itself, as the fused ones do."""
    return bool(getattr(optimizer, "_step_supports_amp_scaling", False))


def declare_handles_loss_scaling(optimizer: Any) -> None:
    """Tell GradScaler to leave unscaling and the skipping of overflows to this optimizer."""
    optimizer._step_supports_amp_scaling = True


def zero_partition(optimizer: Any) -> list[list[dict[str, Any]]]:
    """Return, for each rank, the parameter groups that a ZeroRedundancyOptimizer has given to that rank."""
    partition: list[list[dict[str, Any]]] = optimizer._partition_parameters()
    return partition


# Process groups, DDP and FSDP


def init_fake_process_group(ranks: int) -> None:
    """Make this process rank 0 of a group of that size, whose collectives send nothing and return at once."""
    # The import registers the backend "fake". We must not register it ourselves: torch's FSDP imports this same
    # module, and would then register the name a second time.
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group(FAKE_BACKEND, store=FakeStore(), rank=0, world_size=ranks)


def finished_work(tensors: list[Tensor]) -> Any:
    """Return what a collective's operator gives for its work, when that has ended with these tensors as its result."""
    future: Any = torch.futures.Future()
    future.set_result(tensors)
    c10d: Any = torch._C._distributed_c10d
    return c10d._create_work_from_future(future).boxed()


def default_store() -> Any:
    """Return the key-value store through which the ranks of the default process group met."""
    return dist.distributed_c10d._get_default_store()


def process_groups() -> list[Any]:
    """Return all process groups that this rank belongs to."""
    return list(dist.distributed_c10d._world.pg_map)


def collectives_by_group() -> dict[dist.ProcessGroup, int]:
    """Return how many collectives this rank has started in each process group whose back end keeps that count."""
    counts = {}
    for group in process_groups():
        with contextlib.suppress(AttributeError, RuntimeError):
            counts[group] = group._get_sequence_number_for_group()
    return counts


def pending_result_class() -> Any:
    """Return the class of tensors that DTensor's collectives return at once, or None if the process has no use for it.

    Such a tensor waits for its collective in `wait` or, at its first use, in `trigger_wait`.
    """
    module = sys.modules.get("torch.distributed._functional_collectives")
    return module.AsyncCollectiveTensor if module else None


def has_nccl_communicator(device: torch.device) -> bool:
    """Return whether the default process group has set NCCL up, as its first collective does. False if unknown."""
    try:
        group: Any = dist.group.WORLD
        return bool(group._get_backend(device)._is_initialized())
    except (AttributeError, RuntimeError):  # The group has another back end for that device, or none.
        return False


def wait_for_pending_collectives(nccl_group: Any) -> None:
    """Wait until NCCL's watchdog has seen all of the group's collectives end, and has released their tensors."""
    nccl_group._wait_for_pending_works()


def communication_hooks(model: DistributedDataParallel) -> list[tuple[Callable[..., Any], object]]:
    """Return the hooks that were given to DDP's `register_comm_hook`, each with its state."""
    return list(model._comm_hooks)


def is_managed_by_fsdp(module: nn.Module) -> bool:
    """Return whether FSDP, of either version, shards this module."""
    return hasattr(module, "_is_fsdp_managed_module")


def fsdp_compute_dtype(module: nn.Module) -> torch.dtype | None:
    """Return the dtype to which FSDP, of either version, casts this module's weights. Return None if it casts none."""
    policy = vars(module).get("mixed_precision")  # FSDP1's
    if hasattr(type(module), "_get_fsdp_state"):
        unit: Any = module
        policy = unit._get_fsdp_state()._mp_policy
    dtype = getattr(policy, "param_dtype", None)
    return dtype if isinstance(dtype, torch.dtype) else None


def fsdp1_groups(module: nn.Module) -> tuple[Any, Any]:
    """Return the process group among which FSDP1 shards a module, and that across which it replicates it, or None."""
    return vars(module).get("process_group"), vars(module).get("_inter_node_pg")


def fsdp2_meshes(module: Any) -> list[Any]:
    """Return the device meshes on which FSDP2 shards and replicates this module's own weights."""
    if not hasattr(type(module), "_get_fsdp_state"):
        return []
    state = module._get_fsdp_state()
    groups = state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
    return [group.mesh_info.mesh for group in groups if group]


def imported_stage_class() -> Any:
    """Return the base class of the stages of torch.distributed.pipelining, or None if that has not been imported."""
    return getattr(sys.modules.get("torch.distributed.pipelining.stage"), "_PipelineStageBase", None)


def imported_context_parallel_modules() -> list[Any]:
    """Return those modules of torch's context parallelism that have been imported and have CUT_SEQUENCES."""
    modules = [sys.modules.get(name) for name in CONTEXT_PARALLEL_MODULES]
    return [module for module in modules if hasattr(module, CUT_SEQUENCES)]


class WholeWeight(NamedTuple):
    """A weight of which a rank holds a part, and the number of its elements on all ranks together."""

    elements: int
    weight: Tensor


def fsdp1_weights(model: nn.Module) -> list[WholeWeight]:
    """Return the weights that FSDP1 has flattened in a model, each with its number of elements before sharding.

    FSDP1, the older wrapper class, joins a block's weights into one flat parameter. Where it has not kept the original
    weights, that flat parameter stands in for each of them.
    """
    handles = [vars(module).get("_handle") for module in model.modules()]
    flat_parameters = dict.fromkeys(handle.flat_param for handle in handles if handle)  # each one once, in order
    weights: list[WholeWeight] = []
    for flat in flat_parameters:
        sizes = flat._numels  # of the weights that were joined into it
        originals = flat._params or [flat] * len(sizes)
        weights += [WholeWeight(size, weight) for size, weight in zip(sizes, originals, strict=True)]
    return weights


# Fake tensors, which have a shape and a dtype but no data


def storage_at(address: int, size_bytes: int) -> torch.UntypedStorage:
    """Return a storage of the CPU that lies at that address, and does not own the memory there."""
    storage: Any = torch._C._construct_storage_from_data_pointer(address, torch.device("cpu"), size_bytes)
    return storage  # type: ignore[no-any-return]


def outside_function_modes() -> Any:
    """Return a context in which no `__torch_function__` sees a call."""
    return torch._C.DisableTorchFunction()


@contextlib.contextmanager
def outside_modes() -> Iterator[None]:
    """Inside the context, neither a `__torch_function__` nor a DispatchMode sees a call."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def active_fake_mode() -> Any:
    """Return torch's own mode for fake tensors if one is in force, or None."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)


def skip_cuda_initialisation() -> None:
    """Make CUDA torch's accelerator, and keep torch from calling its driver when first asked for a tensor there."""
    torch._C._get_accelerator = lambda check=False: torch.device("cuda")  # FSDP's default mesh goes by this.
    torch.cuda._lazy_init = lambda: None


def destination_of_to(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any, Any]:
    """Return the device, the dtype and the memory format that `Tensor.to` is given. Each may be None."""
    device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
    return device, dtype, memory_format


def keep_wrapper_subclasses_on_cpu() -> None:
    """Make a tensor that wraps another, as DTensor does, a tensor of the CPU where it asks to be one of a GPU."""
    make: Any = Tensor._make_wrapper_subclass

    def make_on_cpu(*args: Any, **kwargs: Any) -> Any:
        if str(kwargs.get("device")).startswith("cuda"):
            kwargs["device"] = "cpu"
        return make(*args, **kwargs)

    Tensor._make_wrapper_subclass = staticmethod(make_on_cpu)  # type: ignore[method-assign]


# Operators, as a DispatchMode sees them


def mutates_an_argument(operator: Any) -> bool:
    """Return whether the operator writes to one of its arguments."""
    return bool(operator._schema.is_mutable)


def written_arguments(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """Return those of a call's arguments to which the operator writes."""
    written = []
    for position, parameter in enumerate(operator._schema.arguments):
        if parameter.alias_info and parameter.alias_info.is_write:
            written.append(args[position] if position < len(args) else kwargs.get(parameter.name))
    return written


def result_count(operator: Any) -> int:
    """Return the number of values that the operator returns."""
    return len(operator._schema.returns)


def returns_new_tensors(operator: Any) -> bool:
    """Return whether the operator returns anything but its own arguments."""
    return any(not result.alias_info for result in operator._schema.returns)


def changes_only_the_form(operator: Any) -> bool:
    """Return whether the operator, although it is no view by its schema, touches no data and makes no new storage."""
    if operator.namespace in ("prim", "profiler") or torch.Tag.inplace_view in operator.tags:
        return True
    views = ("_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "set_", "is_same_size", "is_pinned")
    return operator.overloadpacket.__name__ in (*views, "wait_tensor", "_wrap_tensor_autograd")


def reads_a_scalar(operator: Any) -> bool:
    """Return whether this is the operator behind `Tensor.item()` and `bool(tensor)`."""
    return operator is torch.ops.aten._local_scalar_dense.default


def operators_without_meta_kernel() -> dict[str, Any]:
    """Return the operators for which torch, or its oldest release that we support, knows no shapes without data."""
    operators = {
        "real_fft": torch.ops.aten._fft_r2c,
        "ctc_loss": CTC_LOSS,
        "ctc_loss_backward": torch.ops.aten._ctc_loss_backward,
    }
    if torch.backends.mkldnn.is_available():
        operators["onednn_pack_weight"] = torch.ops.mkldnn._reorder_linear_weight
        operators["onednn_linear"] = torch.ops.mkldnn._linear_pointwise
    return operators
