from scaling.console import run_command
from scaling.execution.node import main

if __name__ == "__main__":
    raise SystemExit(run_command(main))
