"""`run`: measuring the throughput of each count of GPUs that the overrides ask for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from scaling.config.compose import MULTIRUN_FLAGS
from scaling.config.flags import words_in
from scaling.config.request import command_line, read_requests
from scaling.console import tell
from scaling.dispatch.studies import StudiesOutcome, carry_out
from scaling.interface.calls import api_call
from scaling.record.store import Run

if TYPE_CHECKING:
    from scaling.interface.results import CommandResult, Show


def run(overrides: Sequence[str] | str = ()) -> "CommandResult":
    """Run the study that the KEY=VALUE overrides describe, and return its summary.

    A failed launch raises nothing. It is listed in the summary's `excluded`.
    """
    outcome = run_studies(words_in(overrides))
    if len(outcome.results) == 1:
        return outcome.results[0]
    # There were several studies, or nothing was waited for. Summarize whatever their folders hold now.
    from scaling.summarize.api import as_it_stands

    return as_it_stands(outcome.studies)


@api_call()
def run_studies(argv: Sequence[str], show: "Show | None" = None) -> StudiesOutcome:
    """Run or submit the studies that the overrides ask for. `show` is given each summary as soon as it is ready."""
    requests = read_requests(argv, "run")
    if not requests:  # --help, or --cfg
        return StudiesOutcome()
    return carry_out(requests, argv, show, after_sweep=_suggest_another_count)


def _suggest_another_count(summary: "CommandResult", runs: Sequence[Run], argv: Sequence[str]) -> None:
    """If the runs measured only one GPU count, print the command that measures a second, to give a speedup."""
    run_names = {run.name for run in runs}
    lone_points = [curve.points[0] for curve in summary.curves if len(curve.points) == 1]
    new_points = [point for point in lone_points if run_names.intersection(point.runs)]
    ran_one_count = len({run.spec.gpus for run in runs}) == 1
    if not (new_points and ran_one_count):
        return
    overrides = [argument for argument in argv if not argument.startswith("gpus=")]
    still_sweeps = any("," in argument or "(" in argument for argument in overrides)  # as in a=1,2 or a=range(3)
    if not still_sweeps:  # Without a sweep, the suggested command needs no --multirun.
        overrides = [argument for argument in overrides if argument not in MULTIRUN_FLAGS]
    if new_points[0].gpus > 1:
        tell(f"For a speedup, add the baseline: {command_line([*overrides, 'gpus=1'])}")
    else:
        tell(f"For a speedup, add a larger count: {command_line([*overrides, 'gpus=2'])}")
