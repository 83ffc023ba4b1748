"""The same jobs, with a delay planted on one rank, under `scaling.watch` and under TraceML: who names what.

    pip install --no-deps --target FOLDER traceml-ai==0.5.0 msgspec
    SCALING_TRACEML=FOLDER .venv/bin/python scripts/benchmark watch_peer

The two tools' copies of a job run at the same time, and so meet the same noise. The part `watch` compares their costs.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from benchmarks import watch_tools
from benchmarks.bench import HERE, Bench, command
from benchmarks.watch_tools import TRACEML, WATCH

RANKS = 3  # With two, a slow link would be that of both.
STEPS = 50
CAUSES = ("loader", "backward", "link")
DELAYS_S = (0.010, 0.025, 0.050)
HEALTHY = "nothing"
OUR_CAUSES = {"input_bound": "loader", "communication_bound": "link", "slow_rank": "other", "uneven_steps": "other"}
# Read in its favour: it has no verdict on a backward pass or a link as such. COMPUTE_BOUND is that of a healthy job.
TRACEML_CAUSES = {
    "INPUT_STRAGGLER": "loader",
    "INPUT_BOUND": "loader",
    "COMPUTE_STRAGGLER": "backward",
    "STRAGGLER": "link",
    "RESIDUAL_HEAVY": "other",
}


@dataclass(frozen=True)
class Blame:
    """What a tool holds responsible for a slow step."""

    cause: str
    rank: int | None


def run(bench: Bench) -> None:
    version = watch_tools.traceml_version()
    if version is None:
        print(f"Not measured: set {watch_tools.TRACEML_VARIABLE}, as scripts/benchmarks/watch_peer.py shows.")
        return
    bench.figure("TraceML", version)
    delays_s = DELAYS_S[-1:] if bench.quick else DELAYS_S
    cases = [(HEALTHY, 0.0)] * len(delays_s)
    cases += [(cause, delay_s) for cause in CAUSES for delay_s in delays_s]
    cases *= 1 if bench.quick else bench.rounds
    jobs = Counter(cause for cause, _ in cases)
    causes_named = Counter[tuple[str, str]]()  # These three are by tool and planted cause.
    ranks_named = Counter[tuple[str, str]]()
    wrongly_blamed = Counter[tuple[str, str]]()
    for index, (cause, delay_s) in enumerate(cases):
        slow_rank = (index + 1) % RANKS
        for tool, blames in _blames_by_tool(bench, cause, slow_rank, delay_s).items():
            causes_named[tool, cause] += any(blame.cause == cause for blame in blames)
            ranks_named[tool, cause] += cause != HEALTHY and any(blame.rank == slow_rank for blame in blames)
            is_wrong = [blame.cause != cause or blame.rank not in (None, slow_rank) for blame in blames]
            wrongly_blamed[tool, cause] += any(is_wrong)

    for cause, count in jobs.items():
        if cause != HEALTHY:
            for what, named in (("the cause", causes_named), ("the rank", ranks_named)):
                figure = f"{named[WATCH, cause]} of {count}, and TraceML {named[TRACEML, cause]}"
                is_met = named[WATCH, cause] >= named[TRACEML, cause]
                bench.target(f"A slow {cause}, {what} named", figure, "at least as often", is_met)
        figure = f"{wrongly_blamed[WATCH, cause]} of {count}, and TraceML {wrongly_blamed[TRACEML, cause]}"
        bench.figure(f"Planted {cause}, something else blamed", figure)


def _blames_by_tool(bench: Bench, cause: str, slow_rank: int, delay_s: float) -> dict[str, list[Blame]]:
    """Run one job under each tool, print what each blames, and return that."""
    script = [str(HERE / "watch_planted.py"), cause, str(slow_rank), str(delay_s), str(STEPS)]
    folders = {tool: bench.new_study()[0] for tool in (WATCH, TRACEML)}
    jobs = [watch_tools.start(tool, RANKS, script, folder) for tool, folder in folders.items()]
    outputs = watch_tools.outputs_of(jobs, timeout_s=300)
    blames = {WATCH: _our_blames(folders[WATCH]), TRACEML: _tracemls_blames(folders[TRACEML])}
    for tool, output in zip(folders, outputs, strict=True):
        (step_s,) = re.findall(r"step_s=([\d.]+)", output)
        case = f"{cause}, {1000 * delay_s:.0f} ms on rank {slow_rank}"
        print(f"  {case}, {tool}: a step of {1000 * float(step_s):.0f} ms, {blames[tool]}", flush=True)
    return blames


def _our_blames(study_dir: Path) -> list[Blame]:
    """Return what the findings of a study of one job blame."""
    (curve,) = json.loads(command("summarize", str(study_dir), "--no-mlflow", "--json"))["curves"]
    blames = []
    for finding in curve["findings"]:
        if finding["code"] not in OUR_CAUSES:
            continue
        message = finding["message"]
        cause = "backward" if "mostly in its backward pass" in message else OUR_CAUSES[finding["code"]]
        rank = re.search(r"wait for rank (\d+)", message)
        blames.append(Blame(cause, int(rank[1]) if rank else None))
    return blames


def _tracemls_blames(folder: Path) -> list[Blame]:
    """Return what any of TraceML's issues with the step's time blames, and not only its verdict."""
    summary = json.loads((folder / watch_tools.TRACEML_RUN / "final_summary.json").read_text())
    blames = []
    for issue in summary["step_time"]["issues"]:
        if issue["kind"] in TRACEML_CAUSES:
            rank = issue["ranks"][0] if "STRAGGLER" in issue["kind"] else None
            blames.append(Blame(TRACEML_CAUSES[issue["kind"]], rank))
    return blames
