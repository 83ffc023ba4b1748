"""What the parts share: the options, the targets, and ways to start the product."""

import json
import subprocess
import sys
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scaling.config.hardware import Shape
from scaling.config.request import read_requests
from scaling.config.specs import open_study, plan_studies
from scaling.errors import UsageError
from scaling.record.quoting import hydra_string
from scaling.record.spec import Spec

HERE = Path(__file__).resolve().parent


@dataclass
class Bench:
    scratch: Path
    root: Path | None
    device: str
    model: list[str] | None
    hidden_size: int | None
    batch_size: int | None
    rounds: int
    quick: bool
    missed: list[str] = field(default_factory=list)
    figures: list[dict[str, Any]] = field(default_factory=list)

    def figure(self, what: str, figure: str) -> None:
        self.figures.append({"what": what, "figure": figure})
        print(f"{what}: {figure}", flush=True)

    def target(self, what: str, figure: str, goal: str, met: bool) -> None:
        if not met and not self.quick:
            self.missed.append(what)
        self.figures.append({"what": what, "figure": figure, "target": goal, "met": None if self.quick else bool(met)})
        verdict = "not judged" if self.quick else "met" if met else "MISSED"
        print(f"{what}: {figure} [{goal}: {verdict}]", flush=True)

    def data(self) -> list[str]:
        if self.root:
            return ["data=librispeech", f"data.root={hydra_string(self.root.absolute())}"]
        return ["data.min_duration=0.5", "data.max_duration=1", "data.utterances=16"] if self.quick else []

    def new_study(self) -> tuple[Path, list[str]]:
        """Its folder, and the overrides that lead there."""
        name = f"study-{uuid.uuid4().hex[:8]}"
        return self.scratch / name, [
            f"output_dir={hydra_string(self.scratch)}",
            f"study={name}",
            "mlflow.enabled=false",
            f"guard.writable=[{hydra_string(self.scratch)}]",  # Some of the models here report through files.
        ]

    def spec(self, *overrides: str) -> tuple[Spec, Path]:
        """A launch on one rank, and its study's folder. Give a precision, since no probe settles it."""
        folder, place = self.new_study()
        (plan,) = plan_studies(read_requests([*place, *overrides]), lambda request: Shape(self.device, [[1]]))
        open_study(plan, dry_run=False)
        return plan.drafts[0], folder

    def study(self, *overrides: str, inside: Sequence[str] = ()) -> list[dict[str, Any]]:
        """Runs the command, and returns its curves."""
        folder, place = self.new_study()
        command("run", *overrides, *place, inside=inside)
        curves: list[dict[str, Any]] = json.loads((folder / "summary.json").read_text())["curves"]
        return curves


def command(name: str, *arguments: str, expect: int = 0, inside: Sequence[str] = ()) -> str:
    """Returns its standard output. `inside` is a command to run it under, such as salloc."""
    done = subprocess.run(
        [*inside, sys.executable, "-m", f"scaling.{name}", *arguments], capture_output=True, text=True
    )
    if done.returncode != expect:
        raise UsageError(f"scaling.{name} {' '.join(arguments)} exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def custom(function: str, **arguments: object) -> list[str]:
    """The overrides for a factory in models.py."""
    factory = hydra_string(f"{HERE / 'models.py'}:{function}")
    return ["model=custom", f"model.factory={factory}", *(f"+model.{key}={value}" for key, value in arguments.items())]
