"""Reads and checks the `suite.*` keys of the config."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scaling.config.amounts import checked_prices, read_prices
from scaling.config.request import Request
from scaling.errors import UsageError
from scaling.record.keys import Keys

SUITES = ("dl4j", "convnet", "cpu_vs_gpu", "cloud_cost")
MAX_THREADS = 1024
# What each of convnet's rows changes.
MODES: dict[str, dict[str, Any]] = {
    "eager": {},
    "compiled": {"tune": {"compile": True}},
    "channels_last": {"tune": {"channels_last": True}},
    **{precision: {"precision": precision} for precision in ("tf32", "fp16", "bf16")},
}


@dataclass(frozen=True)
class SuiteRequest:
    """The checked values of the `suite.*` keys."""

    name: str
    models: list[str]
    quick: bool
    threads: list[int] | None
    modes: list[str] | None
    prices: dict[str, float]


def suite_of(requests: Sequence[Request]) -> SuiteRequest | None:
    """Return the checked `suite.*` keys of a command's requests, or None if they ask for no benchmark suite.

    Raise UsageError if a key is wrong, or if there are several requests, as in a sweep with -m.
    """
    # Only None means "no suite". An empty `suite` group is refused below, for the keys that it lacks.
    if all(request.spec.requested.as_config().get("suite") is None for request in requests):
        return None
    if len(requests) > 1:
        raise UsageError("A suite is a sweep of its own. Leave -m out, and use its lists, such as suite.models=[A,B].")
    keys = requests[0].spec.requested.keys().section("suite")
    name = keys.choice("name", SUITES)
    prices = _read_prices(keys)
    modes = _read_modes(keys) if name == "convnet" else None
    request = SuiteRequest(
        name=name,
        models=list(dict.fromkeys(keys.each("models", Keys.text))),
        quick=keys.flag("quick"),
        threads=_read_threads(keys),
        modes=modes,
        prices=prices,
    )
    keys.refuse_unread()
    return request


def _is_given(keys: Keys, key: str) -> bool:
    """Return whether the config has this key, with a value other than null."""
    return key in keys and keys.is_set(key)


def _read_prices(keys: Keys) -> dict[str, float]:
    """Return the hourly prices by hardware that `suite.prices` gives, either inline or as the path of a file."""
    if not _is_given(keys, "prices"):
        return {}
    value = keys.raw("prices")
    if isinstance(value, dict):
        return checked_prices(value, "suite.prices.")
    return read_prices(keys.path("prices"))


def _read_modes(keys: Keys) -> list[str]:
    """Return the modes that `suite.modes` lists, each once."""
    modes = keys.each("modes", lambda items, key: items.choice(key, list(MODES)))
    return list(dict.fromkeys(modes))


def _read_threads(keys: Keys) -> list[int] | None:
    """Return the thread counts that `suite.threads` lists, in rising order, or None if the key is unset."""
    if not _is_given(keys, "threads"):
        return None
    counts = keys.each("threads", lambda items, key: items.whole(key, most=MAX_THREADS))
    return sorted(set(counts))
