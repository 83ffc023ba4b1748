"""Telling a fault of ours from an exception that a job's signal handler raised inside our code."""

import functools
import inspect
import signal
import traceback
import types


def came_from_signal_handler(error: BaseException) -> bool:
    """Return whether a signal handler raised the error."""
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    frames = [frame for frame, _line in traceback.walk_tb(error.__traceback__)]
    return any(frame.f_code in handlers or _was_given_its_caller(frame) for frame in frames)


def _code_of(handler: object) -> types.CodeType | None:
    """Return the code of a handler that is a function, a method or a partial of one. Else return None."""
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__code__", None)


def _was_given_its_caller(frame: types.FrameType) -> bool:
    """Return whether a frame has the frame that it interrupted as an argument, as only a handler's does.

    This finds a handler that is an object, or that has put another in its place.
    """
    names = inspect.getargvalues(frame)
    arguments = [names.locals.get(name) for name in names.args]
    extra_arguments = names.locals.get(names.varargs) if names.varargs else None
    if isinstance(extra_arguments, tuple):
        arguments += extra_arguments
    return any(isinstance(argument, types.FrameType) and argument is frame.f_back for argument in arguments)
