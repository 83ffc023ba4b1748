"""A user's script: the words of its command."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path

from scaling.record.secrets import revealed
from scaling.record.spec import Spec

PLACEHOLDER = re.compile(r"\{(\w+)\}")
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


def split_command(command: str) -> tuple[bool, str, list[str]]:
    """Whether it names a module, the file or module, and its arguments. Raises ValueError on an open quote."""
    words = shlex.split(command)
    if words and re.fullmatch(r"python[\d.]*", words[0]):
        words = words[2:] if words[1:2] == ["-u"] else words[1:]
    is_module = words[:1] == ["-m"]
    target, *arguments = words[is_module:] or [""]
    return is_module, target, arguments


def arguments_of(spec: Spec, run_dir: Path) -> list[str]:
    """Other braces, as in JSON, stay as they are."""

    def filled(found: re.Match[str]) -> str:
        return str(PLACEHOLDERS[found[1]](spec, run_dir)) if found[1] in PLACEHOLDERS else found[0]

    return [revealed(PLACEHOLDER.sub(filled, word)) for word in split_command(spec.model.args["command"])[2]]


def ended_early(spec: Spec, steps: int, needed: int = 0) -> str:
    """`needed` is what the rank knew, where the spec leaves it to `auto`."""
    if not steps:
        return (
            "The script ended without a training step, which is a backward pass and then step() on a torch.optim "
            "optimizer. Check its arguments in model.command."
        )
    timing, warmup = spec.timing, max(1, steps // 4)
    needed = max(needed, steps + 1, max(1, timing.warmup) + timing.steps)
    about = "at least " * (timing.stopping.auto_warmup or timing.stopping.auto_steps)
    fewer = f", or use warmup={warmup} steps={steps - warmup}" if steps > 1 else ""
    return f"The script ended after {steps} step(s), and {about}{needed} are needed. Make it train longer{fewer}."
