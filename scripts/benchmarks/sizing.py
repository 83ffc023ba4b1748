"""`scaling.fit` on scripts, against the peak of torch's allocator on the GPU sandbox."""

import json
import os
import resource
import subprocess
import sys

from benchmarks.bench import Bench, command
from scaling.errors import UsageError
from scaling.record.quoting import hydra_string
from tests.sandbox.gpus import SandboxUnavailable, build_sandbox, variables_for
from tests.support import REPOSITORY

SCRIPTS = REPOSITORY / "tests" / "scripts"
LORA = "with_lora.py {batch_size} 1024 2"
# Each script's command, with its count of GPUs.
COMMANDS = {
    "DDP": ("sized.py --batch {batch_size} --width 1024", 2),
    "FSDP2 in fp16": ("sized.py --batch {batch_size} --width 1024 --strategy fsdp --precision fp16", 2),
    "FSDP1": ("sized.py --batch {batch_size} --width 1024 --strategy fsdp1", 2),
    "LoRA with Trainer": (LORA, 1),
}
BATCH_SIZE = 32
MEMORY_GIB = 8
TORCHRUN = [
    "-m",
    "torch.distributed.run",
    "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0",
    "--local-addr=127.0.0.1",
]


def run(bench: Bench) -> None:
    # This comes first, since the system tells only the highest peak of all children so far.
    row = _sized("with_lora.py 1 4096 32", 1, "batch_size=1")
    resident_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    what = f"Sizing a script's {row['total_parameters'] / 1e9:.1f} billion parameters"
    bench.target(what, f"{resident_gb:.2f} GB", "under 4 GB", resident_gb < 4)
    try:
        variables = variables_for(bench.scratch / "gpus", build_sandbox())
    except SandboxUnavailable as error:
        print(f"Not run: {error}")
        return
    for name, (line, gpus) in COMMANDS.items():
        sized = _sized(line, gpus, f"batch_size={BATCH_SIZE}")["peak_bytes"]
        ratio = sized / _allocators_peak(bench, line, gpus, BATCH_SIZE, variables)
        bench.target(name, f"{ratio:.3f} times the allocator's peak (sandbox)", "within 10%", abs(ratio - 1) <= 0.1)
    largest = _sized(LORA, 1, "batch_size=max", "--memory", f"{MEMORY_GIB}GiB")["batch_size"]
    small_gpu = variables | {"GPU_SANDBOX_MEMORY_GIB": str(MEMORY_GIB)}
    peak_gib = _allocators_peak(bench, LORA, 1, largest, small_gpu) / 2**30
    bench.figure(f"LoRA's largest batch in {MEMORY_GIB} GiB", f"{largest}, which ran in {peak_gib:.1f} GiB (sandbox)")


def _sized(line: str, gpus: int, *arguments: str) -> dict[str, int]:
    """Return the row that `fit` gives for a script's command."""
    keys = ["model=script", f"model.command={hydra_string(f'{SCRIPTS}/{line}')}", f"gpus={gpus}", "cluster=local"]
    row: dict[str, int] = json.loads(command("fit", *keys, *arguments, "--json"))["rows"][0]
    return row


def _allocators_peak(bench: Bench, line: str, gpus: int, batch_size: int, variables: dict[str, str]) -> int:
    """Run a script's command on the sandbox, and return the highest peak that its ranks print."""
    script, *arguments = line.format(batch_size=batch_size).split()
    words = [sys.executable, *TORCHRUN, f"--nproc-per-node={gpus}", str(SCRIPTS / script), *arguments]
    done = subprocess.run(words, env=os.environ | variables, cwd=bench.scratch, capture_output=True, text=True)
    if done.returncode:
        raise UsageError(f"{script} failed at a batch of {batch_size}:\n{done.stderr}")
    return max(int(row.split()[-1]) for row in done.stdout.splitlines() if row.startswith("peak"))
