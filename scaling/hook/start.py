"""`PYTHON start.py MODULE ARGUMENT...` runs one of our modules on a node, from the package that this file is in.

Unlike `python -m`, it needs nothing installed, and a user's own `scaling.py` in the working folder cannot mislead it.
It takes two options for itself, from anywhere among the arguments, to undo what a container's wrapper may have done:

    --cwd=FOLDER        the working folder
    --env=NAME=VALUE    a variable, which is set unless it has a value

It may meet any Python, so it keeps to old syntax.
"""

import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
OLDEST_PYTHON = (3, 10)


def load_package():
    # type: () -> None
    """Import the package that this file is in as `scaling`, whatever other module has that name."""
    import importlib.util

    package_folder = os.path.dirname(HERE)
    spec = importlib.util.spec_from_file_location("scaling", os.path.join(package_folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules["scaling"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["scaling"])
    sys.path.append(os.path.dirname(package_folder))  # A study's copy has NVML's bindings there.


def take_options(arguments):
    # type: (list[str]) -> list[str]
    """Carry out this file's own options, and return the other arguments."""
    others = []
    for argument in arguments:
        option, _, value = argument.partition("=")
        if option == "--env":
            name, _, text = value.partition("=")
            os.environ.setdefault(name, text)
        elif option == "--cwd":
            if not os.path.isdir(value):
                sys.exit("cannot see the working folder")
            os.chdir(value)
        else:
            others.append(argument)
    return others


def main():
    # type: () -> None
    """Run the module that the first argument names, as `python -m` would."""
    import runpy

    sys.argv[:] = take_options(sys.argv[1:])
    if os.path.realpath(sys.path[0]) == os.path.realpath(HERE):
        sys.path[0] = os.getcwd()  # A factory's module may be there.
    runpy.run_module(sys.argv[0], run_name="__main__")


if sys.version_info < OLDEST_PYTHON:
    sys.exit("Python " + sys.version.split()[0] + " is too old")
if __name__ != "scaling.hook.start":  # A loader worker that is spawned runs this file too, as `__mp_main__`.
    load_package()
if __name__ == "__main__":
    main()
