"""`model=script`: its keys."""

import difflib
import re
from pathlib import Path

from scaling.errors import UsageError
from scaling.record.keys import Keys
from scaling.record.script import PLACEHOLDER, PLACEHOLDERS, split_command
from scaling.record.spec import SCRIPT, ModelSpec

EXAMPLE = "model.command=\"'train.py --lr 0.1'\""
STARTERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "deepspeed", "srun")
SHELL_SIGNS = ("|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1")


def read_script(keys: Keys) -> ModelSpec:
    if not keys.is_set("command"):
        raise UsageError(f"model=script needs your script and its arguments. Add {EXAMPLE}.")
    target = _read_command(keys)
    name = keys.text("name") if keys.is_set("name") else Path(target).stem if target.endswith(".py") else target
    args = {
        "command": keys.text("command"),
        "batch_dim": keys.whole("batch_dim", 0, 8, also=", or null") if keys.is_set("batch_dim") else None,
        "check_batch": keys.flag("check_batch"),
    }
    per_sample = {
        unit: keys.number(key, 0, 1e20, also=", or null")
        for unit in ("tokens", "flops")
        if (key := f"{unit}_per_sample") in keys and keys.is_set(key)
    }
    keys.refuse_unread()
    return ModelSpec(name, f"{target}:{SCRIPT}", args, per_sample)


def _read_command(keys: Keys) -> str:
    """Returns the script's absolute path, or the module's name."""
    try:
        is_module, target, arguments = split_command(keys.text("command"))
    except ValueError:
        keys.refuse("command", "a quote in it is never closed.")
    if target in STARTERS:
        keys.refuse("command", f"the study starts the ranks itself. Leave {target} and its flags out: {EXAMPLE}.")
    if signs := [word for word in arguments if word in SHELL_SIGNS]:
        keys.refuse("command", f"no shell runs it, so leave {signs[0]} out. Its output goes to the launch's log.")
    for name in PLACEHOLDER.findall(" ".join(arguments)):
        if name not in PLACEHOLDERS and (near := difflib.get_close_matches(name, PLACEHOLDERS, n=1, cutoff=0.65)):
            keys.refuse("command", f"there is no placeholder {{{name}}}. Did you mean {{{near[0]}}}?")
    if is_module and re.fullmatch(r"\w+(\.\w+)*", target) and not target.endswith(".py"):
        return target
    if is_module or not target.endswith(".py"):
        keys.refuse("command", "it must start with FILE.py or -m package.module. Export variables beforehand.")
    if not (file := Keys({"command": target}, "model.").path("command")).is_file():
        keys.refuse("command", f"there is no file {file}.")
    return str(file.resolve())
