"""The shares of real training: ds2_tiny as it is, and causes planted in it and in an unchanged script."""

import contextlib
import shlex
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks import sandbox
from benchmarks.bench import HERE, Bench, custom
from scaling.record.quoting import hydra_string

STUDY = ["gpus=[1,2]", "device=cpu", "time_cap_s=8"]
SCRIPT = f"{shlex.quote(str(HERE.parent.parent / 'tests' / 'scripts' / 'plain.py'))} --batch 1024 --width 1024"
PLANTED_S = 0.6
CODES = {"straggler": "slow_rank", "input": "input_bound", "communication": "communication_bound"}


def run(bench: Bench) -> None:
    _as_it_is(bench)
    _with_causes(bench)


def _as_it_is(bench: Bench) -> None:
    for study in range(1, 2 if bench.quick else 6):
        with _busy_process() if (busy := study > 3) else contextlib.nullcontext():
            (curve,) = bench.study(*STUDY, "model=ds2_tiny", "batch_size=4", *bench.data())
        point = curve["points"][1]
        met = (
            abs(point["lost"]["other"]) <= 0.02
            and point["lost"]["communication"] >= -0.01
            and all(point["lost_ci"].values())
        )
        goal = "other within 2 points, communication over -1, all with intervals"
        bench.target(f"ds2_tiny, study {study}{', beside a busy process' * busy}", _shares(point), goal, met)


def _with_causes(bench: Bench) -> None:
    def speech(**planted: float) -> list[str]:
        return ["model=ds2_tiny", *custom("speech", **planted)[1:], "batch_size=4", *bench.data()]

    def script(flags: str = "") -> list[str]:
        return ["model=script", f"model.command={hydra_string(f'{SCRIPT} {flags}')}", "batch_size=1024"]

    _planted(bench, "ds2_tiny", "straggler", speech(slow_rank_s=PLANTED_S))
    _planted(bench, "ds2_tiny", "input", speech(storage_s=PLANTED_S))
    _planted(bench, "A script", "straggler", script(f"--late {PLANTED_S}"))
    _planted(bench, "A script", "input", script(f"--storage {PLANTED_S}"))
    if sandbox.is_there():
        with sandbox.running() as shape:
            for name, keys in (("ds2_tiny", speech()), ("A script", script())):
                shape("off")
                (fast,) = bench.study(*STUDY, *keys, "gpus=2", inside=sandbox.TWO_NODES)
                shape("20mbit")
                _planted(bench, name, "communication", keys, fast["points"][0]["step_s"])


def _planted(bench: Bench, name: str, part: str, keys: list[str], fast_link_step_s: float = 0.0) -> None:
    """A slow link's true cost is what it adds to the step on a fast one, and so needs repeats of both."""
    repeats = [] if fast_link_step_s else ["repeats=1"]
    (curve,) = bench.study(*STUDY, *keys, *repeats, inside=sandbox.TWO_NODES if fast_link_step_s else ())
    point, codes = curve["points"][1], [finding["code"] for finding in curve["findings"]]
    true = (point["step_s"] - fast_link_step_s if fast_link_step_s else PLANTED_S) / point["step_s"]
    met = abs(point["lost"][part] - true) <= 0.05 and codes[:1] == [CODES[part]]
    bench.target(
        f"{name}, with {100 * true:.1f} points of {part}", f"{_shares(point)}; {codes}", "first, within 5", met
    )


def _shares(point: dict[str, Any]) -> str:
    shares = ", ".join(f"{part} {100 * share:.1f}" for part, share in point["lost"].items())
    return f"{100 * (1 - point['efficiency']):.1f} points lost: {shares}"


@contextlib.contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()
