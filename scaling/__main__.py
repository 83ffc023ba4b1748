"""`scaling COMMAND`, the same as `python -m scaling.COMMAND`."""

from typing import NoReturn

from scaling import __version__
from scaling.entry import command, start
from scaling.errors import UsageError, suggest

COMMANDS = {
    "watch": "record a job that you launch yourself, as it is",
    "fit": "tell whether a model fits, by count and strategy, with no GPU",
    "run": "measure throughput on 1 to N GPUs",
    "tune": "try the remedies, and prove the gain",
    "converge": "train to a target at several batch sizes",
    "summarize": "make the table, plots and report of a study or a table",
    "plan": "predict other counts, and recommend one",
    "compare": "set hardware side by side, with its cost, or a before and an after",
    "prepare": "download, verify and index speech data",
    "doctor": "check this machine or allocation",
    "ui": "open the MLflow UI on the runs",
}


def dispatch(argv: list[str]) -> int:
    """Run the command that the first argument names, or print the help or the version. Return the exit code."""
    if not argv or argv[0] in ("-h", "--help"):
        print("usage: scaling COMMAND [--help]\n")
        for name, job in COMMANDS.items():
            print(f"  {name:<11}{job}")
        return 0
    if argv[0] == "--version":
        print(__version__)
        return 0
    if argv[0] not in COMMANDS:
        raise UsageError(f"There is no command {argv[0]!r}. {suggest(argv[0], COMMANDS)}")
    return command(argv[0])(argv[1:])


def main() -> NoReturn:
    start(dispatch)


if __name__ == "__main__":
    main()
