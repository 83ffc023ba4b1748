"""`model=script`: its keys, and the other keys that have no hold on a script."""

import difflib
import re
from pathlib import Path

from scaling.config.keys import Keys
from scaling.errors import UsageError
from scaling.record.script import PLACEHOLDER, PLACEHOLDERS, split_command
from scaling.record.spec import SCRIPT, DdpSpec, ModelSpec, Tuning

EXAMPLE = "model.command=\"'train.py --lr 0.1'\""
STARTERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "deepspeed", "srun")
SHELL_SIGNS = ("|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1")
UNTOUCHED_DDP = DdpSpec(25, "none", True, False, False, False)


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
    keys.refuse_unread()
    return ModelSpec(name, f"{target}:{SCRIPT}", args)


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


def check_script_keys(keys: Keys, ddp: DdpSpec, tune: Tuning) -> None:
    """A curve must not carry the name of a setting that the script never saw."""
    for group, asked, usual in (("ddp", ddp, UNTOUCHED_DDP), ("tune", tune, Tuning(bind_numa=tune.bind_numa))):
        for key, value in vars(asked).items():
            if value != getattr(usual, key):
                keys.section(group).refuse(key, "a script sets that itself. Leave the key out.")
    if keys.raw("batch_size") == "max":
        keys.refuse("batch_size", "a script cannot be searched. Give the size of its batches on one rank.")
    if keys.is_set("epochs"):
        keys.refuse("epochs", "a script is timed by its steps. Use steps, or leave it to auto.")
    if keys.raw("warmup") == 0:
        keys.refuse("warmup", "a script's clock can start only at the end of its first step. Use warmup=auto.")
    if keys.raw("peak_tflops") != "auto":
        keys.refuse("peak_tflops", "a script's operations are not counted, so it has no MFU. Leave the key out.")
