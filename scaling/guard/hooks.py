"""Replacing functions, in modules that are loaded and in those that may be imported later."""

import functools
import importlib.machinery
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, cast

Around = Callable[..., Any]  # It is called with the original function, and then with the call's arguments.
Patch = Callable[[ModuleType], None]


@dataclass(frozen=True)
class Parameter:
    """A parameter that callers may give by position or by name. A method's `self` is at position 0."""

    position: int | None
    name: str

    def value(self, args: Sequence[Any], kwargs: dict[str, Any], default: Any = None) -> Any:
        """Return this parameter's value among a call's arguments, or `default` if the call does not give it."""
        if self.position is not None and self.position < len(args):
            return args[self.position]
        return kwargs.get(self.name, default)

    def set(self, args: Sequence[Any], kwargs: dict[str, Any], value: Any) -> tuple[list[Any], dict[str, Any]]:
        """Return a call's positional and keyword arguments, with this parameter set to `value`."""
        changed = list(args)
        if self.position is not None and self.position < len(args):
            changed[self.position] = value
            return changed, kwargs
        return changed, kwargs | {self.name: value}


def wrap(owner: Any, name: str, around: Around) -> None:
    """Replace the function, method or native class `owner.name` with one that calls `around(original, ...)`.

    `name` may be dotted, as in `Popen.__init__`. If `owner` has no such name, as in some releases of a library, nothing
    happens.
    """
    *class_names, name = name.split(".")
    for class_name in class_names:
        owner = getattr(owner, class_name, None)
    original = getattr(owner, name, None)
    if owner is None or original is None:
        return
    if isinstance(original, type):
        setattr(owner, name, _stand_in(original, around))
        return

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    is_static = isinstance(inspect.getattr_static(owner, name, None), staticmethod)
    setattr(owner, name, staticmethod(wrapper) if is_static else wrapper)


def wrap_when_imported(module_name: str, name: str, around: Around) -> None:
    """Call `wrap` on a module as soon as it is loaded, before any other module can copy the name."""
    when_imported(module_name, lambda module: wrap(module, name, around))


def when_imported(module_name: str, patch: Patch) -> None:
    """Call `patch` with the module: now if it is loaded, and otherwise at the end of its import."""
    if module_name in sys.modules:
        patch(sys.modules[module_name])
        return
    _FINDER.patches.setdefault(module_name, []).append(patch)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def rebind(replacements: dict[int, Any], spared: Sequence[ModuleType]) -> None:
    """Replace functions wherever a loaded module keeps them: as a global, in a class or as a default argument.

    `replacements` has each new function under the id of the original. The `spared` modules keep their globals.
    """
    modules = [module for module in sys.modules.values() if isinstance(module, ModuleType) and module not in spared]
    classes: list[type] = []
    for module in modules:
        classes += [value for value in vars(module).values() if isinstance(value, type)]
    for owner in (*modules, *classes):
        # Each attribute may be an original, a static method around one, or a function that has one as a default.
        for name, value in list(vars(owner).items()):
            if id(value) in replacements:
                setattr(owner, name, replacements[id(value)])
            elif isinstance(value, staticmethod) and id(value.__func__) in replacements:
                setattr(owner, name, staticmethod(replacements[id(value.__func__)]))
            elif isinstance(value, FunctionType) and value.__defaults__:
                value.__defaults__ = tuple(replacements.get(id(default), default) for default in value.__defaults__)


def _stand_in(original: type, around: Around) -> type:
    """Return a class to put in the place of `original`, whose native constructor cannot be wrapped.

    Calling it calls `around(original, ...)`. It has the original's attributes, and `isinstance` accepts the original's
    instances for it.
    """

    class ForwardingMetaclass(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    bases = ()
    namespace = {"__module__": original.__module__, "__doc__": original.__doc__}
    return ForwardingMetaclass(original.__name__, bases, namespace)


class _PatchingFinder:
    """An import finder that finds a module as the other finders would, and has it patched once it is loaded."""

    def __init__(self) -> None:
        self.patches: dict[str, list[Patch]] = {}
        self._finding: set[str] = set()  # the modules being looked for, so that no finder asks us again in a loop

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        """Return the module's spec with a loader that applies its patches, or None if there are no patches for it.

        This asks all import finders for the spec, itself included. `_finding` makes that inner call return None.
        """
        if name not in self.patches or name in self._finding:
            return None
        self._finding.add(name)
        try:
            spec = _first_spec(name, path, target)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            spec.loader = cast(Any, _PatchingLoader(spec.loader, self.patches[name]))
        return spec


def _first_spec(name: str, path: Any, target: Any) -> importlib.machinery.ModuleSpec | None:
    """Ask each of Python's import finders for a module in turn, and return the first answer."""
    for finder in sys.meta_path:
        if hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, path, target)
            if spec:
                return spec
    return None


class _PatchingLoader:
    """An import loader that leaves the work to the module's real loader, and then patches the module."""

    def __init__(self, loader: Any, patches: list[Patch]) -> None:
        self._loader = loader
        self._patches = patches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        """Give the module its real loader back, run the module with it, and apply the patches."""
        assert module.__spec__
        module.__loader__ = self._loader
        module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for patch in self._patches:
            patch(module)


_FINDER = _PatchingFinder()
