"""torch's private interfaces are where scaling/torch_private.py expects them, and no other source reaches for one."""

import ast
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader

from scaling import torch_private as private
from tests.ranks import one_rank
from tests.support import REPOSITORY

NOT_TORCHS = {"_exit", "_fields", "_make", "_replace", "_asdict"}


def test_autograd_tensors_and_layers():
    seen = []
    x = torch.ones(2, requires_grad=True)
    x.register_hook(lambda _: private.call_at_end_of_backward(lambda: seen.append(private.in_backward())))
    x.sum().backward()
    assert seen == [True] and not private.in_backward()
    assert private.is_enabled(torch.autocast("cpu")) and not private.is_enabled(torch.autocast("cpu", enabled=False))
    assert private.saved_for_backward((x / 4).grad_fn, "other") == 4
    assert private.saved_for_backward(x.sum().grad_fn, "self_sym_sizes") == (2,)
    assert private.view_base(x[:1]) is x and private.view_base(x) is x
    assert private.sparse_values(torch.eye(3).to_sparse()).numel() == 3
    assert private.tensors_in({"a": [x, 1]}) == [x] and private.map_tensors(len, {"a": [x, 1]}) == {"a": [2, 1]}
    assert private.is_convolution(nn.Conv1d(1, 1, 1)) and private.is_batch_or_instance_norm(nn.InstanceNorm1d(1))
    assert list(private.parameter_table(nn.Linear(1, 1))) == ["weight", "bias"]
    assert private.initializer_of(nn.MultiheadAttention(2, 1))
    assert all(owner.lstm for owner in private.recurrent_kernel_owners())
    assert all(hasattr(torch, name) for name in private.FUSED_KERNELS_WITHOUT_SHARDING_RULE)
    assert private.ctc_losses(torch.zeros(3, 1, 2), torch.ones(1, 1, dtype=torch.long), [3], [1], 0).shape == (1,)


def test_the_frame_compiler():
    only_runs_compiled_code = False
    assert private.swap_frame_compiler(only_runs_compiled_code) is None
    assert private.swap_frame_compiler(None) is only_runs_compiled_code


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
def test_onednn():
    packed = private.onednn_pack_weight(torch.ones(3, 2), 1)
    assert private.onednn_linear(torch.ones(1, 2), packed, None).tolist() == [[2, 2, 2]]
    assert hasattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported")


def test_loaders():
    batches = iter(DataLoader([1, 2]))
    next(batches)
    assert isinstance(batches, private.LoaderIterator) and not private.loader_keeps_workers(batches)
    assert (private.loader_workers(batches), private.batches_yielded(batches)) == (0, 1)
    assert private.loader_dataset(batches) == [1, 2]


def test_process_groups():
    with one_rank():
        before = private.collectives_by_group()[dist.group.WORLD]
        dist.all_reduce(torch.ones(1))
        assert private.collectives_by_group() == {dist.group.WORLD: before + 1}
        assert isinstance(private.default_store(), dist.Store)
        assert not private.has_nccl_communicator(torch.device("cuda"))
    assert not dist.is_nccl_available() or hasattr(dist.ProcessGroupNCCL, "_is_initialized")
    assert hasattr(dist.ProcessGroup, private.END_OF_BATCH)
    assert hasattr(dist, private.BUFFER_BROADCAST) and hasattr(dist.ProcessGroup, "_wait_for_pending_works")


def test_pipelines_meshes_and_context_parallelism():
    from torch.distributed import pipelining
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
    from torch.distributed.tensor.experimental import context_parallel  # noqa: F401

    assert issubclass(pipelining.PipelineStage, private.imported_stage_class())
    assert private.imported_context_parallel_modules()
    with one_rank():
        mesh = dist.init_device_mesh("cpu", (1,))
        assert private.fsdp2_meshes(fully_shard(nn.Linear(1, 1), mesh=mesh)) == [mesh]
        wrapper = FullyShardedDataParallel(nn.Linear(1, 1), device_id=torch.device("cpu"))
        assert private.fsdp1_groups(wrapper) == (dist.group.WORLD, None)
        assert dist.group.WORLD in private.process_groups()


