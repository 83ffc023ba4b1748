"""Finding a script's model, and seeing each call of it.

We replace `__call__` on a class, and put no hook on a module. A hook would be saved with a pickled model, make
`torch.jit.script` fail, and make torch.compile warn.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.fx
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from scaling import torch_private
from scaling.rank import shield
from scaling.rank.patching import replaced

OnCall = Callable[[nn.Module, Any], None]  # It is given the module, and the arguments with the keywords.


class ModelCalls:
    """Takes the first module with weights to train that is called with gradients on for the model, and reports on it.

    `on_found` is given the model once, and `on_call` each call of it. `on_inner_call` is given each call of the module
    inside a DDP wrapper. With `splits_graphs`, a model is seen even inside a compiled function, whose graph then has a
    break there. The model is not kept alive.
    """

    def __init__(
        self, on_found: Callable[[nn.Module], None], on_call: OnCall, on_inner_call: OnCall, *, splits_graphs: bool
    ) -> None:
        self._on_found = on_found
        self._on_call = on_call
        self._on_inner_call = on_inner_call
        self._splits_graphs = splits_graphs
        self._model: weakref.ref[nn.Module] | None = None
        self._patches = contextlib.ExitStack()

    @property
    def model(self) -> nn.Module | None:
        """Return the model, or None if it has not been found or is gone."""
        return self._model() if self._model else None

    def search(self) -> None:
        """Forget the model, and watch the calls of all modules to find it anew."""
        self._patches.close()
        self._model = None
        self._watch(nn.Module, None, self._adopt_if_model, with_gradients=True)

    def _adopt_if_model(self, module: nn.Module, arguments: Any) -> None:
        """Take the module that is being called for the model, if it has weights to train, and report that call."""
        if self._model or not any(parameter.requires_grad for parameter in module.parameters()):
            return
        self._patches.close()  # at once, since the search slows every layer
        self._model = weakref.ref(module)
        model_class = self._class_for(module)
        self._watch(model_class, id(module), self._on_call, with_gradients=True, without_gradients=True)
        if isinstance(module, DistributedDataParallel):  # A rank that evaluates alone has to go past the wrapper.
            inner = module.module
            self._watch(self._class_for(inner), id(inner), self._on_inner_call, without_gradients=True)
        self._on_found(module)
        self._on_call(module, arguments)

    def _class_for(self, module: nn.Module) -> type[nn.Module]:
        """Return the class on which to watch a module's calls: its own, or in a real job a base class if need be.

        A class that is pickled whole would take our `__call__` along, into a checkpoint or another process.
        """
        if self._splits_graphs:
            return type(module)
        bases = type(module).__mro__
        return next(base for base in bases if issubclass(base, nn.Module) and not _is_pickled_whole(base))

    def _watch(
        self,
        module_class: type[nn.Module],
        module_id: int | None,
        on_call: OnCall,
        *,
        with_gradients: bool = False,
        without_gradients: bool = False,
    ) -> None:
        """Report the calls of the module with that `id()`, or with None of any module of that class, to `on_call`.

        The last two arguments say which calls: those with gradients on, those without, or both.
        """
        original = module_class.__call__
        is_inherited = "__call__" not in vars(module_class)
        is_on_every_layer = module_class is nn.Module and module_id is not None
        report = shield.callback(functools.partial(_report_unless_traced, on_call))
        splits_graphs = self._splits_graphs
        is_watching = True

        def stop_watching() -> None:
            nonlocal is_watching
            is_watching = False

        @functools.wraps(original)
        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():  # A compiled evaluation always keeps its graph whole.
                is_wanted = splits_graphs and is_watching and with_gradients and torch.is_grad_enabled()
            elif is_on_every_layer and id(module) != module_id:  # This is the usual case, so it is kept short.
                return original(module, *args, **kwargs)
            elif not is_watching:  # torch.compile has kept a reference to this function.
                is_wanted = False
            else:
                is_wanted = with_gradients if torch.is_grad_enabled() else without_gradients
            if is_wanted and (module_id is None or id(module) == module_id):
                report(module, args, kwargs)
            if is_inherited and not torch.compiler.is_dynamo_compiling():
                # torch.fx and torch.export put their own `__call__` on nn.Module while they trace.
                return super(module_class, module).__call__(*args, **kwargs)  # type: ignore[misc]
            return original(module, *args, **kwargs)

        torch_private.never_compile_alone(call)
        self._patches.enter_context(replaced(module_class, "__call__", call))
        self._patches.callback(stop_watching)


def _is_pickled_whole(module_class: type) -> bool:
    """Return whether cloudpickle and dill store a class with all its methods, since it could not be imported."""
    return module_class.__module__ == "__main__" or "<locals>" in module_class.__qualname__


def _report_unless_traced(on_call: OnCall, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Report a call of a module, unless it only serves torch.jit.trace or torch.fx."""
    is_symbolic = any(isinstance(argument, torch.fx.Proxy) for argument in (*args, *kwargs.values()))
    if not is_symbolic and not torch.jit.is_tracing():  # type: ignore[attr-defined]
        on_call(module, (args, kwargs))
