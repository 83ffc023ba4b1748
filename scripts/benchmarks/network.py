"""Two CPU ranks on the SLURM sandbox's two nodes, over a link of 200 Mbit/s."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from benchmarks.bench import HERE, Bench

SANDBOX = str(HERE.parent / "slurm-sandbox.sh")
STUDY = ["gpus=[1,2]", "device=cpu", "cluster=slurm", "cluster.gpus_per_node=1", "cluster.wait=true"]
STUDY += ["model=ds2", "model.conv_channels=8", "model.hidden_size=256", "model.rnn_layers=3", "batch_size=4"]
REMEDIES = {
    "as it is": [],
    "fp16": ["ddp.compression=fp16"],
    "fp16, accumulation=16": ["ddp.compression=fp16", "accumulation=16"],
    "powersgd, accumulation=4": ["ddp.compression=powersgd", "accumulation=4"],
}


def run(bench: Bench) -> None:
    if os.geteuid() != 0 or not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        print("Not measured: the sandbox needs root and SLURM. See scripts/slurm-sandbox.sh.")
        return
    efficiency = {}
    length = ["repeats=1", "warmup=2", "steps=1"] if bench.quick else [f"repeats={bench.rounds}", "time_cap_s=15"]
    with _sandbox("200mbit"):
        for name, remedy in REMEDIES.items():
            # The sandbox's nodes are this machine's cores, which a loader process would have to share.
            (curve,) = bench.study(*STUDY, *bench.data(), "loader_workers=0", *length, *remedy)
            one, two = curve["points"]
            efficiency[name], interval = two["efficiency"], two["efficiency_ci"]
            print(
                f"{curve['parameters']:,} parameters, {name}: {one['samples_per_s']:.2f} and "
                f"{two['samples_per_s']:.2f} samples/s, {efficiency[name]:.1%}"
                + (f" ({interval[0]:.0%} to {interval[1]:.0%})" if interval else ""),
                flush=True,
            )
    before, after = efficiency.pop("as it is"), max(efficiency.values())
    figure = f"from {before:.1%} to {after:.1%}"
    bench.target("Efficiency on 2 CPU ranks", figure, "from under 50% to over 90%", before < 0.5 and after > 0.9)


@contextlib.contextmanager
def _sandbox(rate: str) -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:
        Path(folder).chmod(0o755)
        subprocess.run([SANDBOX, "up", folder], check=True, cwd="/", stdout=subprocess.DEVNULL)
        try:
            subprocess.run([SANDBOX, "shape", folder, rate], check=True)
            with mock.patch.dict(
                os.environ, SLURM_CONF=f"{folder}/slurm.conf", PATH=f"{folder}/bin:{os.environ['PATH']}"
            ):
                yield
        finally:
            subprocess.run([SANDBOX, "down", folder], check=True, cwd="/")
