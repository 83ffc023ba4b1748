"""The command of a user's script: its parts, its placeholders, and the message for a script that ends too soon."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from scaling.record.secrets import reveal_secrets
from scaling.record.spec import Spec

PLACEHOLDER = re.compile(r"\{(\w+)\}")
# Each gives its value from a launch's spec and its run's folder.
PLACEHOLDERS: dict[str, Callable[[Spec, Path], object]] = {
    "gpus": lambda spec, _: spec.gpus,
    "nodes": lambda spec, _: spec.place.nodes,
    "gpus_per_node": lambda spec, _: spec.layout[0],
    "batch_size": lambda spec, _: spec.training.micro_batch,
    "accumulation": lambda spec, _: spec.training.accumulation,
    "global_batch_size": lambda spec, _: spec.training.micro_batch * spec.training.accumulation * spec.gpus,
    "loader_workers": lambda spec, _: spec.training.loader_workers,
    "precision": lambda spec, _: spec.training.precision,
    "seed": lambda spec, _: spec.training.seed,
    "run_dir": lambda _, run_dir: run_dir,
}


class ScriptCommand(NamedTuple):
    """The parts of `model.command`."""

    is_module: bool  # It was given with -m.
    target: str  # the file or the module
    arguments: list[str]


def split_command(command: str) -> ScriptCommand:
    """Return the parts of a script's command, without a leading `python -u`. Raise ValueError on an open quote."""
    words = shlex.split(command)
    if words and re.fullmatch(r"python[\d.]*", words[0]):
        words.pop(0)
        if words and words[0] == "-u":
            words.pop(0)
    is_module = bool(words) and words[0] == "-m"
    if is_module:
        words.pop(0)
    target = words.pop(0) if words else ""
    return ScriptCommand(is_module, target, words)


def arguments_of(spec: Spec, run_dir: Path) -> list[str]:
    """Return the arguments that a launch gives its script, with the placeholders and the secrets filled in."""

    def fill(match: re.Match[str]) -> str:
        """Return this launch's value for a matched placeholder, such as `{gpus}`."""
        name = match[1]
        if name not in PLACEHOLDERS:  # Other braces, as in JSON, stay as they are.
            return match[0]
        return str(PLACEHOLDERS[name](spec, run_dir))

    return [reveal_secrets(PLACEHOLDER.sub(fill, word)) for word in split_command(spec.model.command).arguments]


def ended_early(spec: Spec, steps: int, needed: int = 0) -> str:
    """Return the message for a script that ended after `steps` steps, before enough of them were timed.

    `needed` is the number of steps that the rank had settled on, where the spec leaves that to `auto`.
    """
    if not steps:
        return (
            "The script ended without a training step, which is a backward pass and then step() on a torch.optim "
            "optimizer. Check its arguments in model.command."
        )
    timing = spec.timing
    planned = max(1, timing.warmup) + timing.steps  # A script's first step is never timed.
    needed = max(needed, planned, steps + 1)  # The script's steps were too few, so at least one more is needed.
    is_lower_bound = timing.stopping.auto_warmup or timing.stopping.auto_steps
    amount = f"at least {needed}" if is_lower_bound else str(needed)
    way_out = "Make it train longer"
    if steps > 1:  # Suggest what would fit into the steps that it has, with a quarter of them for warm-up.
        warmup = max(1, steps // 4)
        way_out += f", or use warmup={warmup} steps={steps - warmup}"
    return f"The script ended after {steps} step(s), and {amount} are needed. {way_out}."
