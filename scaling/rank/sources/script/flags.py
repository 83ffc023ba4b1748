"""Which settings a script takes from its command line, and the values that it trains with."""

from typing import Any

from scaling.rank.command_line import PARSED
from scaling.rank.sources.script.observer import Observer
from scaling.record.frameworks import FRAMEWORKS, PERSISTENT_WORKERS, PREFETCH_FACTOR, FlagSettings


def flag_settings(observer: Observer, *, precision: str, batch_size: int, accumulation: int) -> FlagSettings | None:
    """Return the settings for which the script has a known framework's flag, or None if it read no such flags.

    The values are those of the script's real loader, DDP wrapper and steps. A setting is left out if that is not the
    value that was parsed, since the script then overrides its flag or ignores it.
    """
    if not PARSED:
        return None
    name, parsed = next(iter(PARSED.items()))
    framework = FRAMEWORKS[name]
    seen = {"batch_size": batch_size, "accumulation": accumulation} | _of_loader(observer) | _of_ddp(observer)
    values = {}
    for key, flag in framework.flags.items():
        if key in seen and flag in parsed and parsed[flag] in (None, seen[key]):
            values[key] = seen[key]
    if all(flag in parsed for flag in framework.precision_flags.values()):
        switched_on = [choice for choice, flag in framework.precision_flags.items() if parsed[flag]]
        if switched_on in ([], [precision]):
            values["precision"] = precision
    return FlagSettings(name, values)


def _of_loader(observer: Observer) -> dict[str, Any]:
    """Return the settings of the script's DataLoader. Those of its workers exist only if it has some."""
    loaders = observer.loaders
    if not loaders.batches_loaded:
        return {}
    settings = {"loader_workers": loaders.workers}
    if loaders.workers:
        settings[PERSISTENT_WORKERS] = loaders.keeps_workers
        settings[PREFETCH_FACTOR] = loaders.prefetch_batches // loaders.workers
    return settings


def _of_ddp(observer: Observer) -> dict[str, Any]:
    """Return the settings of the script's DDP wrapper, if it has one."""
    ddp = observer.ddp
    if ddp is None:
        return {}
    return {
        "ddp.bucket_mb": ddp.bucket_bytes_cap / 2**20,
        "ddp.find_unused_parameters": bool(ddp.find_unused_parameters),
        "ddp.broadcast_buffers": bool(ddp.broadcast_buffers),
    }
