"""Under torchrun: trains each of several settings for a few steps, and notes its losses and its memory.

One start of the ranks serves them all.
"""

import dataclasses
import gc
import itertools
import json
import sys
import weakref
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from scaling.config.data import load_subset
from scaling.config.request import read_requests
from scaling.config.specs import draft_of
from scaling.data.subset import store_subset
from scaling.rank.sources.factory.trainer import Trainer
from scaling.rank.worker import build

STEPS = 4


def spec_for(overrides, gpus, per_node):
    (request,) = read_requests(["precision=fp32", *overrides])
    if subset := request.data and load_subset(request.data):
        store_subset(subset, Path("study"))
    spec = draft_of(request, "cpu", subset).on(gpus, per_node)
    return spec.but(micro_batch=spec.training.batch_size, loader_workers=0)


class Peak(TorchDispatchMode):
    """Adds up the real storages that are alive, after each operator."""

    def __init__(self):
        super().__init__()
        self.storages, self.most = weakref.WeakValueDictionary(), 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if any(kind.__name__ == "DTensor" for kind in types):
            return NotImplemented
        result = func(*args, **kwargs or {})
        for tensor in tree_leaves((args, result)):
            if type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta:
                self.storages[id(tensor.untyped_storage())] = tensor.untyped_storage()
        self.most = max(self.most, sum(storage.nbytes() for storage in list(self.storages.values())))
        return result


def trained(spec):
    gc.collect()
    workload = build(spec, Path("study"), torch.device("cpu"))
    batches = list(itertools.islice(workload.batches, STEPS * spec.training.accumulation))  # without the data set
    trainer = Trainer(dataclasses.replace(workload, batches=batches), spec, torch.device("cpu"))
    losses = [trainer.step() for _ in range(STEPS - 1)]
    optimizer = getattr(trainer.optimizer, "optim", trainer.optimizer)
    with Peak() as peak:
        for weight in trainer.model.parameters():  # so that all that it holds is seen
            for held in (weight, weight.grad, *optimizer.state.get(weight, {}).values()):
                held.detach()
        losses = torch.stack([*losses, trainer.step()])
    found = {"state_bytes": trainer.state_bytes, "parameters": sum(one.numel() for one in trainer.parameters)}
    dist.all_reduce(losses)
    fullest = torch.tensor(found["state_bytes"])
    dist.all_reduce(fullest, dist.ReduceOp.MAX)
    return found | {"losses": (losses / spec.gpus).tolist(), "state_bytes": int(fullest), "peak_bytes": peak.most}


if __name__ == "__main__":
    dist.init_process_group("gloo")
    settings, per_node = json.loads(Path("settings.json").read_text()), int(sys.argv[1])
    results = {name: trained(spec_for(one, dist.get_world_size(), per_node)) for name, one in settings.items()}
    if dist.get_rank() == 0:
        Path("results.json").write_text(json.dumps(results))
    dist.barrier()
