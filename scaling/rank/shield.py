"""Keeping a fault in one of our hooks away from a real job. `scaling.watch` raises this shield, and a launch does not.

After the first fault, every hook only calls the function that it stands in for.
"""

import functools
import inspect
import traceback
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from scaling import torch_private
from scaling.eager import uncompiled


@dataclass
class _Shield:
    on_fault: Callable[[Exception], None] | None = None  # It is None unless the shield is up.
    hooks_are_off: bool = False


_shield = _Shield()


def put_up(on_fault: Callable[[Exception], None]) -> None:
    """Shield the job from all hooks that are made from now on. `on_fault` is given the first error in any of them."""
    _shield.on_fault = on_fault


def is_up() -> bool:
    return _shield.on_fault is not None


def switch_hooks_off() -> None:
    """Make every shielded hook do nothing from now on."""
    _shield.hooks_are_off = True


def callback(hook: Callable[..., None]) -> Callable[..., None]:
    """Return a function that calls the hook outside torch.compile and, if the shield is up, catches its errors."""
    if not is_up():
        return uncompiled(hook)
    return wrapper(_do_nothing, lambda _, *args: hook(*args))


def wrapper(original: Callable[..., Any], around: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that calls `around(original, *arguments)`, and behaves as `original` does if `around` fails.

    Whatever goes wrong in `around`, the original runs exactly once, and its result or its error reaches the caller.
    """
    call_with_care = torch.compiler.disable(_call_with_care)

    @functools.wraps(original)
    def shielded(*args: Any, **kwargs: Any) -> Any:
        if _shield.hooks_are_off:
            return original(*args, **kwargs)
        return call_with_care(around, original, args, kwargs)

    torch_private.never_compile_alone(shielded)
    return shielded


class _Call:
    """Calls one of the job's functions on a hook's behalf, and remembers how that ended."""

    __slots__ = ("error", "function", "has_returned", "result")

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.has_returned = False
        self.result: Any = None
        self.error: BaseException | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            self.result = self.function(*args, **kwargs)
        except BaseException as error:
            self.error = error
            raise
        self.has_returned = True
        return self.result


def _call_with_care(around: Callable[..., Any], original: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Return `around(original, *args, **kwargs)`. If our part of that fails, report it, and finish the job's call."""
    call = _Call(original)
    try:
        try:
            return around(call, *args, **kwargs)
        except Exception as error:
            if error is call.error or _came_from_signal_handler(error):
                raise
            _report(error)
        if call.error:
            raise call.error
        return call.result if call.has_returned else original(*args, **kwargs)
    finally:
        call.error = None  # Its traceback holds this frame, and that cycle would keep the job's tensors alive.


def _came_from_signal_handler(error: Exception) -> bool:
    """Return whether one of the job's signal handlers raised the error, while our code happened to be running.

    Python passes a handler the frame that it interrupted, so a handler's own frame has its caller as an argument.
    """
    for frame, _line in traceback.walk_tb(error.__traceback__):
        names = inspect.getargvalues(frame)
        arguments = [names.locals.get(name) for name in names.args]
        if names.varargs:
            arguments += names.locals.get(names.varargs, ())
        if any(isinstance(argument, types.FrameType) and argument is frame.f_back for argument in arguments):
            return True
    return False


def _report(error: Exception) -> None:
    """Switch the hooks off, and pass the error on if it is the first."""
    if _shield.hooks_are_off or not _shield.on_fault:
        return
    switch_hooks_off()
    try:
        _shield.on_fault(error)
    except Exception:  # There is nobody left to tell, and the job must go on.
        return


def _do_nothing(*args: Any) -> None:
    return None
