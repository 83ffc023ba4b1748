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
from scaling.guard.settings import settings_from_environment
from scaling.record.secrets import reveal_secrets
from scaling.record.spec import ModelSpec
from scaling.workloads.contract import Context, Workload


def load_factory(model: ModelSpec) -> Callable[..., Any]:
    """Import and return the model's factory, after checking that it takes the model's arguments."""
    name = model.factory.rpartition(":")[2]
    module = _import_factory_module(model)
    factory: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(factory):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        way_out = suggest(name, functions) if functions else f"Define {name}(ctx) there."
        raise UsageError(f"model.factory={model.factory}, but there is no function {name}. {way_out}")
    try:
        inspect.signature(factory).bind(None, **model.args)  # None stands in for ctx
    except TypeError as error:
        arguments = ["ctx", *(f"{key}=..." for key in model.args)]
        raise UsageError(
            f"{model.factory} cannot be called as {name}({', '.join(arguments)}): "
            f"{error}. Each +model.KEY=VALUE becomes a keyword argument."
        ) from error
    return factory


def build_workload(model: ModelSpec, ctx: Context) -> Workload:
    """Call the model's factory, and return its workload, after checking that it has a model to train."""
    workload = load_factory(model)(ctx, **reveal_secrets(model.args))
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
    """Return the paths of the factory's file and of the user's other loaded modules.

    The user's modules are those beside the factory or under the working folder, but for libraries.
    """
    factory_file = Path(_import_factory_module(model).__file__ or "").resolve()
    our_package = Path(__file__).resolve().parent.parent
    standard_library = Path(inspect.__file__).resolve().parent
    libraries = [our_package, standard_library]
    guard = settings_from_environment()
    if guard:
        libraries.append(Path(guard.hook))  # It has a copy of our package, in the study.
    user_files = {factory_file}
    for name in _module_files():
        path = Path(name).resolve()
        is_nearby = path.is_relative_to(factory_file.parent) or path.is_relative_to(Path.cwd())
        is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
        is_library = is_installed or any(path.is_relative_to(folder) for folder in libraries)
        if is_nearby and not is_library:
            user_files.add(path)
    return sorted(map(str, user_files))


def _module_files() -> list[str]:
    """Return the .py file of each module that this process has loaded."""
    # A plain getattr would make a lazy module import what it stands for.
    files = [inspect.getattr_static(module, "__file__", None) for module in list(sys.modules.values())]
    return [file for file in files if isinstance(file, str) and file.endswith(".py")]


def _import_factory_module(model: ModelSpec) -> ModuleType:
    """Import the module of `model.factory`, which is either package.module:function or path/file.py:function."""
    module_or_file = model.factory.rpartition(":")[0]
    if module_or_file.endswith(".py"):
        return _import_file(module_or_file)
    return importlib.import_module(module_or_file)


def _import_file(file: str) -> ModuleType:
    """Import a Python file as a module, or return the module if the file is imported already.

    The module gets the file's name, as `import` would give it, so that its classes can be pickled. If another module
    has that name, underscores are added.
    """
    path = Path(file)
    name = path.stem.replace(".", "_")
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == file:
            return sys.modules[name]
        name += "_"
    sys.path.insert(0, str(path.parent))  # for the modules beside it, as `python FILE` does
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module
