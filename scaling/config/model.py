"""The `model` group."""

import re

from scaling.config.compose import storable
from scaling.config.script import read_script
from scaling.errors import UsageError
from scaling.record.keys import Keys
from scaling.record.spec import SPEECH_FACTORIES, ModelSpec

BUILT_IN_SIZES = {  # the least and the most of each
    **{"conv_channels": (1, 4096), "time_stride": (1, 16), "hidden_size": (1, 65_536), "rnn_layers": (1, 256)},
    **{"image_size": (6, 1024), "images": (1, 10**9), "vocabulary": (1, 10**9), "alphabet": (2, 100_000)},
}


def read_model(keys: Keys) -> tuple[ModelSpec, bool]:
    """And whether it uses the `data` group."""
    if "command" in keys and "factory" not in keys:
        return read_script(keys), False
    if not keys.is_set("factory"):
        raise UsageError("model=custom needs your function. Add model.factory=my_model.py:build.")
    name, uses_data = keys.text("name"), keys.flag("uses_data")
    where, _, function = keys.text("factory").rpartition(":")
    if not function.isidentifier() or not (where.endswith(".py") or re.fullmatch(r"\w+(\.\w+)*", where)):
        keys.refuse("factory", "it must name a function, as in my_model.py:build or package.module:build.")
    if where.endswith(".py"):
        file = Keys({"factory": where}, "model.").path("factory")
        if not file.is_file():
            keys.refuse("factory", f"there is no file {file}.")
        where = str(file.resolve())
    model = ModelSpec(name, f"{where}:{function}", storable(keys.unread()))
    if model.factory.startswith("scaling.workloads."):
        for key in sorted(BUILT_IN_SIZES.keys() & model.args.keys()):
            keys.whole(key, *BUILT_IN_SIZES[key])
        if "megabytes" in model.args:
            keys.number("megabytes", 0.001, 1000)
    if model.factory in SPEECH_FACTORIES:
        keys.raw("time_stride")  # the transcripts are checked with it
        keys.number("lr", 0, 10)
        if "cell" in model.args:
            keys.choice("cell", ("lstm", "gru", "rnn"))
    return model, uses_data