def test_fake_tensors_and_operators():
    aten = torch.ops.aten
    x = torch.ones(2)
    with private.outside_modes(), private.outside_function_modes():
        assert private.storage_at(x.data_ptr(), 8).data_ptr() == x.data_ptr() and not private.active_fake_mode()
    assert private.mutates_an_argument(aten.add_.Tensor) and not private.mutates_an_argument(aten.add.Tensor)
    assert private.written_arguments(aten.add_.Tensor, (x, 1), {}) == [x] and private.result_count(aten.t_.default) == 1
    assert private.returns_new_tensors(aten.add.Tensor) and not private.returns_new_tensors(aten.add_.Tensor)
    assert private.changes_only_the_form(aten.t_.default) and not private.reads_a_scalar(aten.t.default)
    assert "ctc_loss" in private.operators_without_meta_kernel()
    assert private.destination_of_to(["cuda"], {}) == (torch.device("cuda"), None, None)
    assert isinstance(private.finished_work([x]), torch.ScriptObject)
    assert hasattr(torch.autograd, private.BACKWARD_ENGINE) and hasattr(torch.cuda, "_lazy_init")
    assert hasattr(nn.parallel.DistributedDataParallel, private.DDP_BEFORE_FORWARD)


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("_dynamo/output_graph.py", ['counters["stats"]["unique_graphs"]']),
        ("_dynamo/utils.py", ["\ncounters"]),
        ("amp/grad_scaler.py", ["_step_supports_amp_scaling"]),
        ("distributed/fsdp/_flat_param.py", ["._numels", "._params"]),
        ("distributed/fsdp/_init_utils.py", ["._handle"]),
        ("distributed/fsdp/_dynamo_utils.py", ["._is_fsdp_managed_module"]),
        ("distributed/optim/zero_redundancy_optimizer.py", ["def _partition_parameters"]),
        ("distributed/tensor/_api.py", ["._local_tensor"]),
        ("nn/modules/rnn.py", ["_rnn_impls"]),
        ("nn/parallel/distributed.py", ["._comm_hooks"]),
        ("testing/_internal/distributed/fake_pg.py", ["FakeStore", "register_backend"]),
        ("utils/data/dataloader.py", ["._prefetch_factor"]),
    ],
)
def test_what_is_too_slow_to_try_is_still_in_torchs_source(file, names):
    source = (Path(torch.__file__).parent / file).read_text()
    assert [name for name in names if name not in source] == []


def private_names_in(source):
    """Return the names with one leading underscore that the source imports from torch, or reads off another object."""
    used = set()
    defined = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                if path[0] == "torch":
                    used.update(path)
        elif isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.Attribute):
            is_ours = getattr(node.value, "id", None) in ("self", "cls")
            (defined if is_ours else used).add(node.attr)
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("getattr", "hasattr", "setattr", "wrap"):
            used.update(str(name.value) for name in node.args[1:2] if isinstance(name, ast.Constant))
    return {name for name in used - defined if name.startswith("_") and not name.startswith("__")}


def test_each_way_to_a_private_name_is_noticed():
    source = "import torch._a\nfrom torch.x._b import _c\nx._d\ngetattr(x, '_e')\nself._ours\nx.__class__"
    assert private_names_in(source) == {"_a", "_b", "_c", "_d", "_e"}


def test_no_other_source_file_reaches_for_a_private_interface():
    reached = {}
    for path in (REPOSITORY / "scaling").rglob("*.py"):
        source = path.read_text()
        if path.name != "torch_private.py" and ("import torch" in source or "from torch" in source):
            names = private_names_in(source) - NOT_TORCHS
            if names:
                reached[str(path.relative_to(REPOSITORY))] = names
    assert reached == {}, "Put these behind a function in scaling/torch_private.py."
