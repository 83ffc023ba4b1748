"""The sandbox's send and receive."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_transfers_move_their_data_and_wait_for_the_peer_and_the_link(gpu_sandbox):
    gpu_sandbox(link_gbps=0.1)  # 10 MB take 100 ms.
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    subprocess.run([*torchrun, Path(__file__).with_name("transfers.py")], check=True, timeout=120)
    first, second = (json.loads(Path(f"{rank}.json").read_text()) for rank in range(2))
    assert second["object"] == sum(range(2000))
    assert (first["swapped"], second["swapped"]) == ([2, 2], [1, 1])
    assert (first["all_to_all"], second["all_to_all"]) == ([0, 10, 11], [1, 2, 12])
    for seen in (first, second):
        assert seen["late_send_s"] == pytest.approx(0.3, abs=0.02)
        assert seen["swap_s"] == pytest.approx(0.1, abs=0.02)  # The two directions overlap.
