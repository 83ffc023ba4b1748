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
        if self.position is not None and self.position < len(args):
            return args[self.position]
        return kwargs.get(self.name, default)

    def set(self, args: Sequence[Any], kwargs: dict[str, Any], value: Any) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments of the same call with another value."""
        changed = list(args)
        if self.position is not None and self.position < len(args):
            changed[self.position] = value
            return changed, kwargs
        return changed, kwargs | {self.name: value}


def wrap(owner: Any, name: str, around: Around) -> None:
    """Replace a function, a method or a native class. `name` may be dotted, and this release may not have it."""
    *classes, name = name.split(".")
    for class_name in classes:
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
    """Replace functions, by their id, wherever a loaded module keeps them: as a name, in a class or as a default."""
    modules = [module for module in sys.modules.values() if isinstance(module, ModuleType) and module not in spared]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    for owner in (*modules, *classes):
        for name, value in list(vars(owner).items()):
            if id(value) in replacements:
                setattr(owner, name, replacements[id(value)])
            elif isinstance(value, staticmethod) and id(value.__func__) in replacements:
                setattr(owner, name, staticmethod(replacements[id(value.__func__)]))
            elif isinstance(value, FunctionType) and value.__defaults__:
                value.__defaults__ = tuple(replacements.get(id(default), default) for default in value.__defaults__)


def _stand_in(original: type, around: Around) -> type:
    """Return a class that makes and recognises the original's instances, for one whose constructor is native."""

    class StandIn(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original)

        def __getattr__(cls, name: str) -> Any:
            return getattr(original, name)

    return StandIn(original.__name__, (), {"__module__": original.__module__, "__doc__": original.__doc__})


class _Finder:
    """Finds a module as the other finders would, and adds our patches to its loading."""

    def __init__(self) -> None:
        self.patches: dict[str, list[Patch]] = {}
        self._finding: set[str] = set()  # Another finder of this kind would ask us in turn.

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name not in self.patches or name in self._finding:
            return None
        self._finding.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._finding.discard(name)
        if spec and spec.loader:
            spec.loader = cast(Any, _Loader(spec.loader, self.patches[name]))
        return spec


class _Loader:
    def __init__(self, loader: Any, patches: list[Patch]) -> None:
        self._loader = loader
        self._patches = patches

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for patch in self._patches:
            patch(module)


_FINDER = _Finder()
