"""What `scaling.watch` costs a step, the start of a Python, and a command. TraceML takes part if it is there."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import watch_bounds, watch_tools
from benchmarks.bench import HERE, Bench
from benchmarks.watch_tools import BARE, TRACEML, WATCH
from scaling.errors import UsageError
from scaling.record.watched.log import WatchSettings
from scaling.watch.session import open_session
from tests.sandbox.gpus import SandboxUnavailable, build_sandbox, variables_for

TURNS = 8  # of a round. Each round has new processes
STEP_S = 0.1  # that the target is for
MAX_COST = 0.005
STARTS = 60
COMMANDS = 7


@dataclass
class Times:
    """What watch_steps.py measured under one tool."""

    steps: list[dict[str, float]] = field(default_factory=list)  # the mean one of each turn
    background_shares: list[float] = field(default_factory=list)  # by round
    folder: Path = Path()  # of the last round


def run(bench: Bench) -> None:
    tools = [BARE, WATCH, TRACEML] if watch_tools.traceml_version() else [BARE, WATCH]
    times = _take_turns(bench, tools, {})
    _check_recorded(times[WATCH].folder)
    _report_steps(bench, "A CPU rank", times)
    _report_whole_steps(bench, times)
    try:
        variables = variables_for(bench.scratch / "watch-gpus", build_sandbox())
    except SandboxUnavailable as error:
        print(f"Not run: {error}")
    else:
        gpu_times = _take_turns(bench, tools, variables)
        _check_recorded(gpu_times[WATCH].folder)
        _report_steps(bench, "The host of a sandbox GPU", gpu_times)
    _time_starts(bench)
    _time_commands(bench, times[WATCH].folder)
    watch_bounds.measure(bench, times[WATCH].folder)


def _check_recorded(folder: Path) -> None:
    """Raise UsageError unless the watched copy in that folder was recorded, since it would else cost nothing."""
    if not any(folder.rglob("watched/*/0.json")):
        raise UsageError(f"The watched script in {folder} was not recorded.")


def _take_turns(bench: Bench, tools: Sequence[str], variables: Mapping[str, str]) -> dict[str, Times]:
    """Return the times of one script under each tool, whose copies take turns."""
    turns = 2 if bench.quick else TURNS
    times: dict[str, Times] = defaultdict(Times)
    order = list(tools)
    for _ in range(1 if bench.quick else bench.rounds):
        pipes, _ = bench.new_study()
        pipes.mkdir()
        for place in range(len(order)):
            os.mkfifo(pipes / str(place))
        jobs = []
        for place, tool in enumerate(order):
            script = [str(HERE / "watch_steps.py"), str(pipes), str(place), str(len(order)), str(turns)]
            times[tool].folder, _ = bench.new_study()
            jobs.append(watch_tools.start(tool, 1, script, times[tool].folder, variables))
        watch_tools.outputs_of(jobs, timeout_s=600)
        for place, tool in enumerate(order):
            measured = json.loads((pipes / f"{place}.json").read_text())
            times[tool].steps += measured["steps"]
            times[tool].background_shares.append(measured["background_share"])
        order.reverse()  # so that each follows another one
    return times


def _report_steps(bench: Bench, where: str, times: Mapping[str, Times]) -> None:
    """Report the CPU time that each tool adds to a step of 100 ms, in its hooks and on its own threads."""
    bare = times[BARE]
    costs = {}
    for tool in (tool for tool in times if tool != BARE):
        pairs = zip(times[tool].steps, bare.steps, strict=True)
        added_s, half_width_s = _median_and_half_width([step["rest_s"] - other["rest_s"] for step, other in pairs])
        background = statistics.fmean(times[tool].background_shares) - statistics.fmean(bare.background_shares)
        costs[tool] = added_s / STEP_S + background
        figure = (
            f"{1e6 * added_s:.0f} ±{1e6 * half_width_s:.0f} µs a step, and {background:.3%} of a core on its threads: "
            f"{costs[tool]:.2%} ±{half_width_s / STEP_S:.2%} of 100 ms"
        )
        if tool == WATCH:
            bench.target(f"{where}, watch", figure, "under 0.5%", costs[tool] < MAX_COST)
        else:
            bench.figure(f"{where}, {tool}", figure)
    if TRACEML in costs:
        ratio = costs[WATCH] / costs[TRACEML]
        bench.target(f"{where}, our cost", f"{ratio:.2f} of TraceML's", "no more", costs[WATCH] <= costs[TRACEML])


def _report_whole_steps(bench: Bench, times: Mapping[str, Times]) -> None:
    """Report each tool's whole steps against the bare ones. That leaves nothing out, and is noisier."""
    for clock, words in (("cpu_s", "the training thread's CPU time"), ("wall_s", "wall time")):
        bare_s = [step[clock] for step in times[BARE].steps]
        for tool in (tool for tool in times if tool != BARE):
            pairs = zip(times[tool].steps, bare_s, strict=True)
            cost, half_width = _median_and_half_width([step[clock] / other_s - 1 for step, other_s in pairs])
            figure = f"{cost:+.2%} ±{half_width:.2%} of {1000 * statistics.median(bare_s):.0f} ms"
            bench.figure(f"Whole steps in {words}, {tool}", figure)


def _time_starts(bench: Bench) -> None:
    """Report what a Python that does not train pays for having the hook's folder on its path."""
    watched = open_session(bench.new_study()[0], WatchSettings()).added_to(os.environ)
    watched.pop("PYTHONDONTWRITEBYTECODE", None)
    python = [sys.executable, "-c", "pass"]
    _cpu_s(python, watched)  # This compiles the hook.
    pairs = [(_cpu_s(python, watched), _cpu_s(python, os.environ)) for _ in range(5 if bench.quick else STARTS)]
    added_s, half_width_s = _median_and_half_width([watched_s - bare_s for watched_s, bare_s in pairs])
    start_s = statistics.median(bare_s for _, bare_s in pairs)
    figure = f"{1000 * added_s:+.2f} ±{1000 * half_width_s:.2f} ms of CPU time, on {1000 * start_s:.1f} ms"
    bench.figure("The start of a Python that does not train", figure)


def _time_commands(bench: Bench, study_dir: Path) -> None:
    """Report how long `watch` takes before its command begins and after it has ended, in a study that has a job."""
    study = [f"--output-dir={study_dir.parent}", f"--study={study_dir.name}"]
    before_s = []
    after_s = []
    for _ in range(1 if bench.quick else COMMANDS):
        began_unix_s = time.time()
        done = subprocess.run(
            [sys.executable, "-m", "scaling.watch", *study, "--", "date", "+%s.%N"], capture_output=True, check=True
        )
        after_s.append(time.time() - float(done.stdout))
        before_s.append(float(done.stdout) - began_unix_s)
    figure = f"{statistics.median(before_s):.2f} s before it, and {statistics.median(after_s):.2f} s after it"
    bench.figure("Around the command", figure)


def _cpu_s(command: Sequence[str], environment: Mapping[str, str]) -> float:
    """Run a command, and return its CPU time."""
    _, _, usage = os.wait4(os.posix_spawn(command[0], list(command), environment), 0)
    return usage.ru_utime + usage.ru_stime


def _median_and_half_width(values: Sequence[float]) -> tuple[float, float]:
    """Return the median, and half the width of its 95% interval, as in the notch of a box plot."""
    low, median, high = statistics.quantiles(values)
    return median, 1.57 * (high - low) / len(values) ** 0.5
