"""Replacing functions of PyTorch, where it offers no hook."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

from scaling.eager import uncompiled
from scaling.rank import shield


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """Replace the function `owner.name` for good, so that a call of it becomes `around(original, *arguments)`."""
    wrapper = _wrapper(getattr(owner, name), around)
    if isinstance(owner, types.ModuleType):  # Pickle finds it by this, as when a job hands `torch.save` to a process.
        wrapper.__module__ = owner.__name__
    setattr(owner, name, wrapper)


def wrapped(owner: Any, name: str, around: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """Return a context in which a call of the function `owner.name` becomes `around(original, *arguments)`."""
    return replaced(owner, name, _wrapper(getattr(owner, name), around))


@contextlib.contextmanager
def replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    """Set `owner.name` to the replacement inside the context, and undo that at its end."""
    is_inherited = name not in vars(owner)
    original = vars(owner).get(name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        if is_inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


def _wrapper(original: Callable[..., Any], around: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that looks like `original`, and calls `around(original, *arguments)` outside torch.compile."""
    if shield.is_up():
        return shield.wrapper(original, around)
    around = uncompiled(around)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    return wrapper
