"""The SLURM sandbox's two nodes, with a link that can be slowed."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

from benchmarks.bench import HERE

SCRIPT = str(HERE.parent / "slurm-sandbox.sh")
TWO_NODES = ["salloc", "--nodes=2", "--gres=gpu:1"]  # a rank on each
# A real model whose gradients, 7.7 MB, take longer to send at 200 Mbit/s than to compute. The nodes are this machine's
# cores, which a loader process would have to share.
REAL_MODEL = ["model=ds2_tiny", "model.hidden_size=256", "model.lr=1e-4", "batch_size=2", "loader_workers=0"]


def is_there() -> bool:
    if os.geteuid() == 0 and shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        return True
    print("Not measured: the sandbox needs root and SLURM. See scripts/slurm-sandbox.sh.")
    return False


@contextlib.contextmanager
def running() -> Iterator[Callable[[str], object]]:
    """Gives a function that sets the link's rate."""
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:
        Path(folder).chmod(0o755)
        subprocess.run([SCRIPT, "up", folder], check=True, cwd="/", stdout=subprocess.DEVNULL)
        try:
            with mock.patch.dict(
                os.environ, SLURM_CONF=f"{folder}/slurm.conf", PATH=f"{folder}/bin:{os.environ['PATH']}"
            ):
                yield lambda rate: subprocess.run([SCRIPT, "shape", folder, rate], check=True)
        finally:
            subprocess.run([SCRIPT, "down", folder], check=True, cwd="/")
