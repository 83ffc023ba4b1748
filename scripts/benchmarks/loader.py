"""What one loader core delivers: whole batches, from FLAC and from decoded audio."""

import itertools
import statistics
import time

from benchmarks.bench import Bench
from scaling.rank import worker
from tests.ranks import one_rank


def run(bench: Bench) -> None:
    workloads, rates = {}, {}
    for name, cache in (("FLAC", "false"), ("data.cache=true", "true")):
        spec, folder = bench.spec(
            "model=ds2_tiny", "batch_size=32", "loader_workers=0", f"data.cache={cache}", *bench.data()
        )
        with one_rank() as device:
            workloads[name], rates[name] = worker.build(spec, folder, device), list[float]()
    for _ in range(bench.rounds):
        for name, workload in workloads.items():
            assert workload.work
            start = time.perf_counter()
            audio_s = sum(workload.work(batch)["audio_s"] for batch in itertools.islice(workload.batches, 20))
            rates[name].append(audio_s / (time.perf_counter() - start))
    for name, measured in rates.items():
        bench.figure(name, f"{statistics.median(measured):,.0f} audio seconds a second, on one core")
