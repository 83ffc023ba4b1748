"""The command of a user's script: its parts, its launcher, its placeholders, and the message for an early end."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from scaling.record.secrets import reveal_secrets
from scaling.record.spec import Goal, ModelSpec, Spec

PLACEHOLDER = re.compile(r"\{(\w+)\}")
# Each gives its value from a launch's spec and its run's folder.
PLACEHOLDERS: dict[str, Callable[[Spec, Path], object]] = {
    "gpus": lambda spec, _: spec.gpus,
    "nodes": lambda spec, _: spec.place.nodes,
    "gpus_per_node": lambda spec, _: spec.layout[0],
    "replicas": lambda spec, _: spec.replicas,
    "ranks_per_replica": lambda spec, _: spec.ranks_per_replica,
    "batch_size": lambda spec, _: spec.training.micro_batch,
    "accumulation": lambda spec, _: spec.training.accumulation,
    "global_batch_size": lambda spec, _: spec.training.micro_batch * spec.training.accumulation * spec.replicas,
    "loader_workers": lambda spec, _: spec.training.loader_workers,
    "precision": lambda spec, _: spec.training.precision,
    "lr": lambda spec, _: learning_rate_of(spec),
    "seed": lambda spec, _: spec.training.seed,
    "run_dir": lambda _, run_dir: run_dir,
}
AUTO_LR_RULE = "sqrt"  # `{lr}` is filled in before the script shows its optimizer.
# The launchers that a command may start with, each with its module, which the ranks' Python runs.
LAUNCHER_MODULES = {
    "torchrun": "torch.distributed.run",
    "-m torch.distributed.run": "torch.distributed.run",
    "-m torch.distributed.launch": "torch.distributed.launch",
    "accelerate launch": "accelerate.commands.launch",
    "accelerate-launch": "accelerate.commands.launch",
    "-m accelerate.commands.launch": "accelerate.commands.launch",
    "deepspeed": "deepspeed.launcher.runner",
}
MODULE_FLAGS = ("-m", "--module")  # of those launchers
# How to have each package's launcher start the ranks that a launch asks for.
COUNT_FLAGS = {
    "torch": (
        "--nproc-per-node {gpus_per_node} --nnodes {nodes} --node-rank {node_rank} --master-addr {master_addr} "
        "--master-port {master_port}"
    ),
    "accelerate": (
        "--num_processes {gpus} --num_machines {nodes} --machine_rank {node_rank} --main_process_ip {master_addr} "
        "--main_process_port {master_port}"
    ),
    "deepspeed": (
        "--num_gpus {gpus_per_node} --master_port {master_port}, and on several nodes also --hostfile FILE --no_ssh "
        "--num_nodes {nodes} --node_rank {node_rank} --master_addr {master_addr}"
    ),
}


class NodePlaceholders(NamedTuple):
    """The values of the further placeholders that a command gets if it starts with a launcher."""

    node_rank: int
    master_addr: str
    master_port: int


class UsersLauncher(NamedTuple):
    """The launcher that `model.command` starts with."""

    name: str  # as it was typed
    module: str
    flags: list[str]  # all the words up to the script's file or module

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def count_advice(self) -> str:
        """Return the sentence that says how to make it start the right number of ranks."""
        return f"In model.command, give it {COUNT_FLAGS[self.package]}."


class ScriptCommand(NamedTuple):
    """The parts of `model.command`, after any launcher."""

    is_module: bool  # It was given with -m.
    target: str  # the file or the module
    arguments: list[str]


def split_command(command: str) -> ScriptCommand:
    """Return the parts of a script's command, without a leading `python -u` or launcher and its flags.

    Raise ValueError on an open quote.
    """
    launcher, words = split_off_launcher(command)
    if launcher:
        is_module = any(flag in MODULE_FLAGS for flag in launcher.flags)
    else:
        is_module = words[:1] == ["-m"]
        if is_module:
            words.pop(0)
    target = words.pop(0) if words else ""
    return ScriptCommand(is_module, target, words)


def split_off_launcher(command: str) -> tuple[UsersLauncher | None, list[str]]:
    """Return the launcher that a command starts with, if any, and the words after it and after any `python -u`."""
    words = shlex.split(command)
    if words and re.fullmatch(r"python[\d.]*", words[0]):
        words.pop(0)
        if words and words[0] == "-u":
            words.pop(0)
    for name, module in LAUNCHER_MODULES.items():
        name_words = name.split()
        if words[: len(name_words)] == name_words:
            words = words[len(name_words) :]
            start = _index_of_script(words)
            return UsersLauncher(name.removeprefix("-m "), module, words[:start]), words[start:]
    return None, words


def _index_of_script(words: Sequence[str]) -> int:
    """Return where the script stands among a launcher's arguments: it is the first FILE.py, or the word after -m."""
    for index, word in enumerate(words):
        if word in MODULE_FLAGS:
            return index + 1
        if word.endswith(".py") and not word.startswith("-"):
            return index
    return len(words)


