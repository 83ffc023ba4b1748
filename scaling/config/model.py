"""The keys of the `model` group, checked and turned into a `ModelSpec`."""

import re

from scaling.config.compose import storable
from scaling.config.script import read_script
from scaling.errors import UsageError
from scaling.record.keys import Keys
from scaling.record.spec import SPEECH_FACTORIES, ModelSpec

BUILT_IN_SIZES = {  # the minimum and the maximum of each
    "conv_channels": (1, 4096),
    "time_stride": (1, 16),
    "hidden_size": (1, 65_536),
    "rnn_layers": (1, 256),
    "image_size": (6, 1024),
    "images": (1, 10**9),
    "vocabulary": (1, 10**9),
    "alphabet": (2, 100_000),
}


def read_model(keys: Keys) -> tuple[ModelSpec, bool]:
    """Return the model that the `model` group names, and whether it trains on the clips of the `data` group."""
    if "command" in keys and "factory" not in keys:  # model=script
        return read_script(keys), False
    if not keys.is_set("factory"):
        raise UsageError("model=custom needs your function. Add model.factory=my_model.py:build.")
    name = keys.text("name")
    uses_data = keys.flag("uses_data")
    factory = _read_factory(keys)
    model = ModelSpec(name, factory, storable(keys.unread()))  # All other keys are the factory's arguments.
    if model.is_built_in:
        _check_built_in_arguments(keys, model)
    return model, uses_data


def _read_factory(keys: Keys) -> str:
    """Return `model.factory` as "/absolute/file.py:function" or "package.module:function"."""
    location, _, function = keys.text("factory").rpartition(":")
    is_file = location.endswith(".py")
    is_module = re.fullmatch(r"\w+(\.\w+)*", location)
    if not function.isidentifier() or not (is_file or is_module):
        keys.refuse("factory", "it must name a function, as in my_model.py:build or package.module:build.")
    if is_file:
        # Read the path as if it were the key's whole value, so that an error in it names `model.factory`.
        file = Keys({"factory": location}, prefix="model.").path("factory")
        if not file.is_file():
            keys.refuse("factory", f"there is no file {file}.")
        location = str(file.resolve())
    return f"{location}:{function}"


def _check_built_in_arguments(keys: Keys, model: ModelSpec) -> None:
    """Raise UsageError if an argument of a built-in model is missing or out of its range.

    The readers of `keys` raise that error, so they are called here only to check, and their results are dropped.
    """
    for key in sorted(BUILT_IN_SIZES.keys() & model.args.keys()):
        keys.whole(key, *BUILT_IN_SIZES[key])
    if "megabytes" in model.args:
        keys.number("megabytes", 0.001, 1000)
    if model.factory in SPEECH_FACTORIES:
        keys.raw("time_stride")  # This raises if the key is missing. The transcripts are checked with it.
        keys.number("lr", 0, 10)
        if "cell" in model.args:
            keys.choice("cell", ("lstm", "gru", "rnn"))
