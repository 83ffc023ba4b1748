"""Finding a model's factory, calling it, and listing the files that it loaded."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from scaling.errors import UsageError, suggest
from scaling.record.secrets import revealed
from scaling.record.spec import ModelSpec
from scaling.workloads.contract import Context, Workload


def load_factory(model: ModelSpec) -> Callable[..., Any]:
    """Imports the factory, and checks that it takes the model's arguments."""
    name = model.factory.rpartition(":")[2]
    module = _import(model)
    factory: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(factory):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        way_out = suggest(name, functions) if functions else f"Define {name}(ctx) there."
        raise UsageError(f"model.factory={model.factory}, but there is no function {name}. {way_out}")
    try:
        inspect.signature(factory).bind(None, **model.args)
    except TypeError as error:
        raise UsageError(
            f"{model.factory} cannot be called as {name}({', '.join(['ctx', *(f'{key}=...' for key in model.args)])}): "
            f"{error}. Each +model.KEY=VALUE becomes a keyword argument."
        ) from error
    return factory


def build_workload(model: ModelSpec, ctx: Context) -> Workload:
    workload = load_factory(model)(ctx, **revealed(model.args))
    if not isinstance(workload, Workload):
        raise UsageError(
            f"{model.factory} returned {type(workload).__name__}. Return "
            "scaling.workloads.Workload(model=..., batches=..., loss=...)."
        )
    if not isinstance(workload.model, nn.Module) or not any(p.requires_grad for p in workload.model.parameters()):
        raise UsageError(
            f"{model.factory} gave no model to train. Workload.model must be an nn.Module with parameters."
        )
    return workload


def loaded_files(model: ModelSpec) -> list[str]:
    """The factory's file and the user's other loaded modules: those beside it or under the working folder."""
    file = Path(_import(model).__file__ or "").resolve()
    not_users = (Path(__file__).resolve().parent.parent, Path(inspect.__file__).resolve().parent)
    own = {
        path
        for path in (Path(name).resolve() for name in _module_files())
        if (path.is_relative_to(file.parent) or path.is_relative_to(Path.cwd()))
        and not any(path.is_relative_to(folder) for folder in not_users)
        and not {"site-packages", "dist-packages"}.intersection(path.parts)
    }
    return sorted(map(str, {file, *own}))


def _module_files() -> list[str]:
    # Not getattr, which makes a lazy module import what it stands for.
    files = [inspect.getattr_static(module, "__file__", None) for module in list(sys.modules.values())]
    return [file for file in files if isinstance(file, str) and file.endswith(".py")]


def _import(model: ModelSpec) -> ModuleType:
    where = model.factory.rpartition(":")[0]
    if not where.endswith(".py"):
        return importlib.import_module(where)
    path = Path(where)
    # Under its own name where that is free, as `import` would load it, so that its classes can be pickled.
    name = path.stem.replace(".", "_")
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == where:
            return sys.modules[name]
        name += "_"
    sys.path.insert(0, str(path.parent))  # for the modules beside it, as `python FILE` does
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
