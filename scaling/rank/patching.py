"""For what PyTorch has no hook for."""

import functools
from collections.abc import Callable
from typing import Any

from scaling.workloads.eager import uncompiled


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """From now on, a call of that attribute is `around(the original, ...)`."""
    original, around = getattr(owner, name), uncompiled(around)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    setattr(owner, name, wrapper)
