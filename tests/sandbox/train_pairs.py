"""Under torchrun on the sandbox: trains each spec in specs/ for a few steps, and writes what happened to results/."""

import gc
import json
import os
import time
import traceback
import warnings
from pathlib import Path

import torch
import torch.distributed as dist

from scaling.rank import marks, worker
from scaling.rank.clock import Timeline
from scaling.rank.probes import memory, numa
from scaling.rank.probes.environment import gpu_pci_address
from scaling.rank.sources.factory.trainer import Trainer
from scaling.record.serial import load
from scaling.record.spec import Spec
from tests.sandbox.logs import host_waits, own_lines

FIRST_STEPS = 3


def make_up_a_numa_node(device):
    """The sandbox's GPUs have none. This one has all the cores."""
    numa.SYSFS = Path(f"sys-{device.index}")
    gpu = numa.SYSFS / f"bus/pci/devices/{gpu_pci_address(device)}"
    gpu.mkdir(parents=True)
    (gpu / "numa_node").write_text("0")
    for core in os.sched_getaffinity(0):
        (numa.SYSFS / f"devices/system/node/node0/cpu{core}").mkdir(parents=True)


def train(spec, device):
    torch.backends.cudnn.benchmark = False
    torch.compiler.reset()
    if spec.training.tune.bind_numa:
        numa.bind(gpu_pci_address(device))
    # Drawing the weights of the large classic models on the host would take most of the test's time.
    with torch.device("cpu" if spec.training.data else device):
        workload = worker.build(spec, Path("study"), device)
    trainer = Trainer(workload, spec, device)
    for _ in range(FIRST_STEPS):
        trainer.step()
    start_unix_s = time.time()
    with marks.recording(Timeline(device)):
        trainer.step()
    waits = host_waits(own_lines(start_unix_s))
    trainer.check_modes()
    without_gradient = [name for name, weight in trainer.model.named_parameters() if weight.grad is None]
    return {"waits": waits, "without_gradient": without_gradient}


def main():
    warnings.simplefilter("ignore")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    make_up_a_numa_node(device)
    # Dynamo traces each model. Triton would take minutes for each, and its kernels could not run here.
    torch.compiler.set_stance(force_backend="eager")
    gc.freeze()  # Each collection would otherwise walk over all of torch.
    for path in sorted(Path("specs").iterdir()):
        try:
            result = train(load(path, Spec), device)
        except Exception:
            result = {"error": traceback.format_exc()}
        memory.release(device)
        if dist.get_rank() == 0:
            Path("results", path.name).write_text(json.dumps(result))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
