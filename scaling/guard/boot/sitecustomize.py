"""Python imports this as it starts, in each process of a guarded launch. It then runs the site's own, if there is one.

A script may start another Python than ours, so this file keeps to old syntax and finds the package by its path.
"""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def install_guard():
    # type: () -> None
    """Load the `scaling` package that this file is in, installed or not, and guard this process."""
    if sys.version_info < (3, 10):  # noqa: UP036
        raise RuntimeError("it is older than Python 3.10")
    import importlib.util

    package = os.path.dirname(os.path.dirname(HERE))
    spec = importlib.util.spec_from_file_location("scaling", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    if "scaling" not in sys.modules:
        sys.modules["scaling"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["scaling"])
    importlib.import_module("scaling.guard.startup").install()


def run_next_sitecustomize():
    # type: () -> None
    """Run the `sitecustomize` module that Python would have found without this one, if there is any."""
    import importlib.machinery
    import importlib.util

    other_folders = [folder for folder in sys.path if os.path.abspath(folder) != HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", other_folders)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


try:
    install_guard()
except Exception as error:  # Python would print it and carry on, unguarded.
    sys.stderr.write("scaling cannot guard your files from " + sys.executable + ": " + str(error) + "\n")
    sys.stderr.flush()
    os._exit(1)
run_next_sitecustomize()
