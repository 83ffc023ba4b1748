"""Python imports this as it starts, in each process of a job. It then runs the site's own, if there is one.

It may meet any Python, so it keeps to old syntax. A watched process that never imports torch loads nothing more of
ours.
"""

import os
import sys

TYPE_CHECKING = False  # Importing it from `typing` would slow each start.
if TYPE_CHECKING:
    from typing import Any  # noqa: F401

HERE = os.path.dirname(os.path.abspath(__file__))
COPY = "_scaling"  # the copy of our package, beside this file
OLDEST_PYTHON = (3, 10)
OLDEST_TORCH = (2, 6)


class AfterImport:
    """An import finder that calls `callback(module)` once the module of that name has been imported."""

    def __init__(self, name, callback):
        # type: (str, Any) -> None
        self.name = name
        self.callback = callback
        self.is_searching = False

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        """Return the spec that Python would have found for our module, with a loader that calls back. Else None."""
        if name != self.name or self.is_searching:
            return None
        import importlib.util

        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        # A loader that is a class serves other modules too, and must stay as it is.
        if spec is not None and spec.loader is not None and not isinstance(spec.loader, type):
            self.call_back_from(spec.loader)
        return spec

    def find_module(self, name, path=None):
        # type: (str, Any) -> None
        """Find nothing. Python 2 asks this of each finder, for each import."""

    def call_back_from(self, loader):
        # type: (Any) -> None
        """Make a loader call back after it has run our module."""
        run_module = loader.exec_module

        def exec_module(module):
            # type: (Any) -> None
            run_module(module)
            if module.__name__ == self.name and self in sys.meta_path:
                sys.meta_path.remove(self)
                self.callback(module)

        loader.exec_module = exec_module


def load(module):
    # type: (str) -> Any
    """Import a module of the copy of our package, such as "rank.marks", wherever the job has since pointed sys.path."""
    import importlib.util

    if COPY not in sys.modules:
        spec = importlib.util.spec_from_file_location(COPY, os.path.join(HERE, COPY, "__init__.py"))
        assert spec and spec.loader
        package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
        sys.modules[COPY] = package
    return importlib.import_module(COPY + "." + module)


def unsupported(torch):
    # type: (Any) -> str
    """Return why our code cannot run with this Python and this torch, or "" if it can."""
    if sys.version_info < OLDEST_PYTHON:
        return "its Python is " + sys.version.split()[0] + ", and 3.10 or later is needed"
    major, minor = str(torch.__version__).split(".")[:2]
    if (int(major), int(minor)) < OLDEST_TORCH:
        return "its torch is " + str(torch.__version__) + ", and 2.6 or later is needed"
    return ""


def prepare_to_watch(torch):
    # type: (Any) -> None
    """Have the first optimizer that this process makes begin the watching. Until then, note its settings."""
    try:
        leave_trace("torch", "")
        opened_files = None
        if not unsupported(torch) and os.path.isdir(HERE):  # If either fails, only a process that trains says so.
            opened_files = load("rank.opened_files").OpenedFiles()
            load("rank.command_line").watch_parsers()
        optimizer_class = torch.optim.Optimizer
        initialise = optimizer_class.__init__
        calls = []  # type: list[None]

        def begin_and_initialise(*args, **kwargs):
            # type: (Any, Any) -> None
            if not calls:
                calls.append(None)
                if optimizer_class.__init__ is begin_and_initialise:
                    optimizer_class.__init__ = initialise
                begin_watching(torch, opened_files)
            initialise(*args, **kwargs)

        begin_and_initialise.__wrapped__ = initialise  # type: ignore[attr-defined]
        optimizer_class.__init__ = begin_and_initialise
    except Exception as error:
        give_up(repr(error))


def begin_watching(torch, opened_files):
    # type: (Any, Any) -> None
    """Load the rank's code and hook it into torch. If that cannot be done, say so, and let the job go on."""
    try:
        reason = unsupported(torch) if os.path.isdir(HERE) else "the study's folder has been deleted"
        if reason:
            give_up(reason)
        else:
            load("rank.watching.watcher").watch(HERE, opened_files)
    except Exception as error:
        if is_the_jobs_own(error):
            give_up("a signal came just as the recording began")
            raise
        give_up(repr(error))


def is_the_jobs_own(error):
    # type: (Exception) -> bool
    """Return whether one of the job's signal handlers raised an error that came out of our code."""
    try:
        return bool(load("rank.signal_errors").came_from_signal_handler(error))
    except Exception:
        return False


def give_up(reason):
    # type: (str) -> None
    """Say why this process is not recorded: in the study's folder, and from one rank of a node on standard error."""
    leave_trace("refused", reason)
    local_rank = os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0"))
    if local_rank == "0":
        try:  # noqa: SIM105
            os.write(2, ("scaling.watch: not recording, since " + reason + ". The job goes on.\n").encode())
        except OSError:
            pass


def leave_trace(event, text):
    # type: (str, str) -> None
    """Leave a file in the study that says how far a process got. If nothing is recorded, the files tell why."""
    study_dir = os.path.dirname(os.path.dirname(HERE))
    name = os.environ.get("SCALING_WATCH_ID", "unknown") + "." + event
    try:
        with open(os.path.join(study_dir, "watched", "traces", name), "w") as file:
            file.write(text)
    except (OSError, ValueError):
        pass


def join_launch():
    # type: () -> None
    """Guard this process of a launch, and prepare to measure it if it is about to run the launch's script.

    End the process if it cannot be guarded. Python would only print an error of this module, and carry on.
    """
    try:
        if sys.version_info < OLDEST_PYTHON:
            raise RuntimeError("it is older than Python 3.10")
        if "SCALING_GUARD" not in os.environ:
            raise RuntimeError("it was started without the variable SCALING_GUARD, as happens through ssh")
        load("guard.startup").install()
        load("rank.sources.script.attach").attach()
    except Exception as error:
        sys.stderr.write("scaling cannot guard your files from " + sys.executable + ": " + str(error) + "\n")
        sys.stderr.flush()
        os._exit(1)


def run_next_sitecustomize():
    # type: () -> None
    """Run the `sitecustomize` module that Python would have found without our folders, if there is any."""
    # Unlike importlib, Python has already loaded these.
    from _frozen_importlib import module_from_spec
    from _frozen_importlib_external import PathFinder

    folders = [folder for folder in sys.path if not os.path.isdir(os.path.join(folder, COPY))]
    spec = PathFinder.find_spec("sitecustomize", folders)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


# Of several such folders on the path, only the first comes here.
is_for_watch = os.path.exists(os.path.join(HERE, "watch.json"))
is_in_launch = "SCALING_GUARD" in os.environ or os.path.exists(os.path.join(HERE, "launch.txt"))
if is_in_launch:
    join_launch()
elif is_for_watch:
    sys.meta_path.insert(0, AfterImport("torch", prepare_to_watch))
run_next_sitecustomize()
