"""The jobs of tests/watch/faults.py on two ranks. Only rank 0 has the fault, so the two must not fall out of step."""

import functools
import os
from pathlib import Path

from tests.watch import faults


def beside_a_peer(job):
    """Run a job as rank 0, and a sound one as rank 1. Then print how rank 1 went."""
    os.environ["WORLD_SIZE"] = "2"
    peer = os.fork()
    if not peer:
        os.environ["RANK"] = "1"
        for descriptor, name in ((1, "peer-stdout"), (2, "peer-stderr")):
            os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT), descriptor)
        faults.job()
        return
    job()
    _, status = os.waitpid(peer, 0)
    print(status, Path("peer-stdout").read_text())


UNWATCHED = functools.partial(beside_a_peer, faults.job)
JOBS = {name: functools.partial(beside_a_peer, job) for name, job in faults.JOBS.items()}