def launcher_in(model: ModelSpec) -> UsersLauncher | None:
    """Return the launcher that a model's command starts with. Return None if it has none, or the model is a factory."""
    if not model.kind.runs_as_command:
        return None
    launcher, _ = split_off_launcher(model.command)
    return launcher


def arguments_of(spec: Spec, run_dir: Path) -> list[str]:
    """Return the arguments that a launch gives its script, with the placeholders filled in.

    Secrets stay references, so that no list of processes shows them. The rank fills them in.
    """
    return _filled(split_command(spec.model.command).arguments, _placeholder_values(spec, run_dir))


def script_line(spec: Spec, run_dir: Path) -> list[str]:
    """Return the arguments with which Python runs a launch's script as one rank."""
    module_flag = ["-m"] if split_command(spec.model.command).is_module else []
    return [*module_flag, spec.model.location, *arguments_of(spec, run_dir)]


def launcher_line(spec: Spec, run_dir: Path, node: NodePlaceholders) -> list[str]:
    """Return the arguments with which Python runs the user's launcher on one node."""
    launcher = launcher_in(spec.model)
    assert launcher
    values = _placeholder_values(spec, run_dir) | node._asdict()
    flags = _filled(launcher.flags, values | {"gpus_per_node": spec.layout[node.node_rank]})  # The last may have fewer.
    arguments = _filled(split_command(spec.model.command).arguments, values)
    return ["-m", launcher.module, *reveal_secrets(flags), spec.model.location, *arguments]


def lr_rule_of(goal: Goal) -> str:
    """Return the rule by which a script's learning rate grows with its batch."""
    return AUTO_LR_RULE if goal.lr_rule == "auto" else goal.lr_rule


def learning_rate_of(spec: Spec) -> float | None:
    """Return the value of `{lr}`: `model.lr`, scaled to the launch's batch and factor if it trains to a target."""
    base_lr: float | None = spec.model.args.get("lr")
    goal = spec.timing.goal
    if base_lr is None or goal is None:
        return base_lr
    (lr_factor,) = goal.lr_search  # A script has a launch for each.
    scale = goal.lr_scale(lr_rule_of(goal), spec.training.global_batch_size or goal.base_batch, lr_factor)
    return float(f"{base_lr * scale:.6g}")


def _placeholder_values(spec: Spec, run_dir: Path) -> dict[str, object]:
    return {name: value_of(spec, run_dir) for name, value_of in PLACEHOLDERS.items()}


def _filled(words: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Return the words with each placeholder, such as `{gpus}`, filled in. Other braces, as in JSON, stay."""

    def fill(match: re.Match[str]) -> str:
        return str(values.get(match[1], match[0]))

    return [PLACEHOLDER.sub(fill, word) for word in words]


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
    if timing.goal:
        return f"The script ended after {steps} step(s), and left no learning curve. Make it train longer."
    planned = max(1, timing.warmup) + timing.steps  # A script's first step is never timed.
    needed = max(needed, planned, steps + 1)  # The script's steps were too few, so at least one more is needed.
    is_lower_bound = timing.stopping.auto_warmup or timing.stopping.auto_steps
    amount = f"at least {needed}" if is_lower_bound else str(needed)
    way_out = "Make it train longer"
    if steps > 1:  # Suggest what would fit into the steps that it has, with a quarter of them for warm-up.
        warmup = max(1, steps // 4)
        way_out += f", or use warmup={warmup} steps={steps - warmup}"
    return f"The script ended after {steps} step(s), and {amount} are needed. {way_out}."
