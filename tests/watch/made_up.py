"""Made-up watched jobs. Their steps go through the ranks' own History, and are stored as a rank stores them."""

import time
from pathlib import Path

from scaling.rank.watching.history import History
from scaling.record.result import Environment, ScriptFacts, WorkloadFacts
from scaling.record.serial import save
from scaling.record.watched.log import (
    MemoryRow,
    Position,
    Program,
    RankLog,
    StepRow,
    Totals,
    Training,
    WatchSettings,
)


def steady(step, rank):
    return {}


def add_job(
    study="study",
    ranks=2,
    steps=100,
    plant=steady,
    *,
    batch=8,
    accumulation=1,
    arguments=(),
    strategy="ddp",
    precision="fp32",
    link_s=0.01,
    per_node=4,
    memory=None,
    settings=WatchSettings(),  # noqa: B008
    by_rank=lambda rank: {},
):
    """Store a job whose ranks compute for 10 ms a sample, and return its folder.

    `plant(step, rank)` returns what that step has beside: seconds of `input`, `backward` or `optimizer`, and `events`.
    `by_rank(rank)` returns other values for the fields of that rank's file.
    """
    (Path(study) / "runs").mkdir(parents=True, exist_ok=True)
    number = len(list(Path(study).glob("watched/*")))
    folder = Path(study, "watched", f"job-{number:03}")
    folder.mkdir(parents=True)
    histories = _histories(ranks, steps, plant, batch * accumulation, link_s if ranks > 1 else 0.0, memory)
    script = ScriptFacts(precision, batch, accumulation, strategy == "ddp", 1, 0, False, strategy=strategy)
    for rank, history in enumerate(histories):
        host = f"node{rank // per_node}"
        environment = Environment(host, "H100", f"GPU-{rank}", "580", 64, 1, "nccl", {"torch": "2.9"}, {})
        fields = {
            "rank": rank,
            "world_size": ranks,
            "watch_id": "id",
            "settings": settings,
            "began_unix_s": 1e9 + 1e6 * number,
            "written_unix_s": 1e9 + 1e6 * number + 1000,
            "interval_s": 1.0,
            "startup_s": 30.0 + rank,
            "position": position(steps),
            "training": Training(
                device="cuda",
                environment=Environment(**vars(environment) | {"memory_bytes": int(8e10)}),
                workload=WorkloadFacts(10**6, "", "AdamW", {}, False, None, script=script),
                loader_workers=0,
                largest_weight=10**5,
            ),
            "program": None if rank else Program(target="/home/me/train.py", is_module=False, arguments=[*arguments]),
            "ending": "ended",
            "peak_memory_bytes": int(4e10),
            **history.tables(),
        }
        save(folder / f"{rank}.json", RankLog(**fields | by_rank(rank)), durable=False)
    return folder


def position(steps, marks=0, *, waits=False, quiet_s=0.0, location=None):
    return Position(steps_done=steps, marks_made=marks, is_waiting=waits, quiet_s=quiet_s, location=location)


def alive(**fields):
    """Return the fields of a rank that has just reported."""
    return {"ending": None, "written_unix_s": time.time(), **fields}


def _histories(ranks, steps, plant, samples, link_s, memory):
    histories = [History(ranks) for _ in range(ranks)]
    sums = [dict.fromkeys(Totals._fields, 0) | {"step": 1} for _ in range(ranks)]
    for history, totals in zip(histories, sums, strict=True):
        history.add_totals(Totals(**totals))
    for step in range(2, steps + 1):
        planted = [plant(step, rank) for rank in range(ranks)]
        busy_s = [0.01 * samples + sum(value for key, value in one.items() if key != "events") for one in planted]
        step_s = max(busy_s) + link_s
        for rank, (history, totals, one) in enumerate(zip(histories, sums, planted, strict=True)):
            input_s, wait_s = one.get("input", 0.0), step_s - busy_s[rank]
            row = StepRow(step, step_s, input_s, busy_s[rank] - input_s, wait_s, samples, 0.0, 0)
            history.add_step(row, one.get("events", 0))
            added = {"step": 1, "time_s": step_s, "samples": samples, "forward_s": 0.01 * samples, "exchange_s": wait_s}
            for name, value in (added | {f"{key}_s": one[key] for key in one if key != "events"}).items():
                totals[name] += value
            history.add_totals(Totals(**totals))
            if memory:
                history.add_memory(MemoryRow(step, int(2e9), int(memory(step, rank))))
    return histories
