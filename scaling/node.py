"""Starts `python -m scaling.node`, which runs one node's ranks of a launch."""

from scaling.console import run_command
from scaling.execution.node import main

if __name__ == "__main__":
    raise SystemExit(run_command(main))
