"""Keeping a fault in one of our hooks away from a real job. `scaling.watch` raises this shield, and a launch does not.

After the first fault, every hook only calls the function that it stands in for.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from scaling import torch_private
from scaling.eager import uncompiled
from scaling.rank.signal_errors import came_from_signal_handler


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


def optimizer_callback(hook: Callable[..., None]) -> Callable[..., None]:
    """Return a `callback` for the end of an optimizer's step. It is also called for a compiled step that has a break.

    torch's own optimizers with the setting `differentiable` break their graph, so one more break there changes nothing.
    """
    report = callback(hook)
    if not is_up():
        return report
    report_after_break = torch.compiler.disable(report)

    def after_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_dynamo_compiling() and "differentiable" in optimizer.defaults:
            report_after_break(optimizer, args, kwargs)
        else:
            report(optimizer, args, kwargs)

    torch_private.never_compile_alone(after_step)
    return after_step


def wrapper(original: Callable[..., Any], around: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that calls `around(original, *arguments)`, and behaves as `original` does if `around` fails.

    Whatever goes wrong in `around`, the original runs exactly once, and its result or its error reaches the caller.
    torch.compile makes the same graphs as without us: it never sees `around`, and still compiles what `original` calls.
    So a call that becomes part of a graph is not seen.
    """

    @functools.wraps(original)
    def shielded(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling() or _shield.hooks_are_off:
            return original(*args, **kwargs)
        compiler = torch_private.swap_frame_compiler(None)
        try:
            return _call_with_care(around, _Call(original, compiler), args, kwargs)
        finally:
            torch_private.swap_frame_compiler(compiler)

    torch_private.never_compile_alone(shielded)
    return shielded


class _Call:
    """Calls one of the job's functions on a hook's behalf, and remembers how that ended."""

    __slots__ = ("compiler", "error", "function", "has_returned", "result")

    def __init__(self, function: Callable[..., Any], compiler: Any) -> None:
        """`compiler` is that of the compiled function from which the job has called, or None."""
        self.function = function
        self.compiler = compiler
        self.has_returned = False
        self.result: Any = None
        self.error: BaseException | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        torch_private.swap_frame_compiler(self.compiler)
        try:
            self.result = self.function(*args, **kwargs)
        except BaseException as error:
            self.error = error
            raise
        finally:
            torch_private.swap_frame_compiler(None)
        self.has_returned = True
        return self.result


def _call_with_care(around: Callable[..., Any], call: _Call, args: Any, kwargs: Any) -> Any:
    """Return `around(call, *args, **kwargs)`. If our part of that fails, report it, and finish the job's call."""
    try:
        try:
            return around(call, *args, **kwargs)
        except Exception as error:
            if error is call.error or came_from_signal_handler(error):
                raise
            _report(error)
        if call.error is not None:
            raise call.error
        return call.result if call.has_returned else call(*args, **kwargs)
    finally:
        call.error = None  # Its traceback holds this frame, and that cycle would keep the job's tensors alive.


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
