"""The commands as functions: `api.run`, `api.summarize`, `api.plan` and the others. See docs/api.md.

A wrong request raises `UsageError`. Progress goes to standard error, and nothing to standard output.
"""

import importlib
from typing import TYPE_CHECKING, Any

from scaling.errors import UsageError

if TYPE_CHECKING:
    from scaling.api.comparing import compare
    from scaling.api.converging import converge
    from scaling.api.fitting import fit
    from scaling.api.planning import plan
    from scaling.api.running import run
    from scaling.api.summarizing import summarize
    from scaling.api.tuning import tune

__all__ = ["UsageError", "compare", "converge", "fit", "plan", "run", "summarize", "tune"]
# Each is imported on first use, so that --help and a wrong key don't wait for SciPy and matplotlib.
_MODULES = {"compare": "comparing", "plan": "planning", "run": "running", "summarize": "summarizing"}
_MODULES |= {"converge": "converging", "fit": "fitting", "tune": "tuning"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
