"""Finding, among all the Python processes of a launch, those that are its script's ranks.

A rank is a process in which Python is about to run the script as its main program, and that no rank has started. So a
launcher is none, nor is a loader's worker, nor a Python that the script starts, even on its own file.

Every Python of a launch imports this module, so it imports nothing slow.
"""

import gc
import os
import sys
from pathlib import Path
from typing import Any

SCRIPT_VARIABLE = "SCALING_SCRIPT"  # the script's file or module, as the launcher is given it
RUN_VARIABLE = "SCALING_RUN_DIR"
MAIN_EVENTS = ("cpython.run_file", "cpython.run_module")  # Python raises one just before it runs its main program.


def variables_for(script: str, run_dir: Path) -> dict[str, str]:
    """Return the environment variables under which `attach` measures a script, for the launch in `run_dir`."""
    return {SCRIPT_VARIABLE: script, RUN_VARIABLE: str(run_dir)}


def attach() -> None:
    """Have this process measured if it turns out to be a rank. Call it while Python starts."""
    if SCRIPT_VARIABLE in os.environ:
        _before_main_program.__cantrace__ = True  # type: ignore[attr-defined]  # Or no profiler would see the script.
        sys.addaudithook(_before_main_program)


def _before_main_program(event: str, args: tuple[Any, ...]) -> None:
    """An audit hook: if Python is about to run the launch's script, run it here under the measurement, and exit.

    Only the caller of a script learns how it ended. An exit handler is never shown its SystemExit.
    """
    if event not in MAIN_EVENTS or args[0] != os.environ.get(SCRIPT_VARIABLE):
        return
    # Without these, no process that the script starts is taken for a rank.
    del os.environ[SCRIPT_VARIABLE]
    run_dir = Path(os.environ.pop(RUN_VARIABLE))
    gc.disable()  # Collections find no garbage while torch is imported, and take a quarter of that time.
    from scaling.rank.sources.script.runner import run_rank

    gc.freeze()
    gc.enable()
    run_rank(run_dir)
    sys.exit(0)
