"""The `suite` keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scaling.config.amounts import checked_prices, read_prices
from scaling.config.request import Request
from scaling.errors import UsageError
from scaling.record.keys import Keys

SUITES = ("dl4j", "convnet", "cpu_vs_gpu", "cloud_cost")
# What each of convnet's rows changes.
MODES: dict[str, dict[str, Any]] = {
    "eager": {},
    "compiled": {"tune": {"compile": True}},
    "channels_last": {"tune": {"channels_last": True}},
    **{precision: {"precision": precision} for precision in ("tf32", "fp16", "bf16")},
}


@dataclass(frozen=True)
class SuiteRequest:
    name: str
    models: list[str]
    quick: bool
    threads: list[int] | None
    modes: list[str] | None
    prices: dict[str, float]


def suite_of(requests: Sequence[Request]) -> SuiteRequest | None:
    if all(request.spec.origin.config.get("suite") is None for request in requests):
        return None
    if len(requests) > 1:
        raise UsageError("A suite is a sweep of its own. Leave -m out, and use its lists, such as suite.models=[A,B].")
    keys = Keys(requests[0].spec.origin.config).section("suite")

    def given(key: str) -> bool:
        return key in keys and keys.is_set(key)

    name, prices = keys.choice("name", SUITES), {}
    if given("prices"):
        inline = keys.raw("prices")
        prices = (
            checked_prices(inline, "suite.prices.") if isinstance(inline, dict) else read_prices(keys.path("prices"))
        )
    modes = keys.each("modes", lambda keys, key: keys.choice(key, list(MODES))) if name == "convnet" else None
    request = SuiteRequest(
        name=name,
        models=list(dict.fromkeys(keys.each("models", Keys.text))),
        quick=keys.flag("quick"),
        threads=sorted(set(keys.each("threads", lambda keys, key: keys.whole(key, most=1024))))
        if given("threads")
        else None,
        modes=modes and list(dict.fromkeys(modes)),
        prices=prices,
    )
    keys.refuse_unread()
    return request
