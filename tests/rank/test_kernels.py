"""The stand-ins with which `scaling.fit` sizes a GPU's kernels on the CPU."""

import torch
import torch.nn.functional as F

from scaling.rank.probes import kernels


def bytes_saved_by_dropout(device):
    saved = []
    with (
        kernels.imitating_kernels(device, is_sharded=False),
        torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.nbytes), lambda _: None),
    ):
        F.dropout(torch.ones(100, requires_grad=True))
    return sum(saved)


def test_a_cpu_is_sized_with_its_own_kernels_after_a_gpu_was_sized():
    had_onednn = torch.backends.mkldnn.enabled
    assert [bytes_saved_by_dropout(device) for device in ("cuda", "cpu", "cuda")] == [100, 400, 100]
    assert torch.backends.mkldnn.enabled == had_onednn
