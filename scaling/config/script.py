"""The keys of `model=script`, checked and turned into a `ModelSpec`."""

import difflib
import re
from pathlib import Path

from scaling.errors import UsageError
from scaling.record.audio import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from scaling.record.keys import Keys
from scaling.record.model_kinds import SCRIPT_FUNCTION
from scaling.record.script import (
    PLACEHOLDER,
    PLACEHOLDERS,
    NodePlaceholders,
    UsersLauncher,
    split_command,
    split_off_launcher,
)
from scaling.record.spec import ModelSpec

EXAMPLE = "model.command=\"'train.py --lr 0.1'\""
# Other programs that people put before a script, each with the way to say the same here.
OTHER_PREFIXES = {
    **dict.fromkeys(("srun", "mpirun", "mpiexec"), "For one task a rank, set cluster.launcher=srun"),
    **dict.fromkeys(("apptainer", "singularity", "shifter", "docker", "podman"), "Give it as cluster.wrapper"),
}
SHELL_SIGNS = ("|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1")


def read_script(keys: Keys) -> ModelSpec:
    """Return the model that the `model` group of a script names."""
    if not keys.is_set("command"):
        raise UsageError(f"model=script needs your script and its arguments. Add {EXAMPLE}.")
    target = _read_command(keys)
    default_name = Path(target).stem if target.endswith(".py") else target
    name = keys.text("name") if keys.is_set("name") else default_name
    args: dict[str, object] = {
        "command": keys.text("command"),
        "batch_dim": keys.whole("batch_dim", least=0, most=8, also=", or null") if keys.is_set("batch_dim") else None,
        "check_batch": keys.flag("check_batch"),
    }
    args |= _read_lr(keys)
    if "sample_rate" in keys and keys.is_set("sample_rate"):
        args["sample_rate"] = keys.whole("sample_rate", MIN_SAMPLE_RATE, MAX_SAMPLE_RATE, also=" (in Hz), or null")
    per_sample = {}
    for unit in ("tokens", "flops", "audio_s"):
        key = f"{unit}_per_sample"
        if key in keys and keys.is_set(key):
            per_sample[unit] = keys.number(key, least=0, most=1e20, also=", or null")
    ranks_per_replica = None
    if "ranks_per_replica" in keys and keys.is_set("ranks_per_replica"):
        ranks_per_replica = keys.whole("ranks_per_replica", least=1, most=1_000_000, also=", or null")
    keys.refuse_unread()
    return ModelSpec(name, f"{target}:{SCRIPT_FUNCTION}", args, per_sample, ranks_per_replica)


def _read_lr(keys: Keys) -> dict[str, float]:
    """Return `model.lr` by its name if it is set. It must be set exactly if the command has `{lr}`."""
    has_placeholder = "{lr}" in keys.text("command")
    if "lr" in keys and keys.is_set("lr"):
        if not has_placeholder:
            keys.refuse("lr", "the script would never see it. Pass it {lr} in model.command.")
        return {"lr": keys.number("lr", least=1e-15, most=1e6)}
    if has_placeholder:
        raise UsageError(
            "model.command has {lr}, but there is no learning rate to fill in. Add the one that suits your present "
            "batch, as with model.lr=3e-4."
        )
    return {}


def _read_command(keys: Keys) -> str:
    """Check `model.command`, and return the absolute path of its script or the name of its module."""
    try:
        is_module, target, arguments = split_command(keys.text("command"))
    except ValueError:
        keys.refuse("command", "a quote in it is never closed.")
    if target in OTHER_PREFIXES:
        keys.refuse("command", f"it cannot start with {target}. {OTHER_PREFIXES[target]}.")
    launcher, _ = split_off_launcher(keys.text("command"))
    if launcher:
        _check_launcher(keys, launcher, target)
        _check_arguments(keys, [*launcher.flags, *arguments], has_launcher=True)
    else:
        _check_arguments(keys, arguments, has_launcher=False)
    is_file = target.endswith(".py")
    is_module_name = not is_file and re.fullmatch(r"\w+(\.\w+)*", target)
    is_valid = is_module_name if is_module else is_file
    if not is_valid:
        keys.refuse(
            "command",
            "it must start with FILE.py or -m package.module, or with torchrun, accelerate launch or deepspeed. "
            "Export variables beforehand, and name another Python with cluster.python.",
        )
    if is_module:
        return target
    # Read the path as if it were the key's whole value, so that an error in it names `model.command`.
    file = Keys({"command": target}, prefix="model.").path("command")
    if not file.is_file():
        keys.refuse("command", f"there is no file {file}.")
    return str(file.resolve())


def _check_launcher(keys: Keys, launcher: UsersLauncher, target: str) -> None:
    """Refuse `model.command` if its launcher would start ranks that cannot be measured or guarded."""
    options = {word.partition("=")[0].replace("_", "-") for word in launcher.flags}
    if not target or target.startswith("-") or not options.isdisjoint(("--no-python", "--run-path")):
        keys.refuse("command", f"{launcher.name} must start a Python on FILE.py, or on the module right after -m.")
    has_hostfile = not options.isdisjoint(("--hostfile", "-H"))
    if launcher.package == "deepspeed" and has_hostfile and "--no-ssh" not in options:
        keys.refuse("command", "the study runs it on each node. Add --no_ssh --node_rank {node_rank}.")


def _check_arguments(keys: Keys, arguments: list[str], *, has_launcher: bool) -> None:
    """Refuse `model.command` if its arguments need a shell, or hold what looks like a misspelt placeholder."""
    for word in arguments:
        if word in SHELL_SIGNS:
            keys.refuse("command", f"no shell runs it, so leave {word} out. Its output goes to the launch's log.")
    known = [*PLACEHOLDERS, *NodePlaceholders._fields] if has_launcher else list(PLACEHOLDERS)
    for name in PLACEHOLDER.findall(" ".join(arguments)):
        if name in known:
            continue
        if name in NodePlaceholders._fields:
            way_out = "A rank can read GROUP_RANK, MASTER_ADDR and MASTER_PORT from its environment."
            keys.refuse("command", f"only a command that starts with a launcher gets {{{name}}}. {way_out}")
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0.65)
        if nearest:  # Braces that resemble no placeholder are the script's own.
            keys.refuse("command", f"there is no placeholder {{{name}}}. Did you mean {{{nearest[0]}}}?")
