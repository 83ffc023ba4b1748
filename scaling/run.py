"""`python -m scaling.run [-m] KEY=VALUE...`: measure, and end with the table and the plot's path."""

import shlex
import sys
from collections.abc import Sequence

from scaling.config.compose import MULTIRUN_FLAGS, compose
from scaling.config.data import describe
from scaling.config.request import Request, read_request
from scaling.config.specs import StudyPlan, plan_studies
from scaling.console import run_command, say, stdout
from scaling.data.subset import store_subset
from scaling.launchers.machine import Machine, probe
from scaling.launchers.sweep import SweepOutcome, run_sweep
from scaling.paths import remember_study
from scaling.study.store import load_study

# These say where results go, and nothing of what to measure.
PLACE_KEYS = ("study", "output_dir", "mlflow.enabled")


def main(argv: list[str]) -> int:
    requests = _read(argv)
    if not requests:  # --help, or --cfg
        return 0
    machine = probe([request.model for request in requests], max(request.startup_timeout_s for request in requests))
    if not machine.gpus and all(argument.partition("=")[0] in PLACE_KEYS for argument in argv):
        say(f"{_no_gpu(machine)} Running experiment=quickstart: a small model on CPU ranks, with synthetic data.")
        argv = ["experiment=quickstart", *argv]
        requests = _read(argv)
    elif not machine.gpus and any(request.device == "auto" and not request.gpus for request in requests):
        say(f"{_no_gpu(machine)} Measuring CPU ranks.")

    exit_code = 0
    for plan in plan_studies(requests, machine, _command(argv)):
        outcome = _measure(plan)
        if outcome.signal_number is not None:
            say(f"Stopped. Finished launches are kept: python -m scaling.summarize {shlex.quote(str(plan.folder))}")
            return 128 + outcome.signal_number
        _report(plan, outcome, argv)
        if any(run.result.status != "ok" for run in outcome.runs):
            exit_code = 1
    return exit_code


def _read(argv: Sequence[str]) -> list[Request]:
    return [read_request(config) for config in compose("config", argv)]


def _no_gpu(machine: Machine) -> str:
    return f"Found no GPU. {machine.cuda_problem or ''}".strip()


def _command(argv: Sequence[str]) -> str:
    return shlex.join(["python", "-m", "scaling.run", *argv])


def _measure(plan: StudyPlan) -> SweepOutcome:
    (plan.folder / "runs").mkdir(parents=True, exist_ok=True)
    remember_study(plan.folder)
    for request, subset in plan.subsets.items():
        store_subset(subset, plan.folder)
        say(f"Data: {describe(request, subset)}")
    say(f"Study: {plan.folder}")
    return run_sweep(plan.folder, plan.specs)


def _report(plan: StudyPlan, outcome: SweepOutcome, argv: Sequence[str]) -> None:
    # Imported late, so that --help and a wrong key don't wait for SciPy and matplotlib.
    from scaling.analysis.curves import summarize_study
    from scaling.report.publish import publish

    study = load_study(plan.folder)
    summary = summarize_study(study)
    publish(summary, plan.folder, [(study, summary)] if plan.mlflow else [])

    ours = {run.name for run in outcome.runs}
    alone = [curve.points[0] for curve in summary.curves if len(curve.points) == 1]
    alone = [point for point in alone if ours.intersection(point.runs)]
    if alone and len({spec.gpus for spec in plan.specs}) == 1:
        others = [argument for argument in argv if not argument.startswith("gpus=")]
        if not any("," in argument or "(" in argument for argument in others):
            others = [argument for argument in others if argument not in MULTIRUN_FLAGS]
        what, gpus = ("the baseline", 1) if alone[0].gpus > 1 else ("a larger count", 2)
        stdout.print(f"For a speedup, add {what}: {_command([*others, f'gpus={gpus}'])}")


if __name__ == "__main__":
    sys.exit(run_command(main))
