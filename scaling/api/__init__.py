"""The commands as functions: `api.run`, `api.summarize`, `api.plan` and the others. See docs/api.md.

A wrong request raises `UsageError`. Progress goes to standard error, and nothing to standard output.
"""

import importlib
from typing import TYPE_CHECKING, Any

from scaling.errors import UsageError

if TYPE_CHECKING:
    from scaling.compare.api import compare
    from scaling.converge.api import converge
    from scaling.fit.api import fit
    from scaling.plan.api import plan
    from scaling.run.api import run
    from scaling.summarize.api import summarize
    from scaling.tune.api import tune

__all__ = ["UsageError", "compare", "converge", "fit", "plan", "run", "summarize", "tune"]


def __getattr__(name: str) -> Any:
    """Import a command's function on first use, so that a caller waits only for the libraries that it needs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"scaling.{name}.api"), name)


def __dir__() -> list[str]:
    return __all__
